"""Find the probe's side and the gland, with no seed point or box.

The localisation network answers only to an upright gland, so trying it on each side of the volume finds the probe.
It marks the gland's apex half and base half, which tells the two ends apart.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from prostateseg.grid import largest_piece
from prostateseg.model import Model, Network
from prostateseg.network import class_scores
from prostateseg.threads import thread_pool
from prostateseg.trus.block import Block, centred_axes
from prostateseg.trus.networks import APEX_HALF, BASE_HALF, Location, image_channels
from prostateseg.trus.orientation import Orientation

_STRIDE, _LEAST_SIDE = 8, 32  # voxels; the network's input is padded to what it was trained on
_REACH_OF_CENTRE_MM = 35  # tuned
_GLAND_SHARE_OF_PEAK = 0.3  # tuned: the probability, against the highest, at which the gland ends
# Tuned. Most whole glands have their base half 0.6 to 0.9 radii above their apex half. Where the ends of a real scan,
# whole or shortened, came out exchanged, it was at most 0.43.
_CLEAR_RISE = 0.5
_CLOSE_RUNNER_UP = 0.6


@dataclass(frozen=True)
class Detection:
    """The gland as the localisation network sees it in one orientation."""

    orientation: Orientation
    location: Location
    gland: Block  # each voxel's probability of being gland, upright
    base_above_apex_mm: float  # between the centres of the two halves: negative if they are the wrong way round
    runner_up: float = 0  # the next best orientation's evidence, as a share of this one's

    @property
    def evidence(self) -> float:
        """The gland's size in voxels, each weighted by how sure the network is of it."""
        return float((self.gland.values**2).sum())

    @property
    def confirms_axes(self) -> bool:
        """Whether the image leaves no doubt about the probe's side, the apex and the base."""
        return self.runner_up < _CLOSE_RUNNER_UP and self.base_above_apex_mm > _CLEAR_RISE * self.location.radius_mm

    @property
    def contradicts_axes(self) -> bool:
        """Whether the image clearly has the apex where this orientation has the base."""
        return self.base_above_apex_mm < -_CLEAR_RISE * self.location.radius_mm


def find_gland(
    image: Block, model: Model, given: Orientation | None = None, centre_mm: np.ndarray | None = None
) -> Detection:
    """Detect the gland in the given orientation or the one that shows most of it, near any given centre."""
    network = model.networks["localisation"]
    spacing_mm = network.spacing[0]  # it is the same along every axis, as the volume is turned
    size = np.ceil(image.extent_mm / spacing_mm - 0.5).astype(int)
    coarse = image.at(centred_axes(size, spacing_mm, image.middle_mm))
    if given:
        best, runner_up = _detect(coarse, _by_brightness(coarse, given, [2]), network, centre_mm), 0.0
    else:
        tried = (_by_brightness(coarse, orientation, [0, 2]) for orientation in Orientation.probe_positions())
        with thread_pool() as pool:
            detections = list(pool.map(lambda orientation: _detect(coarse, orientation, network, centre_mm), tried))
        *_, second, best = sorted(detections, key=lambda detection: detection.evidence)
        runner_up = second.evidence / max(best.evidence, 1e-9)
    # Apex and base are told apart by two runs, one from either end.
    reverse = _detect(coarse, best.orientation.flipped(0), network, centre_mm)
    rise_mm = (best.base_above_apex_mm - reverse.base_above_apex_mm) / 2
    if rise_mm < 0 and not given:
        best, rise_mm = reverse, -rise_mm
    return replace(best, base_above_apex_mm=rise_mm, runner_up=runner_up)


def _by_brightness(image: Block, orientation: Orientation, axes: list[int]) -> Orientation:
    """Put the brighter end of these upright axes last, so that every way to store a scan gives one result."""
    upright = orientation.upright(image)
    for axis in axes:
        if upright.centroid_mm()[axis] < upright.middle_mm[axis]:
            orientation = orientation.flipped(axis)
    return orientation


def _detect(coarse: Block, orientation: Orientation, network: Network, centre_mm: np.ndarray | None) -> Detection:
    """Return the likeliest gland in this orientation."""
    upright = orientation.upright(coarse)
    size = np.array(upright.values.shape)
    shape = np.maximum(np.ceil(size / _STRIDE).astype(int) * _STRIDE, _LEAST_SIDE)
    part = tuple(slice(start, start + n) for start, n in zip((shape - size) // 2, size, strict=True))
    logits = class_scores(network.weights, image_channels(network, upright.values, tuple(shape), part))
    probabilities = softmax(np.ascontiguousarray(np.moveaxis(logits[part], -1, 0)), axis=0)
    halves = probabilities[[network.classes.index(name) for name in (APEX_HALF, BASE_HALF)]]
    if centre_mm is not None:
        centre_mm = orientation.upright_point(centre_mm)
        z, y, x = ((axis - at) ** 2 for axis, at in zip(upright.axes_mm, centre_mm, strict=True))
        halves *= z[:, None, None] + y[:, None] + x < _REACH_OF_CENTRE_MM**2
    either = halves.sum(axis=0)
    halves *= largest_piece(either >= _GLAND_SHARE_OF_PEAK * either.max())
    apex, base, gland = map(upright.holding, (*halves, halves.sum(axis=0)))
    location = Location.of(gland.holding(gland.values / max(gland.values.max(), 1e-30)))
    return Detection(orientation, location, gland, base.centroid_mm()[0] - apex.centroid_mm()[0])
