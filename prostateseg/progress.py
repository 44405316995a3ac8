"""How long jobs tell a progress bar where they are."""

from collections.abc import Callable

# Called with the stage that is starting and the fraction (0 to 1) of the job that is done.
Progress = Callable[[str, float], None]


def silent(stage: str, fraction: float) -> None:
    """Report to nobody."""


def part_of(progress: Progress, start: float, end: float) -> Progress:
    """Return the progress of a step that fills the bar from `start` to `end`."""
    return lambda stage, fraction: progress(stage, start + fraction * (end - start))


def headed(progress: Progress, heading: str) -> Progress:
    """Return the progress of a step whose stages are all shown under one heading."""
    return lambda stage, fraction: progress(f"{heading}: {stage}", fraction)
