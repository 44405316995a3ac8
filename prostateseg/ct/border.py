"""A term that the paper lacks: what the image holds just inside and just outside each part of an organ's border.

The paper's histograms are content with any shape that lies inside the organ. This term draws it out to the edge.
"""

import numpy as np
from scipy import ndimage

from prostateseg.ct.histograms import BINS, Intensities
from prostateseg.ct.landmarks import RAYS, SLICES, slice_centres
from prostateseg.ct.shape_model import ORGANS, column
from prostateseg.model import Model

_DEPTHS_MM = np.array([-7, -2.5, 2.5, 7])  # outwards; with the patches, they are part of the model format
_BANDS, _SECTORS = 5, 10
_PATCHES = (_BANDS, SLICES // 2 // _BANDS, _SECTORS, RAYS // _SECTORS, len(_DEPTHS_MM))
# These are tuned.
_SMOOTHING = (0, 0.5, 0.5, 0, 0.6)  # over organs, bands, sectors, depths and bins
_LEAST_SHARE = 0.01


def border_histograms(intensities: Intensities, landmarks: np.ndarray, organ: int) -> np.ndarray:
    """Return the histogram at each depth of each patch of one of the ORGANS, shaped (band, sector, depth, bin)."""
    bins = _bins_across(intensities, landmarks, organ)
    return np.maximum(1 - np.abs(bins[..., None] - np.arange(BINS)), 0).mean(axis=(1, 3))


class BorderCost:
    """How unlike the model's cases the values across a shape's border are."""

    def __init__(self, model: Model, intensities: Intensities) -> None:
        self._intensities = intensities
        columns = (column(model, f"{organ.name}/border") for organ in ORGANS)
        shares = np.array([np.tensordot(weights, histograms, 1) for histograms, weights in columns])
        edges = ["nearest", "nearest", "wrap", "nearest", "nearest"]
        shares = ndimage.gaussian_filter(shares, _SMOOTHING, mode=edges) + _LEAST_SHARE
        # Against the patch's mean over all depths, so that a value which is common on both sides says nothing.
        self._costs = -np.log(shares / shares.mean(axis=-2, keepdims=True)).reshape(len(ORGANS), -1)
        self._first_bins = BINS * np.arange(self._costs.shape[1] // BINS).reshape(_BANDS, 1, _SECTORS, 1, -1)

    def cost(self, landmarks: np.ndarray) -> np.ndarray:
        """Return the mean negative log likelihood ratio for each of several shapes, (shape, organ, slice, ray, xyz)."""
        total = np.zeros(len(landmarks))
        for organ, costs in enumerate(self._costs):
            at = self._first_bins + _bins_across(self._intensities, landmarks[:, organ], organ)
            lower = at.astype(int)
            values = costs[lower] + (at - lower) * (costs[lower + 1] - costs[lower])
            total += values.reshape(len(total), -1).mean(axis=1)
        return total


def _bins_across(intensities: Intensities, landmarks: np.ndarray, organ: int) -> np.ndarray:
    """Sample lines through the border, which run out from the gland's centre or from the rectum's axis."""
    points_mm = (landmarks[..., ::2, :, :] + landmarks[..., 1::2, :, :]) / 2
    spokes_mm = points_mm - (slice_centres(points_mm) if organ else points_mm.mean(axis=(-3, -2), keepdims=True))
    outwards = spokes_mm / (np.linalg.norm(spokes_mm, axis=-1, keepdims=True) + 1e-3)
    bins = intensities.bins_at(points_mm + np.multiply.outer(_DEPTHS_MM, outwards))
    return np.moveaxis(bins, 0, -1).reshape(*landmarks.shape[:-3], *_PATCHES)
