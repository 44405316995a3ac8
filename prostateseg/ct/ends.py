"""Ends as clinicians draw them: a slice is contoured with the organ's whole section, or not at all."""

import numpy as np
from scipy import ndimage

from prostateseg.ct.frame import PelvicFrame
from prostateseg.grid import Grid, bounds, centroid_zyx, largest_piece

# These are tuned.
_POSSIBLE, _LIKELY = 0.3, 0.5  # probabilities
_PEAK_SMOOTHING_MM = 2.2
_SPECK_MM2, _PINHOLE_MM2 = 25, 60


def at_full_section(probability: np.ndarray, grid: Grid) -> np.ndarray:
    """Return each voxel's probability given that its slice is contoured, in the slices that probably are.

    A network that is unsure where an organ ends lowers whole slices, and a threshold then draws a dome or a point.
    """
    if not (probability > _POSSIBLE).any():
        return probability
    window, probability = bounds(probability > _POSSIBLE, margin=3), probability.copy()
    own = probability[window]
    near = ndimage.binary_dilation(largest_piece(own > _POSSIBLE), iterations=2)
    smooth = ndimage.gaussian_filter(own, (0, *(_PEAK_SMOOTHING_MM / grid.spacing_mm[1::-1])))
    peaks = (smooth * near).max(axis=(1, 2), keepdims=True)
    own /= np.where(peaks > _LIKELY, peaks, 1)
    return np.minimum(probability, 1)


def below_mm(level_mm: float, inside: np.ndarray, grid: Grid, frame: PelvicFrame) -> np.ndarray:
    """Return how far each voxel lies below the scan's own slice that cuts a structure at a level of the frame.

    The frame is tilted with the hips, so a cut along it would leave half a section in the last slice.
    """
    z, y, x = grid.axes_mm()
    middle_mm, (x_slope, y_slope, z_slope) = grid.points_mm(centroid_zyx(inside)), frame.axes[2].tolist()
    return z_slope * (level_mm - z) + y_slope * (float(middle_mm[1]) - y) + x_slope * (float(middle_mm[0]) - x)


def without_specks(mask: np.ndarray, grid: Grid, least_end_share: float) -> np.ndarray:
    """Drop each axial slice's specks and pinholes, and an end slice with less than a share of its neighbour's area."""
    axis = 2 - int(np.abs(grid.direction[2]).argmax())
    slices = np.moveaxis(mask, axis, 0)
    in_slice = np.zeros((3, 3, 3), bool)
    in_slice[1] = ndimage.generate_binary_structure(2, 1)
    pieces, _ = ndimage.label(slices, in_slice)
    pixel_mm2 = 1000 * grid.voxel_ml / grid.spacing_mm[2 - axis]
    slices = slices & (np.bincount(pieces.ravel()) * pixel_mm2 >= _SPECK_MM2)[pieces]
    gaps, _ = ndimage.label(~slices, in_slice)
    slices |= (np.bincount(gaps.ravel()) * pixel_mm2 < _PINHOLE_MM2)[gaps]
    areas = slices.sum(axis=(1, 2))
    if len(levels := np.flatnonzero(areas)) > 2:
        for end, neighbour in (levels[:2], levels[:-3:-1]):
            slices[end] &= areas[end] >= least_end_share * areas[neighbour]
    return np.moveaxis(slices, 0, axis)
