"""What the two ultrasound networks are shown. Training and contouring both go through here.

The "localisation" network sees the whole volume at low resolution. The "segmentation" network sees a window that is
centred on the gland and scaled to it, so its spacing is in gland radii. Their grids come from the model.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from prostateseg.model import Network
from prostateseg.trus.block import Block, centred_axes

APEX_HALF, BASE_HALF = "apex half", "base half"  # the localisation network's classes
EXAMPLE_SPACING_MM = 1.1  # of the volumes that they are trained on
_RADIUS_RANGE_MM = (13, 40)  # of glands from about 10 to 250 mL
# These are tuned, and trained weights depend on them.
_NEIGHBOURHOOD = (1, 11, 11)
_CONTRAST_SCALE, _LEAST_SPREAD = 1.5, 0.02


@dataclass(frozen=True)
class Location:
    """Roughly where the gland is, and how large."""

    centre_mm: np.ndarray
    radius_mm: float  # of a circle as large as its largest cross-section, which a short stack still shows

    @classmethod
    def of(cls, gland: Block) -> Self:
        """Return the location of an upright block whose values are each voxel's share of gland."""
        area_mm2 = gland.values.sum(axis=(1, 2)).max() * gland.spacing_mm[1:].prod()
        return cls(gland.centroid_mm(), float(np.clip(np.sqrt(area_mm2 / np.pi), *_RADIUS_RANGE_MM)))

    def window_mm(self, network: Network) -> list[np.ndarray]:
        """Return the axes of a segmentation network's window on this gland."""
        return centred_axes(network.shape, self.radius_mm * np.array(network.spacing[::-1]), self.centre_mm)


def local_contrast(image: np.ndarray) -> np.ndarray:
    """Compare each voxel with its neighbours in the slice, which takes out gain, attenuation and shadows."""
    detail = image - ndimage.uniform_filter(image, _NEIGHBOURHOOD, mode="nearest")
    spread = ndimage.uniform_filter(np.abs(detail), _NEIGHBOURHOOD, mode="nearest")
    return detail / (_CONTRAST_SCALE * spread + _LEAST_SPREAD)


def image_channels(network: Network, image: np.ndarray, shape: tuple[int, ...], part: tuple[slice, ...]) -> np.ndarray:
    """Return a network input of that shape, for an image from 0 to 1 that fills a part of it."""
    windowed = [image * (1 / width) - level / width for level, width in network.windows]
    channels = np.zeros((*shape, len(windowed) + 1), np.float32)
    channels[part] = np.stack([*windowed, local_contrast(image)], axis=-1)
    return channels


def window_channels(network: Network, image: np.ndarray, part: tuple[slice, ...]) -> np.ndarray:
    """Return a segmentation network's input, whose last channel says where the gland's centre is thought to be."""
    z, y, x = (axis.astype(np.float32) ** 2 for axis in centred_axes(network.shape, network.spacing[::-1]))
    nearness = 1 - np.sqrt(z[:, None, None] + y[:, None] + x)
    return np.concatenate([image_channels(network, image, network.shape, part), nearness[..., None]], axis=-1)
