"""How the engine uses a model. Each version of the method goes with the networks and records that it was tuned on.

A clinic validates a model by its contours, so a version never changes once it is released.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from prostateseg.model import Model
from prostateseg.structures import BLADDER, FEMUR_LEFT, FEMUR_RIGHT, PENILE_BULB, PROSTATE, RECTUM, SEMINAL_VESICLES


@dataclass(frozen=True)
class Settings:
    """One version's choices. The numbers are tuned."""

    removes_shading: bool
    # The paper's fit
    variance_kept: float  # by the PCA
    term_weights: Mapping[str, float]  # a term that is not named has a weight of 1
    mode_penalty: float  # added to the shape term for each squared standard deviation
    starts_from_cases: bool  # from the model's likeliest cases, and not from the mean shape
    iterations: int
    high_cost: float  # a fit that ends above it is flagged
    # The organ network
    prior: Mapping[str, float]  # the most that the fit adds to an organ's logit, or takes from it
    mirrored: bool  # it also sees the scan from left to right, and the two answers are averaged
    # Logits at an organ's bottom, middle and top. They make up for how a network that saw no real scan errs.
    leanings: Mapping[str, tuple[float, float, float]]
    smoothing_mm: float
    gland_reach_mm: float  # from a given centre
    # The contours
    square_ends: bool  # end on a whole section, in whole slices and without specks
    rectum_below_floor_mm: float
    follows_cortex: bool
    bias_standard_errors: float | None  # beyond which a site's bias is followed; None for Student's t
    # The powers that bring confidence to the Dice of real scans. Testing/benchmarks/confidence.py finds them;
    # the two femurs share their mean.
    calibration: Mapping[str, float]


VERSIONS = {
    1: Settings(
        removes_shading=False,
        variance_kept=0.95,
        term_weights={"border": 0},
        mode_penalty=0,
        starts_from_cases=False,
        iterations=25,
        high_cost=5,
        prior={PROSTATE.name: 1.5, RECTUM.name: 0.5},
        mirrored=False,
        leanings={},
        smoothing_mm=2,
        gland_reach_mm=35,
        square_ends=False,
        rectum_below_floor_mm=3,
        follows_cortex=False,
        bias_standard_errors=2,
        calibration={
            PROSTATE.name: 2.1,
            RECTUM.name: 3.1,
            BLADDER.name: 2.7,
            FEMUR_LEFT.name: 3.4,
            FEMUR_RIGHT.name: 3.4,
        },
    ),
    2: Settings(
        removes_shading=True,
        variance_kept=0.98,
        term_weights={"border": 30, "volume": 0.2, "anatomy": 0.3},
        mode_penalty=0.05,
        starts_from_cases=True,
        iterations=12,
        high_cost=0,  # fits end between -14 and -6
        prior={PROSTATE.name: 3, RECTUM.name: 1},
        mirrored=True,
        leanings={
            PROSTATE.name: (1.8, 0, 2.5),
            RECTUM.name: (0, -0.7, 1.5),
            BLADDER.name: (-1, 0, 2),
            SEMINAL_VESICLES.name: (1.5, 2, 3),
            PENILE_BULB.name: (0.5, 0.5, 0.5),
        },
        smoothing_mm=1.5,
        gland_reach_mm=45,
        square_ends=True,
        rectum_below_floor_mm=6,
        follows_cortex=True,
        bias_standard_errors=None,
        calibration={
            PROSTATE.name: 2.3,
            RECTUM.name: 2.5,
            BLADDER.name: 2.8,
            FEMUR_LEFT.name: 3.9,
            FEMUR_RIGHT.name: 3.9,
            SEMINAL_VESICLES.name: 1.2,
            PENILE_BULB.name: 0.8,
        },
    ),
}


def settings_of(model: Model) -> Settings:
    """Return the settings that a model was made for."""
    return model.settings_among(VERSIONS)
