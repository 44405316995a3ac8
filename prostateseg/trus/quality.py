"""How far to trust a result: where on its border to look, its confidence, its flags, and when to refuse it."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from prostateseg.errors import InputError, Remedy
from prostateseg.result import Flag, Result
from prostateseg.structures import PROSTATE
from prostateseg.trus.atlas import AtlasCase
from prostateseg.trus.estimate import NO_GLAND

USUAL_ML, POSSIBLE_ML = (12, 180), (6, 280)
# The rest are tuned.
LEAST_CONFIDENCE = 0.5
_LEAST_DISAGREEMENT = 0.5
_UNCONFIRMED_SHARE = 0.6  # of its confidence, for a gland that the localisation network did not see at all
_LEAST_SHARE_OF_BALL = 0.7


def expected_error(patient: AtlasCase, distances: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Estimate by how many voxels the border is off: most where it is faint, and where the atlas cases disagree."""
    disagreement = ndimage.gaussian_filter(spread + np.abs(patient.estimate - distances) / 2, 1)
    return (disagreement + _LEAST_DISAGREEMENT) * patient.faintness


def confidence(patient: AtlasCase, found: np.ndarray) -> float:
    """Return the Dice that a border this faint implies, marked down if the localisation network `found` another gland.

    The atlas has no say. A clinic's cases differ from the network by their way of drawing, which is no poor fit.
    """
    gland, border = (patient.estimate < 0) & patient.seen, (np.abs(patient.estimate) < 0.5) & patient.seen
    dice = 1 - patient.faintness[border].sum() / (2 * max(gland.sum(), 1))
    agreement = 2 * found[gland].sum() / max(found[patient.seen].sum() + gland.sum(), 1)
    return float(max(dice, 0) * min(_UNCONFIRMED_SHARE * (1 + agreement), 1))


def refuse_implausible(result: Result, centre_given: bool) -> None:
    """Refuse a result that is no gland, or of a size that no gland has."""
    if result.confidence[PROSTATE.name] < LEAST_CONFIDENCE and not centre_given:
        raise InputError(NO_GLAND, Remedy.CENTRE)
    if _volume_outside(result, POSSIBLE_ML):
        volume_ml = result.measurements[PROSTATE.name]["volume_ml"]
        raise InputError(f"At this voxel size the gland would be {volume_ml:.0f} mL.", Remedy.SPACING)


def fit_flags(result: Result, good_confidence: float) -> Iterator[Flag]:
    """Flag a gland that is unclear, or of unusual size."""
    name = PROSTATE.name
    if result.confidence[name] < good_confidence:
        yield Flag("poor_fit", "The gland is unclear. Check its border throughout.", name)
    if _volume_outside(result, USUAL_ML):
        message = f"The gland measures {result.measurements[name]['volume_ml']:.0f} mL, which is unusual."
        yield Flag("poor_fit", f"{message} Check the contour and the voxel size.", name)


def _volume_outside(result: Result, range_ml: tuple[float, float]) -> bool:
    """Return whether the gland's volume is out of range. One cut off lengthwise is judged by its cross-section."""
    measured = result.measurements[PROSTATE.name]
    ball_ml = np.pi / 6000 * (measured["width_mm"] * measured["height_mm"]) ** 1.5
    whole_ml = max(measured["volume_ml"], _LEAST_SHARE_OF_BALL * ball_ml * measured["length_cut_off"])
    return whole_ml < range_ml[0] or measured["volume_ml"] > range_ml[1]
