"""An organ's border, as voxel faces on the scan's grid and as a distance map on a small working grid."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from prostateseg.grid import Grid, Window, bounds

WORKING_MM = 1.5
SLIDE_REACH = 2.5  # a warp folds the border over unless its radius is about this many times its shift
FINEST_MM = 0.7  # finer scans are read at every nth voxel, so that a click's cost does not grow with resolution
_BLUR_MM, _LEAST_BLUR_VOXELS = 0.6 * WORKING_MM, 0.45  # tuned: enough to hide the steps between voxels


def faces_mm(mask: np.ndarray, grid: Grid, closed: bool = True) -> np.ndarray:
    """Return the centres of the faces between the mask and the rest. `closed` counts the array's own edge."""
    padded = np.pad(mask, 1, mode="constant" if closed else "edge")
    faces = [np.argwhere(np.diff(padded, axis=axis)) - 1 + step / 2 for axis, step in enumerate(np.eye(3))]
    return grid.points_mm(np.concatenate(faces))


def rim(mask: np.ndarray) -> np.ndarray:
    """Return the voxels on either side of the mask's faces."""
    return ndimage.binary_dilation(mask) & ~ndimage.binary_erosion(mask, border_value=1)


def thinned(array: np.ndarray, grid: Grid) -> tuple[np.ndarray, Grid]:
    """Return a view of every nth voxel, no finer than it needs to be, and its grid."""
    steps = np.maximum(1, np.round(FINEST_MM / grid.spacing_mm)).astype(int)
    view = array[:: steps[2], :: steps[1], :: steps[0]]
    return view, Grid(view.shape, grid.origin_mm, grid.spacing_mm * steps, grid.direction)


def wendland(distance: np.ndarray) -> np.ndarray:
    """Return a positive definite bell that is exactly 0 from 1 onwards (Wendland 1995, doi:10.1007/BF02123482)."""
    rest = np.square(np.maximum(1 - distance, 0))
    return rest * rest * (4 * distance + 1)


def slide(values: np.ndarray, grid: Grid, from_mm: np.ndarray, to_mm: np.ndarray, radius_mm: float) -> np.ndarray:
    """Warp an array so that what lay at one point lies at the other, and nothing moves beyond the radius."""
    indices = np.indices(grid.shape, np.float32)
    weight = wendland(np.linalg.norm(grid.points_mm(np.moveaxis(indices, 0, -1)) - to_mm, axis=-1) / radius_mm)
    shift = grid.indices_zyx(from_mm) - grid.indices_zyx(to_mm)
    return ndimage.map_coordinates(
        values, indices + np.multiply.outer(shift, weight), np.float32, order=1, mode="nearest"
    )


@dataclass(frozen=True)
class Patch:
    """A working grid with the scan's axes and a voxel centred on the click, so that axis order makes no difference."""

    grid: Grid
    scan_grid: Grid

    @classmethod
    def around(cls, click_mm: np.ndarray, window: Window, scan_grid: Grid) -> Self:
        """Return the patch that covers a window of the scan."""
        click, scale = scan_grid.indices_zyx(click_mm), scan_grid.spacing_mm[::-1] / WORKING_MM
        low = np.floor((np.array([s.start - 0.5 for s in window]) - click) * scale)
        high = np.ceil((np.array([s.stop - 0.5 for s in window]) - click) * scale)
        shape, origin_mm = (high - low + 1).astype(int), scan_grid.points_mm(click + low / scale)
        return cls(Grid(tuple(shape.tolist()), origin_mm, np.full(3, WORKING_MM), scan_grid.direction), scan_grid)

    def take(self, array: np.ndarray, label: int | None = None) -> np.ndarray:
        """Return a scan-sized array on the patch, lightly blurred; or the share of each voxel that has a label."""
        window = self.scan_grid.window(self.grid.corners_mm(), 2 * WORKING_MM)
        values, grid = thinned(array[window], self.scan_grid.crop(window))
        weights = []
        for positions, size, spacing_mm in zip(_axes(self.grid, grid), grid.shape, grid.spacing_mm[::-1], strict=True):
            sigma = max(_LEAST_BLUR_VOXELS, _BLUR_MM / spacing_mm)
            offsets = (np.clip(positions, 0, size - 1)[:, None] - np.arange(size)) / sigma
            bell = np.exp(-0.5 * offsets**2) * (np.abs(offsets) < 4)
            weights.append(bell / bell.sum(axis=1, keepdims=True))
        return _weigh(values if label is None else values == label, weights)

    def put(self, labels: np.ndarray, label: int, before_mm: np.ndarray, after_mm: np.ndarray) -> None:
        """Give and take voxels where the border has moved. Elsewhere they keep details that the patch cannot hold."""
        moved_mm = np.abs(after_mm - before_mm)
        noticeable_mm = 0.1
        near = (before_mm * after_mm < WORKING_MM**2) & (moved_mm > noticeable_mm)
        if not near.any():
            return
        window = self.scan_grid.window(self.grid.crop(bounds(near)).corners_mm(), WORKING_MM)
        weights = [
            np.maximum(0, 1 - np.abs(np.clip(positions, 0, size - 1)[:, None] - np.arange(size)))
            for positions, size in zip(_axes(self.scan_grid.crop(window), self.grid), self.grid.shape, strict=True)
        ]
        target, slab = labels[window], 4  # in slabs, which stay in the processor's cache
        for start in range(0, len(target), slab):
            part, slab_weights = target[start : start + slab], [weights[0][start : start + slab], *weights[1:]]
            after, change = _weigh(after_mm, slab_weights), _weigh(after_mm - before_mm, slab_weights)
            part[(after < 0) & (change < -noticeable_mm)] = label
            part[(after > 0) & (change > noticeable_mm) & (part == label)] = 0

    def at(self, values: np.ndarray, points_mm: np.ndarray) -> np.ndarray:
        return ndimage.map_coordinates(values, self.grid.indices_zyx(points_mm).T, order=1, mode="nearest")

    def offsets_mm(self, points_mm: np.ndarray) -> np.ndarray:
        """Return points as millimetres along the patch's (z, y, x) axes."""
        return (self.grid.indices_zyx(points_mm) * WORKING_MM).astype(np.float32)


def distance_map_mm(share: np.ndarray) -> np.ndarray:
    """Return the distance to where a patch's share is a half, to a fraction of a voxel, and negative inside."""
    inside = share > 0.5
    slope = np.array(np.gradient(share))
    near = rim(inside)
    steepness = np.maximum(np.linalg.norm(slope[:, near], axis=0), 0.05)
    depth = np.zeros_like(share)
    depth[near] = np.clip((0.5 - share[near]) / steepness, -1, 1)
    feet = np.indices(share.shape, np.float32)
    voxels = feet.copy()
    feet[:, near] += slope[:, near] / steepness * depth[near]
    nearest = ndimage.distance_transform_edt(~near, return_distances=False, return_indices=True)
    distance = np.linalg.norm(voxels - feet[:, *nearest], axis=0)
    return np.where(inside, -distance, distance) * np.float32(WORKING_MM)


def _axes(grid: Grid, source: Grid) -> list[np.ndarray]:
    """Return the grid's voxel centres as indices of a source with the same axes, for each of z, y and x."""
    starts, steps = source.indices_zyx(grid.origin_mm), (grid.spacing_mm / source.spacing_mm)[::-1]
    return [start + step * np.arange(size) for start, step, size in zip(starts, steps, grid.shape, strict=True)]


def _weigh(values: np.ndarray, weights: list[np.ndarray]) -> np.ndarray:
    """Resample with one (new, old) matrix per axis, which is many times quicker than voxel by voxel."""
    z, y, x = (matrix.astype(np.float32) for matrix in weights)
    return y @ np.tensordot(z, values.astype(np.float32, copy=False), 1) @ x.T
