"""A site's bias: where its contours lie further out or further in than the automatic ones.

A case's bias is the difference between two signed distance maps, sampled across the automatic contour's bounding
box. So a wider prostate, a shorter rectum and a femur without its trochanters are all learned in one way.
"""

import numpy as np
import SimpleITK as sitk
from scipy.special import stdtrit

from prostateseg.ct.frame import PelvicFrame
from prostateseg.ct.settings import settings_of
from prostateseg.ct.surfaces import SMOOTHING_MM, Surface
from prostateseg.grid import Grid, bounds, signed_distance_mm
from prostateseg.model import Model
from prostateseg.structures import BY_NAME

_NODES = 16  # along each axis; with the margin, it is part of the model format
_MARGIN = 0.25  # of the box, on each side
_SPACING_MM = 2.0
# Before any case is seen, contours are taken to scatter about the site's bias by this much (tuned).
_SCATTER_MM, _SCATTER_WORTH_CASES = 2.5, 2
_CERTAINTY = 0.975  # that a difference is no chance, for it to be followed


def bias_key(name: str) -> str:
    """Return the key under which a record stores a structure's bias."""
    return f"{name}/habit"


def measure_bias_mm(automatic: Surface, reference: sitk.Image, frame: PelvicFrame) -> np.ndarray:
    """Return how much further in the site's mask lies than the automatic surface, at each node. They must overlap."""
    nodes = _nodes(automatic)
    grid = _working_grid(nodes)
    mask = frame.place(grid).sample(reference) > 0.5
    difference_mm = signed_distance_mm(mask, grid) - signed_distance_mm(automatic.mask_on(grid), grid)
    return nodes.sample(grid.image(difference_mm), extend=True).astype(np.float16)


def correct_bias(name: str, surface: Surface, model: Model) -> Surface | None:
    """Move a surface by the median bias, as far as the site's cases agree on it. Return None if nothing is left."""
    key = bias_key(name)
    biases = np.array([record[key] for record in model.site if key in record], np.float32)
    if not len(biases):
        return surface
    usual = np.median(biases, axis=0)  # a mean would thin a rectum wherever a few cases end it early
    squares = ((biases - usual) ** 2).sum(axis=0) + _SCATTER_WORTH_CASES * _SCATTER_MM**2
    freedom = len(biases) - 1 + _SCATTER_WORTH_CASES
    error_squared = squares / freedom / len(biases)
    standard_errors = settings_of(model).bias_standard_errors or float(stdtrit(freedom, _CERTAINTY))
    agreed_mm = usual * np.maximum(1 - standard_errors**2 * error_squared / np.maximum(usual**2, 1e-6), 0)
    if not agreed_mm.any():
        return surface

    nodes, corners_mm = _nodes(surface), _corners_mm(surface)
    grid = _working_grid(nodes)
    grid = grid.crop(grid.window(corners_mm, margin_mm=2 * _SPACING_MM - min(agreed_mm.min(), 0)))
    own = grid.sample(surface.grid.image(surface.field), extend=True)
    distance_mm = signed_distance_mm(surface.mask_on(grid), grid)
    # The surface's own field places the border between voxels, which a distance map of its mask cannot.
    distance_mm = np.where(np.abs(distance_mm) <= _SPACING_MM / 2, np.clip(own / 2, -2, 2), distance_mm)
    return Surface.around(
        grid, distance_mm + grid.sample(nodes.image(agreed_mm), extend=True), SMOOTHING_MM, BY_NAME[name].paired
    )


def _corners_mm(surface: Surface) -> np.ndarray:
    return surface.grid.crop(bounds(surface.field < 0)).corners_mm()


def _nodes(surface: Surface) -> Grid:
    """Return the grid, stretched over a surface's bounding box, on which a bias is stored."""
    corners_mm = _corners_mm(surface)
    margin_mm = _MARGIN * np.ptp(corners_mm, axis=0) + _SPACING_MM
    low_mm, high_mm = corners_mm.min(axis=0) - margin_mm, corners_mm.max(axis=0) + margin_mm
    return Grid.box(low_mm, high_mm, (high_mm - low_mm) / (_NODES - 1))


def _working_grid(nodes: Grid) -> Grid:
    return Grid.box(nodes.origin_mm, nodes.corners_mm()[-1], _SPACING_MM)
