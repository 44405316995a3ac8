"""The statistics by which training judges: which contours are in doubt, which network is better, and how sure to be."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

# These are tuned.
_FEWEST_TO_COMPARE = 3  # cases
_OUTLYING_DICE, _OUTLYING_DEVIATIONS = 0.12, 6  # below the median: at least this, and this many median deviations
# Before any case is seen, gains are taken to scatter by this share of what Dice lacks of 1.
_SCATTER, _SCATTER_WORTH_CASES = 0.25, 2
_CERTAINTY = 0.85  # that a gain is no chance
BUILT_IN_WORTH_CASES = 2  # of its calibration, against a clinic's held-back cases
_FAILED_DICE = 0.3  # a lower one says no more about confidence


class Score(NamedTuple):
    """How one structure of one held-back case turned out."""

    dice: float
    confidence: float | None  # None if it was not drawn


Scores = dict[str, list[Score]]


def outliers(agreements: Mapping[str, Mapping[str, float]]) -> dict[str, str]:
    """Say of each case whose contour is unlike the others' why so. `agreements` are Dice, by case and structure."""
    doubts = {}
    for structure in sorted({structure for its in agreements.values() for structure in its}):
        dices = {name: its[structure] for name, its in agreements.items() if structure in its}
        if len(dices) < _FEWEST_TO_COMPARE:
            continue
        usual = np.median(list(dices.values()))
        deviation = np.median([abs(dice - usual) for dice in dices.values()])
        for name, dice in dices.items():
            if usual - dice > max(_OUTLYING_DICE, _OUTLYING_DEVIATIONS * deviation):
                doubts[name] = (
                    f"Check its {structure} contour, which has a Dice of {dice:.2f} with the automatic one, "
                    f"where {usual:.2f} is usual."
                )
    return doubts


def is_better(after: Sequence[Score], before: Sequence[Score]) -> bool:
    """Return whether the same cases' Dice rose by more than chance would give, by a one-sided paired t-test."""
    new, old = (np.array([score.dice for score in scores]) for scores in (after, before))
    gains, freedom = new - old, len(new) - 1 + _SCATTER_WORTH_CASES
    squares = ((gains - gains.mean()) ** 2).sum() + _SCATTER_WORTH_CASES * (_SCATTER * (1 - old.mean())) ** 2
    standard_error = np.sqrt(squares / freedom / len(gains))
    return bool(gains.mean() > stdtrit(freedom, _CERTAINTY) * standard_error)


def calibration_power(scores: Sequence[Score], earlier_cases: int = BUILT_IN_WORTH_CASES) -> float:
    """Return the power that brings these confidences to their Dice, on average.

    A few cases move it only part of the way from 1: the calibration that they came with counts as `earlier_cases`.
    """
    drawn = [score for score in scores if score.confidence is not None]
    if not drawn:
        return 1.0
    log_dice, log_confidence = np.log(np.clip(np.array(drawn, float), _FAILED_DICE, 0.999)).mean(axis=0)
    trust = len(drawn) / (len(drawn) + earlier_cases)
    return float(1 + trust * (log_dice / log_confidence - 1))
