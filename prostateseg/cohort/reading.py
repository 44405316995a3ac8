"""Finding a cohort's cases, naming them and reading them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from prostateseg.cohort.tables import printable
from prostateseg.errors import InputError
from prostateseg.io.cases import Case, read_case
from prostateseg.io.contours.names import Names
from prostateseg.io.discovery import find_cases
from prostateseg.io.formats import AnyPath

type Folders = AnyPath | Iterable[AnyPath]


@dataclass(frozen=True)
class Reader:
    """How a cohort's cases are read."""

    names: Names
    modality: str | None
    spacing_mm: Sequence[float] | None

    def read(self, folder: Path) -> Case:
        """Read the case in a folder."""
        return read_case(folder, self.names, modality=self.modality, spacing_mm=self.spacing_mm)


def case_folders(cases: Folders) -> dict[str, Path]:
    """Return each case by its path from the folder that holds them all, so that no two share a name."""
    folders = find_cases([cases] if isinstance(cases, str | os.PathLike) else cases)
    if not folders:
        raise InputError("No case was given.")
    whole = [Path(os.path.abspath(folder)) for folder in folders]  # noqa: PTH100 - a link keeps its own name
    if len({path.anchor for path in whole}) > 1:  # on several Windows drives
        return {path.as_posix(): path for path in whole}
    root = os.path.commonpath([path.parent for path in whole])
    return {path.relative_to(root).as_posix(): folder for path, folder in zip(whole, folders, strict=True)}


def nothing_usable(errors: Mapping[str, InputError]) -> InputError:
    """Return one error that lists every case's cause, with the first remedy that any has."""
    causes = (printable(f"{name}: {error.cause}") for name, error in errors.items())
    remedy = next((error.remedy for error in errors.values() if error.remedy), None)
    return InputError("\n  ".join(["No case could be used.", *causes]), remedy)
