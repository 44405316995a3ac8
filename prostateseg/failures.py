"""Putting a failure into words."""

from prostateseg.errors import InputError


def explain(error: Exception) -> str:
    """What to tell the user of any failure, with no traceback."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, MemoryError):
        return "The computer ran out of memory. Close other programs, or crop the scan."
    if isinstance(error, ModuleNotFoundError):
        return f"This needs the Python package {error.name}, which is not installed."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    cause = " ".join(str(error).split())
    return f"A fault in prostateseg stopped the work ({type(error).__name__}: {cause}). Please report it."
