"""One DICOM file's header: what the file is, and what it belongs to.

Attributes are only ever asked for by name. Walking through them all would trip over broken private tags.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydicom.dataset import Dataset
from pydicom.filereader import read_partial
from pydicom.multival import MultiValue

from prostateseg.errors import InputError
from prostateseg.io.formats import damaged, unreadable

_PIXEL_DATA, _STRUCTURE_SET_ROIS = 0x7FE00010, 0x30060020
_AFTER_SERIES_UID, _AFTER_SOP_CLASS = 0x0020000F, 0x00080017  # a damaged file may still be readable up to these tags
_STORAGE = "1.2.840.10008.5.1.4.1.1."
# CT, ultrasound, MR and PET, in their single-frame, multi-frame and enhanced forms.
_SCAN_CLASSES = {_STORAGE + end for end in ("2", "2.1", "2.2", "3", "3.1", "6", "6.1", "6.2", "4", "4.1", "128", "130")}
MAKER = "prostateseg"  # the manufacturer of what we write
RTSTRUCT_CLASS = _STORAGE + "481.3"


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Turn whatever pydicom raises on a damaged file, which is nearly anything, into an error that names it."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.filename:  # the system's, not pydicom's
            raise unreadable(path, error) from error
        raise damaged(path) from error


@dataclass(frozen=True)
class Header:
    """The attributes of one file, up to its pixels or contours."""

    path: Path
    dataset: Dataset
    pixel_offset: int | None = None  # None in a file that has no pixels, or that breaks off before them
    pixel_length: int = 0

    def text(self, keyword: str) -> str:
        """Return an attribute as DICOM spells it, or nothing if it is absent or unreadable."""
        with suppress(InputError), parsing(self.path):
            value = self.dataset.get(keyword)
            if value is not None:
                return "\\".join(map(str, value)) if isinstance(value, MultiValue) else str(value)
        return ""

    @cached_property
    def series(self) -> str:
        return self.text("SeriesInstanceUID")

    @property
    def patient(self) -> tuple[str, str]:
        """The patient's ID and name."""
        return self.text("PatientID"), self.text("PatientName")

    @cached_property
    def sop_class(self) -> str:
        return self.text("SOPClassUID") or self.meta("MediaStorageSOPClassUID")

    @cached_property
    def modality(self) -> str:
        return "RTSTRUCT" if self.sop_class == RTSTRUCT_CLASS else self.text("Modality").strip().upper()

    @cached_property
    def is_multi_frame(self) -> bool:
        return self.text("NumberOfFrames") not in ("", "1")

    def meta(self, keyword: str) -> str:
        """Return an attribute of the file meta information, as `text` does."""
        return Header(self.path, getattr(self.dataset, "file_meta", Dataset())).text(keyword)

    @cached_property
    def is_scan(self) -> bool:
        """Whether it is, or before it was damaged may have been, part of a volume: no scout, dose or screen capture."""
        if "LOCALIZER" in self.text("ImageType") or self.path.name.upper() == "DICOMDIR":
            return False
        breaks_off_in_class = _STORAGE.startswith(self.sop_class)
        if self.sop_class in _SCAN_CLASSES or breaks_off_in_class:
            return True
        return self.modality == "US" or (self.modality == "CT" and "ImagePositionPatient" in self.dataset)


def read_header(path: Path) -> Header:
    """Return as much of a header as can be read. It stops before pixels and contours, and never raises for damage."""
    for end in (_PIXEL_DATA, _AFTER_SERIES_UID, _AFTER_SOP_CLASS):
        with suppress(InputError), parsing(path):
            return _read_up_to(path, end)
    return Header(path, Dataset())


def _read_up_to(path: Path, end: int) -> Header:
    pixels: list[int] = []
    with path.open("rb") as file:

        def stop(tag: int, vr: str | None, length: int) -> bool:
            tag = int(tag)  # pydicom's own comparisons are slow
            if tag == _PIXEL_DATA:
                pixels[:] = file.tell(), length
            return tag == _STRUCTURE_SET_ROIS or (tag == end if end == _PIXEL_DATA else tag >= end)

        dataset = read_partial(file, stop, force=True)
    return Header(path, dataset, *pixels)


def referenced_series(header: Header) -> set[str]:
    """Return the series on which an RTSTRUCT says that it was drawn."""
    with parsing(header.path):
        return {
            str(series.SeriesInstanceUID)
            for frame in header.dataset.get("ReferencedFrameOfReferenceSequence", [])
            for study in frame.get("RTReferencedStudySequence", [])
            for series in study.get("RTReferencedSeriesSequence", [])
            if series.get("SeriesInstanceUID")
        }
