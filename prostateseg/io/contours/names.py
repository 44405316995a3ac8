"""Which of a clinic's structures is which organ, by their names and by those that the clinic lists."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from prostateseg.errors import InputError, Remedy
from prostateseg.io.contours.rois import StoredRoi
from prostateseg.io.formats import AnyPath
from prostateseg.structures import (
    ANORECTUM_NAMES,
    RECTUM,
    STRUCTURES,
    Colour,
    Structure,
    name_key,
    structure_named,
)

# Parts of the names of what else is contoured in a pelvis, and of a femur that has no side.
_OTHER_STRUCTURES = ("femur", "femor", "seminal", "vesicle", "urethra", "bulb", "bowel", "sigmoid", "colon", "ptv")
_LONGEST_ABBREVIATION = 3


@dataclass(frozen=True)
class Names:
    """A clinic's names and colours, by TG-263 name. An organ's first name is preferred, and is the one exported."""

    aliases: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    colours: Mapping[str, Colour] = field(default_factory=dict)

    def structure(self, name: str) -> Structure | None:
        """Return the organ that a name stands for, in this clinic or in general."""
        listed = (s for s in STRUCTURES if name_key(name) in map(name_key, self.aliases.get(s.name, ())))
        return next(listed, None) or structure_named(name)


def candidates(stored: Sequence[StoredRoi], structure: Structure, names: Names) -> list[StoredRoi]:
    """Return the regions that have a volume and the best claim to be an organ."""
    filled = ([roi for roi in rank if roi.read()] for rank in _ranks(stored, structure, names))
    return next(filter(None, filled), [])


def _ranks(stored: Sequence[StoredRoi], structure: Structure, names: Names) -> Iterator[list[StoredRoi]]:
    for alias in names.aliases.get(structure.name, ()):
        yield [roi for roi in stored if roi.name == alias]
        yield [roi for roi in stored if name_key(roi.name) == name_key(alias)]
    named = [roi for roi in stored if names.structure(roi.name) == structure and not roi.is_ptv]
    yield [roi for roi in named if name_key(roi.name) == name_key(structure.name)]  # Femur_Head_L before Femur_L
    yield named
    yield [roi for roi in stored if roi.organ == structure and not names.structure(roi.name)]


def choose(stored: Sequence[StoredRoi], names: Names, source: AnyPath) -> tuple[dict[Structure, StoredRoi], list[str]]:
    """Return the region for each organ, and a note on each that had only look-alikes. Refuse ambiguity."""
    chosen, notes = {}, []
    for structure in STRUCTURES:
        found = candidates(stored, structure, names)
        if len(found) > 1:
            several_files = len({roi.file for roi in found}) > 1
            listed = ", ".join(f"{roi.name!r} in {roi.file.name}" if several_files else repr(roi.name) for roi in found)
            raise InputError(
                f"In {source}, several structures could be the {structure.name}: {listed}. "
                f"{'Remove' if several_files else 'Rename'} the others.",
                Remedy.NAMES,
            )
        if found:
            chosen[structure] = found[0]
        elif empty := [roi.name for rank in _ranks(stored, structure, names) for roi in rank]:
            notes.append(f"No {structure.name}: {empty[0]!r} is empty.")
        elif alike := [roi.name for roi in stored if _resembles(roi.name, structure)]:
            notes.append(f"No {structure.name}: passed over {_listed(alike)}. To use one, list it in a names file.")
    return chosen, notes


def mixed_definitions(choices: Iterable[Mapping[str, str]]) -> list[str]:
    """Return warnings for a cohort whose names tell of different definitions. A choice is a case's `chosen`."""
    rectums = sorted({chosen[RECTUM.name] for chosen in choices if RECTUM.name in chosen})
    with_canal = [name for name in rectums if any(name_key(word) in name_key(name) for word in ANORECTUM_NAMES)]
    others = [name for name in rectums if name not in with_canal]
    if not (with_canal and others):
        return []
    return [
        f"The cases may mix two definitions of the rectum: {_listed(with_canal)} takes in the anal canal, "
        f"and {_listed(others)} may not."
    ]


def suggests_another(name: str, structure: Structure) -> bool:
    """Tell whether a name, such as `Bladder_DL`, tells of some other structure than this one."""
    if any(_resembles(name, other) for other in STRUCTURES if other != structure):
        return True
    return any(word in name_key(name) and word not in name_key(structure.name) for word in _OTHER_STRUCTURES)


def _resembles(name: str, structure: Structure) -> bool:
    """Tell whether a name holds one of a structure's. An abbreviation, such as SV, must be a word of its own."""
    whole, words = name_key(name), re.findall("[a-z]+", name.lower())
    keys = map(name_key, (structure.name, *structure.synonyms))
    return any(key in (words if key.isascii() and len(key) <= _LONGEST_ABBREVIATION else whole) for key in keys)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
