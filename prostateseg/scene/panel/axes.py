"""Asking which way the patient lies in an ultrasound, at the moment that something would rest on a guess."""

from collections.abc import Callable
from typing import Any

from prostateseg.errors import InputError, Remedy
from prostateseg.result import UNCLEAR_AXES, has_flag
from prostateseg.scene.job import Cancelled
from prostateseg.scene.nodes import results
from prostateseg.scene.panel import dialogs

# Where each of the image's axes ends, as the scanner shows its pictures.
_FAR_ENDS = ("the right of the picture", "the bottom of the picture", "the last slice")
_SIDES = {"L": "the patient's left", "R": "the patient's right", "S": "the base", "I": "the apex"}
_MIRRORED, _REVERSED = str.maketrans("LR", "RL"), str.maketrans("SI", "IS")


def with_axes_asked[Outcome](segmentation: Any, action: Callable[[], Outcome]) -> Outcome:
    """Do something. If it is refused for want of the true axes, ask for them, keep them and do it again."""
    try:
        return action()
    except InputError as error:
        if error.remedy != Remedy.AXES:
            raise
        stored = results.stored(segmentation)
        if not stored.axes:  # a CT, which has no such setting either
            raise InputError(error.cause) from error
    unclear = has_flag(stored.flags, UNCLEAR_AXES)
    lengthwise = [stored.axes, stored.axes.translate(_REVERSED)] if unclear else [stored.axes]
    choices = {_in_words(axes): axes for each in lengthwise for axes in (each, each.translate(_MIRRORED))}
    question = "The scan does not show for certain which way the patient lies.\nAs the scanner shows its pictures:"
    if (answer := dialogs.choose("Which way does the patient lie?", question, sorted(choices))) is None:
        raise Cancelled("Cancelled.")
    results.give_axes(segmentation, choices[answer])
    return action()


def _in_words(axes: str) -> str:
    ends = [f"{end} is {_SIDES[letter]}" for end, letter in zip(_FAR_ENDS, axes, strict=True) if letter in _SIDES]
    return f"{', and '.join(ends).capitalize()} ({axes})"
