"""Telling kinds of file apart, without loading any imaging library."""

import os
from pathlib import Path

from prostateseg.errors import InputError

AnyPath = str | os.PathLike[str]

VOLUME_SUFFIXES = (".seg.nrrd", ".nii.gz", ".nii", ".nrrd", ".nhdr", ".mha", ".mhd")
LABEL_SUFFIXES = (".nii.gz", ".nii", ".nrrd", ".mha", ".seg.nrrd", ".dcm")  # what labels can be written as
PRIVATE_ULTRASOUND = (
    "The volume may be in the vendor's private 3D format, which cannot be read. Export it from the scanner or its "
    "workstation as a Cartesian volume or as parallel slices, in DICOM, NRRD or NIfTI."
)


def suffix_of(path: AnyPath) -> str:
    """The extension in lower case, with both parts of `.nii.gz` and `.seg.nrrd`."""
    name = Path(path).name.lower()
    return next((suffix for suffix in VOLUME_SUFFIXES if name.endswith(suffix)), Path(name).suffix)


def stem_of(path: AnyPath) -> str:
    name = Path(path).name
    return name[: len(name) - len(suffix_of(path))]


def role_of(path: Path) -> str:
    """What a file in a case folder says that it is: `ct` for `case7/case7_ct.nii.gz`."""
    return stem_of(path).removeprefix(path.absolute().parent.name + "_")


def label_suffix(path: AnyPath) -> str:
    """The extension of a file of labels that is to be written."""
    if suffix_of(path) not in LABEL_SUFFIXES:
        raise InputError(f"{path} does not name a format for labels. End it with one of {', '.join(LABEL_SUFFIXES)}.")
    return suffix_of(path)


def read_start(path: Path, count: int) -> bytes:
    """A file's first bytes."""
    try:
        if not path.is_file():
            raise InputError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
        with path.open("rb") as file:
            return file.read(count)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error


def read_small(path: Path, kind: str, limit_mb: int) -> bytes:
    """The whole of a file that has no reason to be large."""
    content = read_start(path, limit_mb * 10**6 + 1)
    if len(content) > limit_mb * 10**6:
        raise InputError(f"{path} is too large for {kind}: the limit is {limit_mb} MB.")
    return content


def is_dicom(path: Path) -> bool:
    """Whether a file begins as DICOM does. Some exports, such as Monaco's, start at once with group 2 or 8."""
    start = read_start(path, 132)
    return start[128:] == b"DICM" or (start[:2] in (b"\x02\x00", b"\x08\x00") and start[3:4] == b"\x00")


def list_folder(folder: Path) -> list[Path]:
    """What a folder holds, in order, less hidden files and what archivers and file managers leave behind."""
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))
    except OSError as error:
        raise InputError(f"{folder} cannot be read: {error.strerror}.") from error


def subfolders(folder: Path) -> list[Path]:
    """The folders in a folder, less links that lead back up."""
    above = {parent.resolve() for parent in (folder, *folder.absolute().parents)}
    return [path for path in list_folder(folder) if path.is_dir() and path.resolve() not in above]


def files_in(folder: Path, *, nested: bool = False) -> list[Path]:
    files = [path for path in list_folder(folder) if path.is_file()]
    return files + [path for below in (subfolders(folder) if nested else ()) for path in files_in(below, nested=True)]
