"""How one structure is made: one table of a protocol, and the line of text that the structure carries with it."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any, NamedTuple, Self
from urllib.parse import quote, unquote

from prostateseg.errors import InputError
from prostateseg.structures import EXTERNAL, Colour, kind_by_name

SIDES = ("right", "left", "anterior", "posterior", "inferior", "superior")  # against and along x, y and z in LPS
LONGEST_MM = 50
_COLOURS = {  # by DICOM's RT ROI Interpreted Type
    "GTV": (255, 40, 40),
    "CTV": (255, 150, 0),
    "PTV": (255, 0, 255),
    "ORGAN": (0, 200, 200),
    "AVOIDANCE": (140, 110, 230),
    "CONTROL": (170, 170, 170),
    EXTERNAL: (0, 170, 0),
}
_SIDE_KEYS = tuple(f"{side}_mm" for side in SIDES)
_KEYS = ("type", "colour", "from", "within_mm", "margin_mm", *_SIDE_KEYS, "wall_mm", "minus")


@dataclass(frozen=True)
class Recipe:
    """The steps, in order: unite `parts`, keep what is `within_mm`, add the margin, take the wall, subtract `minus`."""

    kind: str  # DICOM's interpreted type; the EXTERNAL has no steps, and is found in the CT
    colour: Colour
    parts: tuple[str, ...] = ()
    within_mm: tuple[tuple[str, float], ...] = ()
    margin_mm: tuple[float, ...] = (0,) * 6  # towards each of SIDES
    wall_mm: float = 0  # 0 for a solid structure
    minus: tuple[str, ...] = ()

    @classmethod
    def of_table(cls, name: str, table: Mapping[str, Any]) -> Self:
        """Return the recipe in a protocol's table, or refuse it with the table's name and the key."""
        reader = _Table(name, table)
        kind = reader.kind()
        colour = reader.colour() or _COLOURS[kind]
        reader.check_keys(kind)
        if kind == EXTERNAL:
            return cls(kind, colour)
        all_round_mm = reader.distance("margin_mm", table.get("margin_mm", 0))
        margin_mm = tuple(reader.distance(key, table.get(key, all_round_mm)) for key in _SIDE_KEYS)
        return cls(kind, colour, reader.parts(), reader.within(), margin_mm, reader.wall(), reader.names("minus"))

    @property
    def sources(self) -> tuple[str, ...]:
        """Every structure that this one depends on."""
        return tuple(dict.fromkeys([*self.parts, *dict(self.within_mm), *self.minus]))

    def renamed(self, new_name: Callable[[str, str], str]) -> Self:
        """Return the recipe with other names for its sources. `new_name` is given the table's key and the name."""
        return replace(
            self,
            parts=tuple(new_name("from", name) for name in self.parts),
            within_mm=tuple((new_name("within_mm", name), mm) for name, mm in self.within_mm),
            minus=tuple(new_name("minus", name) for name in self.minus),
        )

    def table(self) -> dict[str, Any]:
        """Return the shortest table that gives this recipe."""
        usual_mm = max(self.margin_mm, key=self.margin_mm.count)
        steps = {"from": self.parts, "within_mm": dict(self.within_mm), "wall_mm": self.wall_mm, "minus": self.minus}
        table = {"type": self.kind, "colour": "#" + bytes(self.colour).hex(), "margin_mm": usual_mm} | steps
        sides = {key: mm for key, mm in zip(_SIDE_KEYS, self.margin_mm, strict=True) if mm != usual_mm}
        return {key: value for key, value in table.items() if value} | sides

    def in_words(self) -> str:
        """Return the steps as a planner reads them in a structure's description."""
        if self.kind == EXTERNAL:
            return "The body's outline"
        table = self.table()
        steps = [" and ".join(self.parts), *(f"within {mm:g} mm of {name}" for name, mm in self.within_mm)]
        if any(self.margin_mm):
            sides = ", ".join(f"{side} {table[f'{side}_mm']:g} mm" for side in SIDES if f"{side}_mm" in table)
            steps.append(f"plus {table.get('margin_mm', 0):g} mm" + (f" ({sides})" if sides else ""))
        if self.wall_mm:
            steps.append(f"outer {self.wall_mm:g} mm")
        if self.minus:
            steps.append(f"minus {' and '.join(self.minus)}")
        return ", ".join(steps)


class Stamp(NamedTuple):
    """What a derived structure carries through files and scenes."""

    recipe: Recipe
    sources_digest: str  # of all that it was made from; when this no longer matches, it is stale
    mask_digest: str  # of its own voxels; when this no longer matches, it has been edited by hand

    def text(self) -> str:
        """Return one line of ASCII, without the characters that DICOM and Slicer's tags use as separators."""
        fields = self.recipe.table() | {"digests": [self.sources_digest, self.mask_digest]}
        return quote(json.dumps(fields, separators=(",", ":"), ensure_ascii=False), safe='{}[]",:#+')

    @classmethod
    def of_text(cls, text: str) -> Self | None:
        """Return the stamp in a text, or None if there is none or it is damaged."""
        try:
            table = dict(json.loads(unquote(text)))
            sources_digest, mask_digest = table.pop("digests")
            return cls(Recipe.of_table("", table), str(sources_digest), str(mask_digest))
        except (ValueError, TypeError, KeyError, RecursionError, InputError):
            return None


def mistake(name: str, key: str, what: str) -> InputError:
    """Return the error for one key of a protocol's table."""
    return InputError(f"[{name}] {key}: {what}")


def suggestion(word: str, choices: Mapping[str, str]) -> str:
    """Return a question that names the choice nearest to a mistyped word, if one is near. Keys are in lower case."""
    near = get_close_matches(word.casefold(), choices, n=1)
    return f" Did you mean {choices[near[0]]}?" if near else ""


class _Table(NamedTuple):
    """Checks a table's values as it hands them out."""

    name: str
    values: Mapping[str, Any]

    def kind(self) -> str:
        usual = EXTERNAL if self.name.upper() == EXTERNAL else kind_by_name(self.name)
        kind = str(self.values.get("type", usual)).upper()
        if kind not in _COLOURS:
            raise mistake(self.name, "type", f"{self.values['type']!r} is not one of {', '.join(_COLOURS)}.")
        return kind

    def check_keys(self, kind: str) -> None:
        for key, value in self.values.items():
            if key not in _KEYS and isinstance(value, dict) and key[:1].isdigit():
                raise mistake(self.name, key, f'a name with a full stop needs quotes, as in ["{self.name}.{key}"].')
            if key not in _KEYS:
                hint = suggestion(key, dict(zip(_KEYS, _KEYS, strict=True))) or f" They are {', '.join(_KEYS)}."
                raise mistake(self.name, key, f"this is not a protocol's key.{hint}")
            if kind == EXTERNAL and key not in ("type", "colour"):
                raise mistake(self.name, key, "the body's outline is found in the CT, and takes only a colour.")

    def colour(self) -> Colour | None:
        if "colour" not in self.values:
            return None
        text = self.values["colour"]
        if not (isinstance(text, str) and re.fullmatch("#[0-9a-fA-F]{6}", text)):
            raise mistake(self.name, "colour", f'{text!r} is not a colour such as "#FF00FF".')
        red, green, blue = bytes.fromhex(text[1:])
        return red, green, blue

    def distance(self, key: str, value: Any) -> float:
        if type(value) not in (int, float) or not 0 <= value <= LONGEST_MM:
            hint = " Write it without quotes or a unit." if isinstance(value, str) else ""
            raise mistake(self.name, key, f"{value!r} is not a number of millimetres from 0 to {LONGEST_MM}.{hint}")
        return value

    def names(self, key: str) -> tuple[str, ...]:
        names = self.values.get(key, [])
        names = [names] if isinstance(names, str) else names
        if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
            raise mistake(self.name, key, f'{names!r} is not a list of names, such as ["Prostate"].')
        return tuple(names)

    def parts(self) -> tuple[str, ...]:
        if not (parts := self.names("from")):
            raise mistake(self.name, "from", 'say what it is made from, as in from = ["Prostate"].')
        return parts

    def within(self) -> tuple[tuple[str, float], ...]:
        limits = self.values.get("within_mm", {})
        if not isinstance(limits, dict):
            raise mistake(self.name, "within_mm", "say of what, as in within_mm = { Prostate = 10 }.")
        return tuple((name, self.distance("within_mm", mm)) for name, mm in limits.items())

    def wall(self) -> float:
        if self.values.get("wall_mm") == 0:
            raise mistake(self.name, "wall_mm", "a wall needs a thickness. For a solid structure, leave the key out.")
        return self.distance("wall_mm", self.values.get("wall_mm", 0))
