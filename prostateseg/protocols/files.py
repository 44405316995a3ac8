"""Reading a protocol: a TOML file in which each table makes one structure, from organs and earlier tables."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prostateseg.errors import InputError
from prostateseg.io.formats import AnyPath, read_text
from prostateseg.protocols import shipped
from prostateseg.protocols.recipe import Recipe, Stamp, mistake, suggestion
from prostateseg.structures import BY_NAME, EXTERNAL, structure_named

_MOST_TABLES = 50
_LONGEST_NAME, _LONGEST_STAMP = 64, 960  # what DICOM's text fields hold, less room for the digests


@dataclass(frozen=True)
class Protocol:
    """The structures to derive.

    Attributes
    ----------
    name : str
        The example's name, or the file's without its extension.
    text : str
        The file's content, from which `parse_protocol` gives the same protocol again.
    recipes : dict of str to Recipe
        By the structure's name, in the file's order.
    """

    name: str
    text: str
    recipes: dict[str, Recipe]


def read_protocol(source: AnyPath) -> Protocol:
    """Read one of the example protocols, or a protocol file.

    Parameters
    ----------
    source : str or path
        An example's name, such as "stereotactic", or the path of a TOML file.
    """
    examples = shipped()
    path = examples.get(os.fspath(source).casefold(), Path(source))
    if not path.suffix and not path.exists():
        raise InputError(f"{source} is neither a file nor one of the example protocols: {', '.join(examples)}.")
    return parse_protocol(read_text(path, "a protocol"), path.stem)


def parse_protocol(text: str, name: str) -> Protocol:
    """Return the protocol in a text, or refuse it with the table and the key that are wrong.

    Parameters
    ----------
    text : str
        The content of a protocol file.
    name : str
        What to call the protocol.
    """
    text = "\n".join(text.splitlines()).replace("\N{NO-BREAK SPACE}", " ") + "\n"  # as pasted from mail or a page
    try:
        return Protocol(name, text, _recipes(_tables(text)))
    except InputError as error:
        raise InputError(f"The protocol {name} cannot be used. {error.cause}") from error


def _tables(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        number = re.search(r"at line (\d+)", str(error))
        lines = text.rstrip().split("\n")[: int(number[1]) if number else None]
        tables = re.findall(r"^\s*(\[.*?\])", "\n".join(lines[:-1]), re.MULTILINE)
        place = f"After {tables[-1]}, the" if tables else "The"
        raise InputError(f"{place} line {lines[-1].strip()[:80]!r} is not TOML: {error}.") from error


def _recipes(tables: Mapping[str, Any]) -> dict[str, Recipe]:
    if not 1 <= len(tables) <= _MOST_TABLES:
        raise InputError(f"It has {len(tables)} tables, such as [PTV], and must have from 1 to {_MOST_TABLES}.")
    recipes: dict[str, Recipe] = {}
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise InputError(f"{name} is not a table. Each structure begins with its name in single brackets: [PTV].")
        _check_name(name, recipes)
        recipe = _with_known_sources(name, Recipe.of_table(name, table), recipes)
        if recipe.kind == EXTERNAL and any(earlier.kind == EXTERNAL for earlier in recipes.values()):
            raise mistake(name, "type", "a structure set has only one EXTERNAL.")
        if len(Stamp(recipe, "", "").text()) > _LONGEST_STAMP:
            raise mistake(name, "from", "it names too many structures. Unite some of them in an earlier table.")
        recipes[name] = recipe
    return recipes


def _check_name(name: str, earlier: Mapping[str, Recipe]) -> None:
    if not (0 < len(name.encode()) <= _LONGEST_NAME and name.isprintable() and name == name.strip()) or "\\" in name:
        raise InputError(f"[{name[:80]}] cannot be a name in DICOM: use up to {_LONGEST_NAME} plain characters.")
    if organ := structure_named(name):
        raise InputError(f"[{name}] is a name of the organ {organ.name}, which is contoured. Choose another name.")
    if name.casefold() in map(str.casefold, earlier):
        raise InputError(f"[{name}] differs from an earlier table only in its capitals. Choose another name.")


def _with_known_sources(name: str, recipe: Recipe, earlier: Mapping[str, Recipe]) -> Recipe:
    """Return the recipe with each source spelt as its table or TG-263 spells it."""
    known = {source.casefold(): source for source in (*BY_NAME, *earlier)}

    def source(key: str, word: str) -> str:
        organ = structure_named(word)
        if found := organ.name if organ else known.get(word.casefold()):
            return found
        hint = suggestion(word, known) or f" They are {', '.join(known.values())}."
        raise mistake(name, key, f"{word!r} is neither an organ nor an earlier table.{hint}")

    return recipe.renamed(source)
