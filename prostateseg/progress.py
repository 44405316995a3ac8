"""How long jobs tell a progress bar where they are."""

from collections.abc import Callable

# Called with the stage that is starting and the fraction (0 to 1) of the job that is done.
Progress = Callable[[str, float], None]


def silent(stage: str, fraction: float) -> None:
    """Report to nobody."""
