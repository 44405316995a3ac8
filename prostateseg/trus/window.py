"""What the two networks see: a whole volume at a glance, and a window that is fitted to the gland."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from prostateseg.trus.block import Block, centred_axes

GLANCE_MM = 2.4
WINDOW_SHAPE = (48, 48, 64)
VOXELS_PER_RADIUS = 16  # so the window's voxels are 1 mm for a 15 mL gland and 2 mm for one of 150 mL
_NEIGHBOURHOOD = (1, 11, 11)


@dataclass(frozen=True)
class Place:
    """Roughly where the gland is."""

    centre_mm: np.ndarray
    radius_mm: float  # of a circle as large as its largest cross-section, which a short stack still shows

    @classmethod
    def of(cls, gland: Block) -> Self:
        """From each voxel's share of gland."""
        area_mm2 = gland.values.sum(axis=(1, 2)).max() * gland.spacing_mm[1:].prod()
        return cls(gland.centroid_mm(), float(np.clip(np.sqrt(area_mm2 / np.pi), 13, 40)))

    def axes_mm(self) -> list[np.ndarray]:
        return centred_axes(WINDOW_SHAPE, self.radius_mm / VOXELS_PER_RADIUS, self.centre_mm)


def local_contrast(image: np.ndarray) -> np.ndarray:
    """Each voxel against its neighbours in the slice, which takes out gain, attenuation and shadows."""
    detail = image - ndimage.uniform_filter(image, _NEIGHBOURHOOD, mode="nearest")
    spread = ndimage.uniform_filter(np.abs(detail), _NEIGHBOURHOOD, mode="nearest")
    return detail / (1.5 * spread + 0.02)


def image_channels(image: np.ndarray, shape: tuple[int, ...], part: tuple[slice, ...]) -> np.ndarray:
    """Network input of that shape for an image, 0 to 1, that fills a part of it. The last channel is left empty."""
    channels = np.zeros((*shape, 3), np.float32)
    channels[part][..., 0] = 2.5 * image + 0.2
    channels[part][..., 1] = local_contrast(image)
    return channels


def window_channels(image: np.ndarray, part: tuple[slice, ...]) -> np.ndarray:
    """The outliner's input. Its last channel tells it where the gland's centre is thought to be."""
    channels = image_channels(image, WINDOW_SHAPE, part)
    z, y, x = (axis.astype(np.float32) ** 2 for axis in centred_axes(WINDOW_SHAPE, 1 / VOXELS_PER_RADIUS))
    channels[..., 2] = 1 - np.sqrt(z[:, None, None] + y[:, None] + x)
    return channels
