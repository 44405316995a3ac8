"""Which of a clinic's structures is which organ, and the names file that settles it."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from prostateseg.errors import InputError
from prostateseg.io.formats import AnyPath, read_small
from prostateseg.io.rois import Roi, StoredRoi
from prostateseg.structures import (
    ANORECTUM_NAMES,
    RECTUM,
    STRUCTURES,
    Colour,
    Structure,
    name_key,
    structure_named,
)

_ORGAN_HEADINGS = {"organ", "organs", "structure", "structures", "tg263"}
_COLOUR_HEADINGS = {"colour", "color", "colours", "colors", "rgb"}
_NOTE_HEADINGS = {"note", "notes", "comment", "comments", "remark", "remarks", "description"}


@dataclass(frozen=True)
class Names:
    """A clinic's names and colours, by TG-263 name. An organ's first name is preferred, and is the one exported."""

    aliases: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    colours: Mapping[str, Colour] = field(default_factory=dict)

    def name(self, structure: Structure) -> str:
        return (self.aliases.get(structure.name) or (structure.name,))[0]

    def colour(self, structure: Structure) -> Colour:
        return self.colours.get(structure.name, structure.colour)

    def structure(self, name: str) -> Structure | None:
        """The organ that a name stands for, in this clinic or in general."""
        listed = (s for s in STRUCTURES if name_key(name) in map(name_key, self.aliases.get(s.name, ())))
        return next(listed, None) or structure_named(name)


def choose(stored: Sequence[StoredRoi], names: Names, source: AnyPath) -> tuple[dict[Structure, Roi], list[str]]:
    """The region to take for each organ, and a note on each organ that had only look-alikes. Refuses ambiguity."""
    chosen, notes = {}, []
    for structure in STRUCTURES:
        aliases = names.aliases.get(structure.name, ())
        ranks = [[roi for roi in stored if name_key(roi.name) == name_key(alias)] for alias in aliases]
        ranks.append([roi for roi in stored if names.structure(roi.name) == structure and not roi.is_ptv])
        ranks.append([roi for roi in stored if roi.organ == structure and not names.structure(roi.name)])
        filled = ([roi for offered in rank if (roi := offered.read())] for rank in ranks)
        found = next(filter(None, filled), [])
        if len(found) > 1:
            raise InputError(
                f"In {source}, several structures could be the {structure.name}: {_listed(roi.name for roi in found)}. "
                "Say which in a names file (--names), or rename the others."
            )
        if found:
            chosen[structure] = found[0]
        elif empty := [roi.name for rank in ranks for roi in rank]:
            notes.append(f"No {structure.name}: {_listed(empty[:1])} is empty.")
        elif alike := [roi.name for roi in stored if _resembles(roi.name, structure)]:
            notes.append(f"No {structure.name}: passed over {_listed(alike)}. To use one, list it in a names file.")
    return chosen, notes


def mixed_definitions(choices: Iterable[Mapping[str, str]]) -> list[str]:
    """Warnings for a cohort whose names tell of different definitions. Each choice is a case's `chosen`."""
    rectums = sorted({chosen[RECTUM.name] for chosen in choices if RECTUM.name in chosen})
    with_canal = [name for name in rectums if any(name_key(word) in name_key(name) for word in ANORECTUM_NAMES)]
    others = [name for name in rectums if name not in with_canal]
    if not (with_canal and others):
        return []
    return [
        f"The cases may mix two definitions of the rectum: {_listed(with_canal)} takes in the anal canal, "
        f"and {_listed(others)} may not."
    ]


def _resembles(name: str, structure: Structure) -> bool:
    key = name_key(name)
    return any(name_key(word) in key for word in (structure.name, *structure.synonyms))


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))


def read_names(path: AnyPath) -> Names:
    """Read a table whose rows give an organ, the clinic's names for it and, if wanted, a colour."""
    aliases: dict[str, tuple[str, ...]] = {}
    owners: dict[str, Structure] = {}
    colours, headings = {}, []
    for line, cells in enumerate(_rows(Path(path)), 1):
        filled, keys = [cell for cell in cells if cell], [name_key(cell) for cell in cells]
        if not filled or filled[0].startswith("#"):
            continue
        if len(filled) > 1 and _ORGAN_HEADINGS.intersection(keys):
            headings = keys
            continue
        column = next((n for n, key in enumerate(headings) if key in _ORGAN_HEADINGS), cells.index(filled[0]))
        organ = cells[column] if column < len(cells) else ""
        structure = structure_named(organ)
        if structure is None:
            if not owners and not headings and not any(map(structure_named, cells)):
                continue  # a title, or headings in the clinic's own words
            raise InputError(
                f"{path}, line {line}: {organ!r} is not an organ. Each row gives one of "
                f"{', '.join(s.name for s in STRUCTURES)}, then the clinic's names for it."
            )
        owners.setdefault(name_key(structure.name), structure)
        for index, cell in enumerate(cells):
            heading = headings[index] if index < len(headings) else ""
            if index == column or not cell or heading in _NOTE_HEADINGS:
                continue
            if heading in _COLOUR_HEADINGS or re.fullmatch(r"#\w+|[\d\s,;()]+", cell):
                colours[structure.name] = _colour(cell, f"{path}, line {line}")
            elif owners.setdefault(name_key(cell), structure) != structure:
                raise InputError(f"{path}, line {line}: {cell!r} already names the {owners[name_key(cell)].name}.")
            else:
                aliases[structure.name] = (*aliases.get(structure.name, ()), cell)
    if not aliases and not colours:
        raise InputError(f"{path} names no organ. Each row gives an organ, then its names, as in: Prostate,CTV_prost")
    return Names(aliases, colours)


def _rows(path: Path) -> list[list[str]]:
    content = read_small(path, "a names file", 1)
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a workbook. Save it as CSV.")
    from charset_normalizer import from_bytes

    text = from_bytes(content, threshold=1.0, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    lines = str(text or "").splitlines()
    try:
        tables = [
            [[" ".join(cell.split()) for cell in row] for row in csv.reader(lines, delimiter=d, skipinitialspace=True)]
            for d in "\t;,|=:"
        ]
    except csv.Error as error:
        raise InputError(f"{path} is not a table. Save it as CSV.") from error
    # The separator is the one that sets organs apart in the most rows.
    return max(tables, key=lambda rows: sum(len(row) > 1 and any(map(structure_named, row)) for row in rows))


def _colour(text: str, where: str) -> Colour:
    if digits := re.fullmatch(r"#?([0-9a-fA-F]{6})", text):
        values = list(bytes.fromhex(digits[1]))
    else:
        values = [int(value) for value in re.findall(r"\d{1,4}", text)] if re.fullmatch(r"[\d\s,;()]+", text) else []
    if len(values) != 3 or max(values) > 255:
        raise InputError(f"{where}: {text!r} is not a colour. Write it in one cell, as #E65046 or 230 80 70.")
    return values[0], values[1], values[2]
