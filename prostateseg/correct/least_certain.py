"""Where on a border to look first: where the model hesitated, and where the image shows no edge."""

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.spatial.distance import cdist

from prostateseg.correct import border
from prostateseg.grid import Grid, bounds
from prostateseg.result import Point

SEEN_MM = 15.0  # how far around a point the reviewer has looked
AREA_MM = 5.0  # a doubtful area counts for more than a doubtful voxel
ROOM_MM = 8.0  # how much of the image around the organ is read
_SIDE_MM = 1.5  # an edge is the difference between the grey levels this far inside and outside
_NORMAL_BLUR_MM, _GREY_BLUR_MM = 2, 0.8  # tuned
_MOST_POINTS = 2000


def least_certain_point(
    image: np.ndarray,
    mask: np.ndarray,
    grid: Grid,
    uncertainty: sitk.Image | None,
    seen_mm: ArrayLike = (),
) -> Point | None:
    """Return the next place on the mask's border, away from the points already seen, if there is one.

    Both arrays are on the grid. `uncertainty` is a Result's.
    """
    if uncertainty is None or not mask.any():
        return None
    window = grid.window(grid.crop(bounds(mask)).corners_mm(), ROOM_MM)
    grey = border.thinned(image[window], grid.crop(window))[0]
    mask, grid = border.thinned(mask[window], grid.crop(window))
    points_mm = border.faces_mm(mask, grid, closed=False)
    points_mm = np.random.default_rng(0).permutation(points_mm)[:_MOST_POINTS]
    unseen = cdist(points_mm, np.reshape(seen_mm, (-1, 3))).min(axis=1, initial=np.inf) > SEEN_MM
    if not unseen.any():
        return None
    around = np.exp(cdist(points_mm, points_mm, "sqeuclidean").astype(np.float32) / (-2 * AREA_MM**2))
    around /= around.sum(axis=1, keepdims=True)

    edges = np.abs(around @ _steps(grey, mask, grid, points_mm))
    hesitation = around @ _at(sitk.GetArrayViewFromImage(uncertainty), Grid.of(uncertainty).indices_zyx(points_mm))
    doubts = _standard(hesitation) - _standard(np.log(edges + 0.1 * edges.mean() + 1))
    return tuple(points_mm[unseen][doubts[unseen].argmax()].tolist())


def _steps(image: np.ndarray, mask: np.ndarray, grid: Grid, points_mm: np.ndarray) -> np.ndarray:
    """Return how much brighter the image is just inside the border than just outside."""
    spacing_mm, indices = grid.spacing_mm[::-1], grid.indices_zyx(points_mm)
    slopes = np.gradient(ndimage.gaussian_filter(mask.astype(np.float32), _NORMAL_BLUR_MM / spacing_mm), *spacing_mm)
    normals = np.transpose([_at(slope, indices) for slope in slopes])
    across = _SIDE_MM * normals / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-9) / spacing_mm
    grey = ndimage.gaussian_filter(image.astype(np.float32), _GREY_BLUR_MM / spacing_mm)
    sides = np.array([_at(grey, indices + across), _at(grey, indices - across)])
    inside, outside = np.searchsorted(np.sort(sides, axis=None), sides)  # ranks, so that bone or gas does not dominate
    return inside - outside


def _at(values: np.ndarray, indices_zyx: np.ndarray) -> np.ndarray:
    return ndimage.map_coordinates(values, indices_zyx.T, order=1, mode="nearest")


def _standard(values: np.ndarray) -> np.ndarray:
    """Return the values in standard deviations from the mean, so that two signs of doubt weigh the same."""
    return (values - values.mean()) / (values.std() + 1e-3)
