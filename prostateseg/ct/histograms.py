"""Section V: the intensities inside a shape, as cumulative histograms that change smoothly as the shape moves."""

import numpy as np
from scipy import ndimage

from prostateseg.ct.landmarks import interior
from prostateseg.ct.tissues import ORGAN_GRID

_LOW_HU, _BIN_HU, _BINS = -140, 20, 16  # gas and bone fall in the end bins
_SOFT_TISSUE_HU = 35
# The paper's "entire domain" is the body. A fixed box in the frame keeps α apart from the scan's length.
_DOMAIN = ORGAN_GRID.window([(-66, -54, -84), (66, 102, 66)])
DOMAIN_MM3 = float(np.prod(ORGAN_GRID.crop(_DOMAIN).shape)) * ORGAN_GRID.voxel_ml * 1000


class Intensities:
    def __init__(self, hu: np.ndarray) -> None:
        """`hu` is on ORGAN_GRID. Where the scan has no voxels, it argues neither for nor against an organ."""
        bins = (np.where(np.isnan(hu), np.float32(_SOFT_TISSUE_HU), hu) - _LOW_HU) / _BIN_HU
        self._bins = ndimage.gaussian_filter(np.clip(bins, 0, _BINS - 1.001), (0, 1, 1), truncate=2)
        domain = self._bins[_DOMAIN][:, ::2, ::2].ravel()
        self.entire = _cumulative(domain, np.ones_like(domain))

    def inside(self, landmarks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each shape's cumulative histogram, and α: its share of the domain."""
        points_mm, volumes_mm3 = interior(landmarks)
        indices = np.moveaxis((points_mm - ORGAN_GRID.origin_mm) / ORGAN_GRID.spacing_mm, -1, 0)[::-1]
        bins = ndimage.map_coordinates(self._bins, indices, output=float, order=1, mode="nearest")
        return _cumulative(bins, volumes_mm3), volumes_mm3.sum(axis=-1) / DOMAIN_MM3

    def outside(self, histograms: np.ndarray, alphas: np.ndarray) -> np.ndarray:
        """Equation 6, solved for h_out. Organs run along the last axis of `alphas`."""
        return (self.entire - (alphas[..., None] * histograms).sum(axis=-2)) / (1 - alphas.sum(axis=-1, keepdims=True))


def _cumulative(bins: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each sample is shared between the two nearest bins."""
    count = bins.size // bins.shape[-1]
    lower = bins.astype(int)
    upper_share = (weights * (bins - lower)).ravel()
    slots = (lower.reshape(count, -1) + _BINS * np.arange(count)[:, None]).ravel()
    totals = np.bincount(slots, weights.ravel(), count * _BINS).reshape(count, _BINS).cumsum(axis=1)
    below = totals - np.bincount(slots, upper_share, count * _BINS).reshape(count, _BINS)
    return (below / totals[:, -1:]).reshape(*bins.shape[:-1], _BINS)
