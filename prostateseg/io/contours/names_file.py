"""Reading a names file: a table whose rows give an organ, the clinic's names for it and, if wanted, a colour."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from prostateseg.errors import InputError
from prostateseg.io.contours.names import Names
from prostateseg.io.formats import AnyPath, read_text
from prostateseg.structures import BY_NAME, Colour, Structure, name_key, structure_named

_HEADINGS = ("Organ", "Name", "Names", "Other name", "Colour", "Red", "Green", "Blue", "Notes")
_SPELLINGS = {"structure": "Organ", "color": "Colour", "r": "Red", "g": "Green", "b": "Blue"}
_HEADING_OF = {name_key(heading): heading for heading in _HEADINGS} | _SPELLINGS
_SEPARATOR = re.compile("[,;|\t=:]")
_BEFORE_A_LIST = "=:"  # as in `Prostate = CTV, CTV 78`
_COMMENT = re.compile(r"#(?![0-9a-fA-F]{6})")
_MEANT_AS_COLOUR = re.compile(r"#.*|[\d ,;()]+")
_RUN_TOGETHER = re.compile(r"#[0-9a-fA-F]{6}|[,;|]$")  # as when a spreadsheet has added cells with its own separator
_FORM = f"Save it as CSV, with one of {', '.join(BY_NAME)} in each row, then the clinic's names for it."

Cells = dict[str, list[str]]  # a row's filled cells, by heading


def read_names(path: AnyPath) -> Names:
    """Return the names and colours in a file. A row that cannot be understood is refused, with its line."""
    aliases: dict[str, tuple[str, ...]] = {}
    colours: dict[str, Colour] = {}
    owners: dict[str, Structure] = {}
    for where, cells in _table(Path(path)):
        word, *beside_it = cells["Organ"] or [""]
        organ = structure_named(word)
        if organ is None:
            raise InputError(f"{where}: {word!r} is not an organ. {_FORM} Begin any other line with #.")
        colour_cells = [*cells["Colour"], *cells["Red"], *cells["Green"], *cells["Blue"]]
        for name in (*cells["Name"], *beside_it, *_split(cells["Names"]), *cells["Other name"]):
            if _MEANT_AS_COLOUR.fullmatch(name):
                colour_cells.append(name)
                continue
            if _RUN_TOGETHER.search(name):
                raise InputError(f"{where}: {name!r} is several cells in one. Use one separator throughout.")
            owner = owners.setdefault(name_key(name), structure_named(name) or organ)
            if owner != organ:
                raise InputError(f"{where}: {name!r} already names the {owner.name}.")
            aliases[organ.name] = (*aliases.get(organ.name, ()), name)
        if colour_cells:
            colour = _colour(" ".join(colour_cells), where)
            if colours.setdefault(organ.name, colour) != colour:
                raise InputError(f"{where}: the {organ.name} has another colour already.")
    if not aliases and not colours:
        raise InputError(f"{path} names no organ. {_FORM}")
    return Names(aliases, colours)


def _table(path: Path) -> Iterator[tuple[str, Cells]]:
    """Yield where each organ's row is, and its cells."""
    lines = io.StringIO(read_text(path, "a names file"), newline=None).readlines()
    first_line, separator = _start_of_table(lines)
    headings = ["Organ", "Names"] if separator in _BEFORE_A_LIST else []
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for spaced in reader:
            where, row = f"{path}, line {reader.line_num}", [" ".join(cell.split()) for cell in spaced]
            filled = [cell for cell in row if cell]
            is_title = reader.line_num < first_line and len(filled) == 1
            if not filled or is_title or _COMMENT.match(filled[0]):
                continue
            if _has_headings(row):
                headings = [_heading(cell, where) for cell in row]
            else:
                yield where, _by_heading(row, headings)
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: a quotation mark is out of place. {_FORM}") from error


def _start_of_table(lines: list[str]) -> tuple[int, str]:
    """Return the number of the first line that has headings or an organ's row, and the first separator in it."""
    for number, line in enumerate(lines, 1):
        separator = _SEPARATOR.search(line)
        row = [cell.strip('" \n') for cell in _SEPARATOR.split(line)]
        if separator and not _COMMENT.match(row[0]) and (_has_headings(row) or structure_named(_first(row))):
            return number, separator[0]
    return 1, ","


def _first(row: list[str]) -> str:
    return next(filter(None, row), "")


def _has_headings(row: list[str]) -> bool:
    """Tell whether a row has the heading Organ and another. A title has only one cell."""
    headings = [_HEADING_OF.get(name_key(cell)) for cell in row if cell]
    return len(headings) > 1 and "Organ" in headings


def _heading(cell: str, where: str) -> str:
    """Return the heading that a cell spells, perhaps numbered as in `Name 2`. An empty cell gives none."""
    key = name_key(cell).rstrip("0123456789")
    if cell and key not in _HEADING_OF:
        raise InputError(f"{where}: {cell!r} is not one of the headings {', '.join(_HEADINGS)}.")
    return _HEADING_OF.get(key, "")


def _by_heading(row: list[str], headings: list[str]) -> Cells:
    """Sort a row's cells. A column with no heading continues the one on its left, as under a merged heading."""
    cells: Cells = defaultdict(list)
    heading = "Organ"
    for cell, own_heading in zip_longest(row, headings):
        heading = own_heading or heading
        if cell:
            cells[heading].append(cell)
    return cells


def _split(lists: list[str]) -> list[str]:
    return [name for cell in lists for name in re.split(" ?[,;] ?", cell) if name]


def _colour(text: str, where: str) -> Colour:
    values = []
    if re.fullmatch("#[0-9a-fA-F]{6}", text):
        values = list(bytes.fromhex(text[1:]))
    elif re.fullmatch(r"\(?\d{1,3}([ ,;]+\d{1,3}){2}\)?", text):
        values = [int(number) for number in re.findall(r"\d+", text)]
    if not values or max(values) > 255:
        raise InputError(f"{where}: {text!r} is not a colour. Write it as #E65046 or 230 80 70.")
    red, green, blue = values
    return red, green, blue
