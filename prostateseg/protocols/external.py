"""The body's outline on a CT, without the couch, boards and wires."""

import numpy as np
import SimpleITK as sitk

from prostateseg.grid import Grid, bounds, largest_piece, solid_sections
from prostateseg.masks import Mask
from prostateseg.protocols.margins import dilated, eroded

_SKIN_HU = -350  # between air and fat, on the side of fat, so that foam and clothes stay out
_METAL_HU, _BLOOM_MM = 2000, 2  # a wire looks this much thicker than it is
_THINNEST_MM = 6  # couch shells, masks and tubes are thinner than this; no part of a pelvis is
_CELL_MM, _FRINGE_CELLS = 4, 3  # the coarse grid on which the body is picked out, and how far skin lies from its core
_LEDGE_MM, _LEDGE_DEPTH_MM = 60, 3  # tuned: a board widens a slice at least this abruptly, and a body does not
_SLAB = 8  # slices that are worked on together, which keeps them in the processor's cache


def body_mask(image: sitk.Image) -> Mask | None:
    """Return the body in a CT, as one piece with no hole in any axial slice, or None if there is none."""
    grid = Grid.of(image)
    order = _upright_order(grid)
    hu, spacing_mm = sitk.GetArrayViewFromImage(image).transpose(order), grid.spacing_mm[::-1][order]
    rows = _rows_above_support(hu, spacing_mm)
    strides = np.maximum(np.round(_CELL_MM / spacing_mm), 1).astype(int)
    near = _near_body(hu[:: strides[0], rows, :: strides[2]][:, :: strides[1]] > _SKIN_HU)
    if not near.any():
        return None

    cells = bounds(near)
    z, y, x = (slice(span.start * stride, span.stop * stride) for span, stride in zip(cells, strides, strict=True))
    hu, near = hu[:, rows][z, y, x], near[cells].repeat(strides[0], axis=0)
    body = np.empty(hu.shape, bool)
    for first in range(0, len(hu), _SLAB):
        slab = np.s_[first : min(first + _SLAB, len(hu))]
        allowed = near[slab].repeat(strides[2], axis=2).repeat(strides[1], axis=1)[:, : hu.shape[1], : hu.shape[2]]
        body[slab] = solid_sections(_tissue(hu[slab], spacing_mm[1:]) & allowed)
    starts = (z.start, rows.start + y.start, x.start)
    back = np.argsort(order).tolist()
    window = tuple(slice(int(starts[axis]), int(starts[axis] + body.shape[axis])) for axis in back)
    return Mask.of(largest_piece(body).transpose(back), window)


def leaves_view(body: Mask, grid: Grid) -> bool:
    """Return whether the body meets the slices' edge, or ends on the circle that the scanner reconstructs."""
    along, *across = _upright_order(grid)
    across.sort()
    starts, sizes = np.array([span.start for span in body.window])[across], np.array(grid.shape)[across]
    shadow = np.argwhere(body.voxels.any(axis=along)) + starts
    farthest = np.linalg.norm(shadow - (sizes - 1) / 2, axis=1).max()
    on_circle = sizes[0] == sizes[1] and abs(farthest - sizes[0] / 2) < 1.5
    return bool(on_circle or (shadow == 0).any() or (shadow == sizes - 1).any())


def _upright_order(grid: Grid) -> list[int]:
    """Return the array's axes that run most nearly head to foot, front to back, and sideways."""
    return [next(axis for axis, letter in enumerate(grid.axes[::-1]) if letter in pair) for pair in ("SI", "AP", "LR")]


def _rows_above_support(hu: np.ndarray, spacing_mm: np.ndarray) -> slice:
    """Return the rows short of the top of a couch or board, however closely the patient lies on it.

    Away from its middle a body grows narrower. Where most slices abruptly grow wider again, the support begins.
    """
    some_slices = hu[:: len(hu) // 16 + 1] > _SKIN_HU
    widths_mm = np.median(some_slices.sum(axis=2), axis=0) * spacing_mm[2]
    middle = int(np.searchsorted(widths_mm.cumsum(), widths_mm.sum() / 2))
    depth = max(round(_LEDGE_DEPTH_MM / spacing_mm[1]), 1)

    def clear_rows(outwards_mm: np.ndarray) -> int:
        ledges = np.flatnonzero(outwards_mm[depth:] - outwards_mm[:-depth] > _LEDGE_MM)
        return int(ledges[0]) + depth if len(ledges) else len(outwards_mm)

    return slice(middle + 1 - clear_rows(widths_mm[middle::-1]), middle + clear_rows(widths_mm[middle:]))  # or prone


def _near_body(solid: np.ndarray) -> np.ndarray:
    """Return the cells around the largest thick piece. Rails and bars that are joined to it thinly fall away."""
    core = largest_piece(eroded(solid_sections(solid), np.ones((3, 3, 3), bool)))
    return dilated(core, np.ones((2 * _FRINGE_CELLS + 1,) * 3, bool))


def _tissue(hu: np.ndarray, pixel_mm: np.ndarray) -> np.ndarray:
    """Return what is solid, thick and not metal. Metal inside the body leaves holes, which are filled with the rest."""
    solid, metal = hu > _SKIN_HU, hu > _METAL_HU
    if metal.any():
        solid &= ~dilated(metal, _disc(_BLOOM_MM, pixel_mm))
    disc = _disc(_THINNEST_MM / 2, pixel_mm)
    return dilated(eroded(solid, disc), disc)


def _disc(radius_mm: float, pixel_mm: np.ndarray) -> np.ndarray:
    y_mm, x_mm = np.ix_(*(np.arange(-(radius_mm // step), radius_mm // step + 1) * step for step in pixel_mm))
    return (np.hypot(y_mm, x_mm) <= radius_mm)[None]
