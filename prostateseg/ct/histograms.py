"""Section V: the intensities inside a shape, as cumulative histograms that change smoothly as the shape moves."""

import numpy as np
from scipy import ndimage

from prostateseg.ct.landmarks import interior
from prostateseg.grid import Grid

_LOW_HU, _BIN_HU, BINS = -140, 20, 16  # tuned; gas and bone fall in the end bins
_SOFT_TISSUE_HU = 35
# The paper's "entire domain" is the body. A fixed box in the frame keeps α apart from the scan's length.
_DOMAIN_BOX_MM = (-66, -54, -84), (66, 102, 66)


class Intensities:
    """The Hounsfield values on a grid along the frame's axes, ready to give any shape's histogram."""

    def __init__(self, hu: np.ndarray, grid: Grid) -> None:
        # Where the scan has no voxels, it argues neither for nor against an organ.
        bins = (np.where(np.isnan(hu), np.float32(_SOFT_TISSUE_HU), hu) - _LOW_HU) / _BIN_HU
        self._bins = ndimage.gaussian_filter(np.clip(bins, 0, BINS - 1.001), (0, 1, 1), truncate=2)
        self._grid, window = grid, grid.window(_DOMAIN_BOX_MM)
        self.domain_mm3 = float(np.prod(grid.crop(window).shape)) * grid.voxel_ml * 1000
        domain = self._bins[window][:, ::2, ::2].ravel()
        self.entire = _cumulative(domain, np.ones_like(domain))

    def inside(self, landmarks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each shape's cumulative histogram, and α: its share of the domain."""
        points_mm, volumes_mm3 = interior(landmarks)
        return _cumulative(self.bins_at(points_mm), volumes_mm3), volumes_mm3.sum(axis=-1) / self.domain_mm3

    def bins_at(self, points_mm: np.ndarray) -> np.ndarray:
        """Return the bin, with its fraction, of the value at each point of the frame."""
        origin_mm, spacing_mm = self._grid.origin_mm, self._grid.spacing_mm
        indices = [(points_mm[..., axis] - origin_mm[axis]) / spacing_mm[axis] for axis in (2, 1, 0)]
        return ndimage.map_coordinates(self._bins, indices, output=float, order=1, mode="nearest")

    def outside(self, histograms: np.ndarray, alphas: np.ndarray) -> np.ndarray:
        """Solve equation 6 for h_out. Organs run along the last axis of `alphas`."""
        return (self.entire - (alphas[..., None] * histograms).sum(axis=-2)) / (1 - alphas.sum(axis=-1, keepdims=True))


def _cumulative(bins: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return cumulative histograms along the last axis, sharing each sample between its two nearest bins."""
    count = bins.size // bins.shape[-1]
    lower = bins.astype(int)
    upper_share = (weights * (bins - lower)).ravel()
    slots = (lower.reshape(count, -1) + BINS * np.arange(count)[:, None]).ravel()
    totals = np.bincount(slots, weights.ravel(), count * BINS).reshape(count, BINS).cumsum(axis=1)
    below = totals - np.bincount(slots, upper_share, count * BINS).reshape(count, BINS)
    return (below / totals[:, -1:]).reshape(*bins.shape[:-1], BINS)
