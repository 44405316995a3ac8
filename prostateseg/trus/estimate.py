"""The segmentation network's estimate of the gland, in a window that is fitted to it. The atlas then corrects it."""

from dataclasses import dataclass, replace

import numpy as np

from prostateseg.errors import InputError, Remedy
from prostateseg.grid import largest_piece
from prostateseg.model import Model, Network
from prostateseg.network import class_scores
from prostateseg.structures import PROSTATE
from prostateseg.threads import thread_pool
from prostateseg.trus.block import Axes, Block
from prostateseg.trus.networks import Location, window_channels
from prostateseg.trus.settings import settings_of

NO_GLAND = (
    "No prostate was found in this image. Check that it is transrectal ultrasound and that its voxel size "
    "and any axes that you gave are right."
)
# These are tuned.
_REFITS = 2
_LONGEST_REACH = 1.2  # in radii, from the centre to an end; the window reaches 1.5
_LEAST_SHARE = 0.0068  # of the window; a whole gland fills about 0.12


@dataclass(frozen=True)
class Estimate:
    """A window on the upright scan, and what the network makes of it."""

    location: Location
    window_mm: Axes
    part: tuple[slice, ...]  # of the window, that was scanned
    image: np.ndarray  # of that part
    log_odds: np.ndarray  # of gland, likewise

    def filled(self, array: np.ndarray, mode: str = "edge") -> np.ndarray:
        """Extend an array of the scanned part to the whole window."""
        margins = [(span.start, len(axis) - span.stop) for span, axis in zip(self.part, self.window_mm, strict=True)]
        return np.pad(array, margins, mode)  # type: ignore[call-overload]


def estimate_gland(upright: Block, location: Location, model: Model, centre_mm: np.ndarray | None = None) -> Estimate:
    """Fit the window to the gland, then average the network's log odds there and in other views of it."""
    network = model.network_for(PROSTATE.name, "segmentation")

    def segment_at(location: Location) -> Estimate:
        return _segment(upright, location if centre_mm is None else replace(location, centre_mm=centre_mm), network)

    close = segment_at(location)
    for _ in range(_REFITS):
        close = segment_at(_refitted(close))

    def opinion(scale: float, mirror: tuple[int, ...]) -> np.ndarray:
        view = _segment(upright, replace(close.location, radius_mm=scale * close.location.radius_mm), network, mirror)
        return Block(view.filled(view.log_odds), view.window_mm).at(close.window_mm).values[close.part]

    with thread_pool() as pool:
        opinions = list(pool.map(lambda view: opinion(*view), settings_of(model).more_views))
    return replace(close, log_odds=np.mean([close.log_odds, *opinions], axis=0))


def gland_log_odds(
    network: Network, image: np.ndarray, part: tuple[slice, ...], mirror: tuple[int, ...] = ()
) -> np.ndarray:
    """Return the network's log odds of gland, for an image that fills a part of its window."""
    channels = np.flip(window_channels(network, image, part), mirror)
    logits = np.flip(class_scores(network.weights, channels), mirror)[part]
    return logits[..., network.classes.index(PROSTATE.name)] - logits[..., 0]


def _refitted(estimate: Estimate) -> Location:
    """Return a location that is centred on the estimate and scaled to it, and larger if a long gland needs room."""
    gland = Block(estimate.filled(largest_piece(estimate.log_odds > 0), "constant"), estimate.window_mm)
    location = Location.of(gland)
    reach_mm = np.abs(gland.axes_mm[0][gland.values.any(axis=(1, 2))] - location.centre_mm[0]).max()
    return replace(location, radius_mm=max(location.radius_mm, float(reach_mm) / _LONGEST_REACH))


def _segment(upright: Block, location: Location, network: Network, mirror: tuple[int, ...] = ()) -> Estimate:
    window_mm = location.window_mm(network)
    part = upright.covered(window_mm)
    image = upright.at([axis[span] for axis, span in zip(window_mm, part, strict=True)]).values
    log_odds = gland_log_odds(network, image, part, mirror)
    if np.count_nonzero(log_odds > 0) < _LEAST_SHARE * np.prod(network.shape):
        raise InputError(NO_GLAND, Remedy.CENTRE)
    return Estimate(location, window_mm, part, image, log_odds)
