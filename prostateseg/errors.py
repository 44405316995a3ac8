"""The error that users see, and how any failure is put into words."""

import re
import traceback
from collections.abc import Mapping
from enum import StrEnum

_OUT_OF_MEMORY = re.compile("allocate memory|bad_alloc|bad allocation|can't start new thread")  # as libraries put it


class Remedy(StrEnum):
    """Something that the user can give or choose. Each front end has its own words for how."""

    SPACING = "spacing"
    AXES = "axes"
    CENTRE = "centre"
    NAMES = "names"
    LABELS_NAMES = "labels_names"
    SERIES = "series"
    FORCE = "force"
    CONTOUR_CT = "contour_ct"
    CONTOUR_TRUS = "contour_trus"
    WITH_IMAGES = "with_images"
    FINE_TUNE = "fine_tune"


Wording = Mapping[Remedy, str]

IN_PYTHON: Wording = {
    Remedy.SPACING: "Give the true voxel size as spacing_mm.",
    Remedy.AXES: 'Give the true axes, such as axes="LPS".',
    Remedy.CENTRE: "Give a point in the middle of the gland as centre_mm.",
    Remedy.NAMES: "Say which structure is which in a names file, and give it as names.",
    Remedy.LABELS_NAMES: "To compare two structures of one file, give the labels their own names as labels_names.",
    Remedy.SERIES: "Choose one by giving its number or UID as series.",
    Remedy.FORCE: "To replace it, give force=True.",
    Remedy.CONTOUR_CT: "Use contour_ct.",
    Remedy.CONTOUR_TRUS: "Use contour_trus.",
    Remedy.WITH_IMAGES: "Give a folder as with_images, to write a series that it can refer to.",
    Remedy.FINE_TUNE: "Ask for it with fine_tune=True, which needs PyTorch.",
}


def worded(message: str, remedy: Remedy | None, wording: Wording) -> str:
    """Return the message, followed by the remedy in a front end's words if that front end offers it."""
    if remedy is None or remedy not in wording:
        return message
    separator = "\n" if "\n" in message else " "  # a message of several lines ends in a list
    return message + separator + wording[remedy]


class InputError(Exception):
    """Input that cannot be used.

    `cause` is a sentence or two that name no option or control. As text, the error has its remedy in Python's words.
    """

    def __init__(self, cause: str, remedy: Remedy | None = None) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy

    def __str__(self) -> str:
        return worded(self.cause, self.remedy, IN_PYTHON)


def as_input_error(error: Exception) -> InputError:
    """Return any failure as an error that a user can read, with no traceback."""
    if isinstance(error, InputError):
        return error
    if isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and _OUT_OF_MEMORY.search(str(error))):
        return InputError("The computer ran out of memory. Close other programs, or crop the scan.")
    if isinstance(error, ModuleNotFoundError):
        return InputError(f"This needs the Python package {error.name}, which is not installed.")
    if isinstance(error, OSError) and error.filename:
        return InputError(f"{error.filename}: {error.strerror}.")
    cause = " ".join(str(error).split())
    return InputError(f"A fault in prostateseg stopped the work ({type(error).__name__}: {cause}). Please report it.")


def explain(error: Exception, wording: Wording = IN_PYTHON) -> str:
    """Return what a front end tells its user of any failure."""
    failure = as_input_error(error)
    return worded(failure.cause, failure.remedy, wording)


def trace_for_the_log(error: Exception) -> str:
    """Return where a failure happened and of what kind it is, without its message, which may name a patient."""
    return "".join([*traceback.format_tb(error.__traceback__), type(error).__name__])
