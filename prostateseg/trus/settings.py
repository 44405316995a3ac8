"""How the engine uses an atlas. Each version of the method goes with the networks that it was tuned on."""

from collections.abc import Mapping
from dataclasses import dataclass

from prostateseg.model import Model
from prostateseg.structures import PROSTATE


@dataclass(frozen=True)
class Settings:
    """One version's choices. The numbers are tuned."""

    # The network's further views: each one's size against the window's, and the axes that it is mirrored along.
    more_views: tuple[tuple[float, tuple[int, ...]], ...]
    simulated_say: float  # the paper's stages' share of the result, when the atlas has only simulated cases
    follows_detail: bool  # of a scan that is finer than the window
    good_confidence: (
        float  # before calibration. A result below it is flagged; the later networks are surer of themselves
    )
    # The power that brings confidence to the Dice of real scans. Testing/benchmarks/confidence.py finds it.
    calibration: Mapping[str, float]


VERSIONS = {
    1: Settings(
        more_views=((1.2, (2,)),),
        simulated_say=1,
        follows_detail=False,
        good_confidence=0.87,
        calibration={PROSTATE.name: 1.5},
    ),
    2: Settings(
        more_views=((0.9, (2,)), (0.8, (2,))),
        simulated_say=0.3,
        follows_detail=True,
        good_confidence=0.89,
        calibration={PROSTATE.name: 1.3},
    ),
}


def settings_of(model: Model) -> Settings:
    """Return the settings that an atlas was made for."""
    return model.settings_among(VERSIONS)
