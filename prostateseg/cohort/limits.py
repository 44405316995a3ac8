"""A clinic's tolerances: a TOML file with a table for each structure, and in it the worst score that is accepted."""

import math
import tomllib
from dataclasses import dataclass
from pathlib import Path

from prostateseg.api import structure_names
from prostateseg.cohort.scores import SCORES
from prostateseg.errors import InputError
from prostateseg.io.contours.names import Names
from prostateseg.io.formats import read_small
from prostateseg.metrics import Scores


@dataclass(frozen=True)
class Limit:
    """The least agreement, or the largest error of either sign, that is accepted of one structure."""

    structure: str
    score: str
    value: float

    def admits(self, scores: Scores) -> bool:
        """Return whether a case's score is within it. One that is undefined, as of a missing contour, is not."""
        if self.score not in scores:
            return False
        return scores[self.score] >= self.value if SCORES[self.score].best else abs(scores[self.score]) <= self.value

    def text(self) -> str:
        """Return it in words, such as "at least 0.8"."""
        return f"at least {self.value:g}" if SCORES[self.score].best else f"within {self.value:g}"


def read_limits(path: Path, names: Names) -> list[Limit]:
    """Return the limits in a file, or refuse it with the entry that is wrong."""
    content = read_small(path, "a file of limits", 1)
    try:
        tables = tomllib.loads(content.decode("utf-8-sig"))
        limits = [limit for name, table in tables.items() for limit in _limits_of(name, table, names)]
    except InputError as error:
        raise InputError(f"{path} cannot be used. {error.cause}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not TOML that was saved as UTF-8: {error}.") from error
    if not limits:
        raise InputError(f"{path} holds no limit. Write a structure, such as [Prostate], and below it dice = 0.8.")
    return limits


def _limits_of(name: str, table: object, names: Names) -> list[Limit]:
    if not isinstance(table, dict):
        raise InputError(f"{name} belongs to no structure. Write one above it, such as [Prostate].")
    judged = [score for score, kind in SCORES.items() if kind.best is not None]
    for score, value in table.items():
        if score not in judged:
            raise InputError(f"In [{name}], {score!r} is not one of {', '.join(judged)}.")
        if type(value) not in (int, float) or not 0 <= value <= (SCORES[score].best or math.inf):
            allowed = "from 0 to 1" if SCORES[score].best else "that is not negative"
            raise InputError(f"In [{name}], {score} must be a number {allowed}, not {value!r}.")
    return [Limit(structure, *limit) for structure in structure_names(name, names) for limit in table.items()]
