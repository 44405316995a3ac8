"""What the two CT networks are shown, and what they answer. Training and contouring both go through here.

The "bones" network names the parts of the skeleton in a whole scan. The "organs" network scores the soft organs in a
box of the pelvic frame. Their classes, grids and windows come from the model.
"""

from enum import IntEnum

import numpy as np

from prostateseg.grid import Grid
from prostateseg.model import BACKGROUND, Model, Network
from prostateseg.network import class_scores
from prostateseg.structures import FEMUR_LEFT, FEMUR_RIGHT

_PLACE_UNIT_MM = 80  # it brings coordinates to about the range of the other channels


class BonePart(IntEnum):
    """The parts that a bone network must tell apart. BONE_CLASSES has their names in a model."""

    SOFT_TISSUE = 0
    LEFT_HEAD = 1
    RIGHT_HEAD = 2
    FEMUR = 3  # without its head
    HIP_BONE = 4  # without the pubis
    PUBIS = 5
    SACRUM = 6
    OTHER_BONE = 7


BONE_CLASSES = (BACKGROUND, FEMUR_LEFT.name, FEMUR_RIGHT.name, "femur", "hip", "pubis", "sacrum", "other bone")
FEMALE_ORGANS = "uterus and vagina"  # a class of the organ network that is never drawn: it tells why a gland is absent
UNKNOWN_LABEL = 254  # in an example's labels: the voxel may or may not belong to an organ that was not contoured


def organ_grid(network: Network) -> Grid:
    """Return the box of the pelvic frame in which an organ network works."""
    return Grid(network.shape, np.array(network.origin_mm), np.array(network.spacing), np.eye(3))


def bone_channels(network: Network, hu: np.ndarray) -> np.ndarray:
    """Return a bone network's input, shaped (z, y, x, channel). `hu` is NaN where the scan has no voxels."""
    return _stacked(_windowed(network, hu))


def organ_channels(network: Network, hu: np.ndarray, grid: Grid) -> np.ndarray:
    """Return an organ network's input, which also gives each voxel's place on `grid`, in the pelvic frame."""
    z, y, x = (axis_mm / _PLACE_UNIT_MM for axis_mm in grid.axes_mm())
    return _stacked([*_windowed(network, hu), *np.broadcast_arrays(np.abs(x), y, z)])


def bone_logits(model: Model, hu: np.ndarray) -> np.ndarray:
    """Return the logit of each BonePart, shaped (part, z, y, x), for voxels at the bone network's spacing."""
    network = model.networks["bones"]
    logits = np.moveaxis(class_scores(network.weights, bone_channels(network, hu)), -1, 0)
    return logits[[network.classes.index(name) for name in BONE_CLASSES]]


def organ_logits(network: Network, hu: np.ndarray) -> np.ndarray:
    """Return the logit of each of an organ network's classes, shaped (class, z, y, x), for voxels on its grid."""
    return np.moveaxis(class_scores(network.weights, organ_channels(network, hu, organ_grid(network))), -1, 0)


def _stacked(channels: list[np.ndarray]) -> np.ndarray:
    """Return the channels along a last axis. Each stays one piece of memory, which is much quicker to copy."""
    return np.moveaxis(np.stack(channels), 0, -1)


def _windowed(network: Network, hu: np.ndarray) -> list[np.ndarray]:
    """Return the image in each of the network's windows, and then a channel that is 1 outside the scan."""
    seen = ~np.isnan(hu)
    known, weight = np.where(seen, hu, np.float32(0)), seen.astype(np.float32)
    return [*(np.tanh((known - level) / width) * weight for level, width in network.windows), 1 - weight]
