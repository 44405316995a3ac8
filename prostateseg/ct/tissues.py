"""What the two CT networks are shown, and what they answer. Training and contouring both go through here."""

from enum import IntEnum

import numpy as np

from prostateseg.grid import Grid
from prostateseg.model import Model
from prostateseg.network import class_scores

BONE_SPACING_MM = 3.0
# The organs' box in the pelvic frame: from the anal verge to the dome of a full bladder.
ORGAN_GRID = Grid((80, 144, 112), np.array([-83.25, -106.0, -105.0]), np.array([1.5, 1.5, 3.0]), np.eye(3))


class Part(IntEnum):
    """The bone network's classes. The organ network's are the label values 0 to 3."""

    SOFT_TISSUE = 0
    LEFT_HEAD = 1
    RIGHT_HEAD = 2
    FEMUR = 3  # without its head
    HIP_BONE = 4  # without the pubis
    PUBIS = 5
    SACRUM = 6
    OTHER_BONE = 7


def bone_channels(hu: np.ndarray) -> np.ndarray:
    """Soft-tissue and bone windows, and where the scan has voxels: `hu` is NaN elsewhere."""
    return np.stack(_windows(hu, ((0, 150), (350, 450), (-300, 700))), axis=-1)


def organ_channels(hu: np.ndarray, grid: Grid) -> np.ndarray:
    """Windows from narrow, for urine against gland, to wide, and each voxel's place in the pelvic frame."""
    z, y, x = (axis_mm / 80 for axis_mm in grid.axes_mm())
    place = np.broadcast_arrays(np.abs(x), y, z)
    return np.stack([*_windows(hu, ((25, 35), (-20, 130), (0, 800))), *place], axis=-1)


def scores(model: Model, network: str, channels: np.ndarray) -> np.ndarray:
    """The logits of the "bones" or "organs" network, classes first."""
    return np.moveaxis(class_scores(model.network(network), channels), -1, 0)


def _windows(hu: np.ndarray, levels_and_widths: tuple[tuple[int, int], ...]) -> list[np.ndarray]:
    seen = ~np.isnan(hu)
    known, weight = np.where(seen, hu, np.float32(0)), seen.astype(np.float32)
    return [*(np.tanh((known - level) / width) * weight for level, width in levels_and_widths), 1 - weight]


def winners(values: np.ndarray) -> np.ndarray:
    """`argmax` over the classes, which numpy is slow at along the first axis."""
    best, classes = values.max(axis=0), np.zeros(values.shape[1:], np.uint8)
    for number in range(len(values) - 1, -1, -1):
        np.putmask(classes, values[number] == best, number)
    return classes
