"""Telling kinds of file apart, without loading any imaging library."""

import glob
import json
import os
import stat
from collections.abc import Iterable
from pathlib import Path

from prostateseg.errors import InputError

AnyPath = str | os.PathLike[str]

VOLUME_SUFFIXES = (".seg.nrrd", ".nii.gz", ".nii", ".nrrd", ".nhdr", ".mha", ".mhd")
LABEL_SUFFIXES = (".nii.gz", ".nii", ".nrrd", ".mha", ".seg.nrrd", ".dcm")  # what labels are written and read as
_OUTPUT_SUFFIXES = (*LABEL_SUFFIXES, ".stl")  # surfaces are only written
VENDOR_SUFFIXES = (".vol", ".v00", ".4dv", ".mvl")  # GE Kretz and Samsung
PRIVATE_ULTRASOUND = (
    "The volume may be in the vendor's private 3D format, which cannot be read. Export it from the scanner or its "
    "workstation as a Cartesian volume or as parallel slices, in DICOM, NRRD or NIfTI."
)
# What archivers, file servers and systems keep in users' folders and drives. Some of it nobody may open.
_HOUSEKEEPING = ("__macosx", "@eadir", "system volume information", "$recycle.bin", "recycler", "lost+found")
_WINDOWS_PATH_LIMIT = 260


def suffix_of(path: AnyPath) -> str:
    """Return the extension in lower case, with both parts of `.nii.gz` and `.seg.nrrd`."""
    name = Path(path).name.lower()
    return next((suffix for suffix in VOLUME_SUFFIXES if name.endswith(suffix)), Path(name).suffix)


def stem_of(path: AnyPath) -> str:
    """Return a file's name without its whole extension."""
    name = Path(path).name
    return name[: len(name) - len(suffix_of(path))]


def label_suffix(path: AnyPath) -> str:
    """Return the extension of a file of labels that is to be written, or refuse it."""
    if suffix_of(path) not in _OUTPUT_SUFFIXES:
        raise InputError(f"{path} does not name a format for labels. End it with one of {', '.join(_OUTPUT_SUFFIXES)}.")
    return suffix_of(path)


def read_start(path: Path, count: int) -> bytes:
    """Return a file's first bytes."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise InputError(f"{path} is not a file.")
        with path.open("rb") as file:
            return file.read(count)
    except OSError as error:
        raise unreadable(path, error) from error


def unreadable(path: Path, error: OSError) -> InputError:
    """Return the error for a file or folder that the system would not open."""
    length = len(str(path.absolute()))
    if length >= _WINDOWS_PATH_LIMIT and not isinstance(error, PermissionError):  # Windows calls such a file missing
        return InputError(
            f"{path} cannot be read: {error.strerror}. Its path has {length} characters, and Windows may allow only "
            f"{_WINDOWS_PATH_LIMIT - 1}. Move the folder to a shorter path."
        )
    if isinstance(error, FileNotFoundError):
        return InputError(f"{path} does not exist.")
    return InputError(f"{path} cannot be read: {error.strerror}.")


def damaged(path: AnyPath) -> InputError:
    """Return the error for a file that is not whole."""
    return InputError(f"{path} is damaged or cut short. Copy or export it again.")


def read_small(path: Path, kind: str, limit_mb: int) -> bytes:
    """Return the whole of a file that has no reason to be large."""
    content = read_start(path, limit_mb * 10**6 + 1)
    if len(content) > limit_mb * 10**6:
        raise InputError(f"{path} is too large for {kind}: the limit is {limit_mb} MB.")
    return content


def read_text(path: Path, kind: str) -> str:
    """Return a small file's text: UTF-8, or UTF-16 where the file says so. A code page could only be guessed."""
    content = read_small(path, kind, 1)
    try:
        return content.decode(json.detect_encoding(content))  # which reads the byte order mark
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not UTF-8 text, as {kind} must be. In Notepad, use Save As with the encoding UTF-8. "
            "In Excel, use Save As with the type CSV UTF-8."
        ) from None


def is_dicom(path: Path) -> bool:
    """Tell whether a file begins as DICOM does. Some exports, such as Monaco's, start at once with group 2 or 8."""
    start = read_start(path, 132)
    return start[128:] == b"DICM" or (start[:2] in (b"\x02\x00", b"\x08\x00") and start[3:4] == b"\x00")


def list_folder(folder: Path) -> list[Path]:
    """Return what a folder holds, in order, less hidden files and what systems keep for themselves."""
    try:
        return sorted(filter(_is_users, folder.iterdir()))
    except OSError as error:
        raise unreadable(folder, error) from error


def subfolders(folder: Path) -> list[Path]:
    """Return the folders in a folder, less links that lead back up."""
    above = {parent.resolve() for parent in (folder, *folder.absolute().parents)}
    return [path for path in list_folder(folder) if stat.S_ISDIR(_mode(path)) and path.resolve() not in above]


def files_in(folder: Path, *, nested: bool = False) -> list[Path]:
    """Return a folder's files and, if `nested`, those below it. An entry that cannot be examined is an error."""
    files = [path for path in list_folder(folder) if stat.S_ISREG(_mode(path))]
    return files + [path for below in (subfolders(folder) if nested else ()) for path in files_in(below, nested=True)]


def expand_wildcards(paths: Iterable[AnyPath]) -> list[Path]:
    """Return the paths with `*` and `?` expanded, which Windows's shells leave to the program. Each must exist."""
    expanded = []
    for path in map(Path, paths):
        pattern = str(path).replace("[", "[[]")  # a bracket in a folder's name is meant as it stands
        matches = [path] if path.exists() else sorted(filter(_is_users, map(Path, glob.glob(pattern))))  # noqa: PTH207
        if not matches:
            raise InputError(f"{path} does not exist.")
        expanded += matches
    return expanded


def _is_users(path: Path) -> bool:
    return not path.name.startswith(".") and path.name.lower() not in _HOUSEKEEPING


def _mode(path: Path) -> int:
    """Return what kind of entry this is. `Path.is_file` answers no where it cannot tell, which would drop a slice."""
    try:
        return path.stat().st_mode
    except OSError as error:
        raise unreadable(path, error) from error
