"""Where a Slicer volume's voxels lie in the world, under whatever transforms it has."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import SimpleITK as sitk

from prostateseg.grid import Grid, bounding_window
from prostateseg.io.dicom.regrid import regular_image, slice_frame
from prostateseg.masks import Mask
from prostateseg.scan import POSITION_TOLERANCE_MM


@dataclass(frozen=True)
class Stack:
    """Parallel slices, each in a place of its own, in LPS.

    That is exact under linear transforms, and under the grid transform of an uneven or tilted DICOM series. Under
    any other warp it is the nearest fit.
    """

    shape: tuple[int, ...]  # (z, y, x)
    positions_mm: np.ndarray  # (slices, 3): each slice's first pixel
    steps_mm: np.ndarray  # (2, 3): from a pixel to the next along x, and along y
    warped: bool = False  # whether this is only the nearest fit

    @classmethod
    def fit(cls, shape: tuple[int, ...], pixels_xy: np.ndarray, points_mm: np.ndarray) -> Self:
        """Return the stack that puts the same (n, 2) pixels of every slice at these (slices, n, 3) points."""
        centres_mm, middle = points_mm.mean(axis=1), pixels_xy.mean(axis=0)
        steps_mm = np.linalg.lstsq(pixels_xy - middle, (points_mm - centres_mm[:, None]).mean(axis=0))[0]
        positions_mm = centres_mm - middle @ steps_mm
        misfit_mm = np.abs(positions_mm[:, None] + pixels_xy @ steps_mm - points_mm).max()
        return cls(shape, positions_mm, steps_mm, bool(misfit_mm > POSITION_TOLERANCE_MM))

    @property
    def grid(self) -> Grid:
        """The even grid through the first slice and the last."""
        step_mm = (self.positions_mm[-1] - self.positions_mm[0]) / (self.shape[0] - 1)
        axes_mm = np.column_stack([*self.steps_mm, step_mm])
        spacing_mm = np.linalg.norm(axes_mm, axis=0)
        return Grid(self.shape, self.positions_mm[0], spacing_mm, axes_mm / spacing_mm)

    @property
    def is_regular(self) -> bool:
        """Whether the slices are evenly spaced, and straight above each other."""
        normal = slice_frame(self.steps_mm)[:, 2]
        levels_mm = np.linspace(0, (self.positions_mm[-1] - self.positions_mm[0]) @ normal, self.shape[0])
        straight_mm = self.positions_mm[0] + np.outer(levels_mm, normal)
        return np.allclose(self.positions_mm, straight_mm, rtol=0, atol=POSITION_TOLERANCE_MM)

    def corners_mm(self) -> np.ndarray:
        """Return the four corners of each slice, as (slices, 4, 3)."""
        right, bottom = self.shape[2] - 1, self.shape[1] - 1
        return self.positions_mm[:, None] + np.array([[0, 0], [right, 0], [0, bottom], [right, bottom]]) @ self.steps_mm

    def lies_at(self, other: "Stack", tolerance_mm: float) -> bool:
        """Tell whether two stacks have the same voxels in the same places."""
        return self.shape == other.shape and np.abs(self.corners_mm() - other.corners_mm()).max() <= tolerance_mm

    def voxel_ml(self) -> np.ndarray:
        """Return the volume of one voxel in each slice, which reaches halfway to its neighbours."""
        return np.abs(np.gradient(self.positions_mm, axis=0) @ np.cross(*self.steps_mm)) / 1000

    @property
    def is_regridded(self) -> bool:
        """Whether the slices are uneven or tilted in a way that the command line's reader would even out."""
        axes = self.grid.direction.T[:2]
        return not (self.is_regular or self.warped or abs(axes[0] @ axes[1]) > 1e-3)  # slanted rows stay slanted

    @property
    def regular_grid(self) -> Grid:
        """The grid that `image` puts the voxels on."""
        if not self.is_regridded:
            return self.grid
        one_pixel = Grid.of(self.image(np.zeros((self.shape[0], 1, 1), np.uint8)))
        shape = np.add(one_pixel.shape, (0, self.shape[1] - 1, self.shape[2] - 1))
        return replace(one_pixel, shape=tuple(shape.tolist()))

    def image(self, voxels: np.ndarray) -> sitk.Image:
        """Return the voxels on a regular grid, as the command line would have read them."""
        grid = replace(self, shape=voxels.shape).grid
        if not self.is_regridded:
            return grid.image(voxels)
        return regular_image(voxels, self.positions_mm, grid.direction.T[:2], grid.spacing_mm[:2])

    def binary_image(self, inside: np.ndarray) -> sitk.Image:
        """Return an array of booleans, one plane for each slice, on the regular grid."""
        return self.image(inside * np.uint8(255)) > 127 if self.is_regridded else self.image(inside)

    def whole_mask_image(self, mask: Mask) -> sitk.Image:
        """Return a mask of these slices on all of the regular grid."""
        inside = np.zeros(self.shape, bool)
        inside[mask.window] = mask.voxels
        return self.binary_image(inside)

    def mask_image(self, mask: Mask) -> sitk.Image:
        """Return a mask of these slices on as little of the regular grid as is quick to find."""
        return self.whole_mask_image(mask) if self.is_regridded and mask.voxels.size else mask.image(self.grid)

    def gather_mask(self, image: sitk.Image) -> Mask:
        """Return the voxels of these slices that are inside a mask on the regular grid."""
        if not self.is_regridded:
            return Mask.on(self.grid, image)
        gathered = self.gather(image)
        window = tuple(slice(round(first), None) for first in gathered.GetOrigin()[::-1])
        return Mask.of(sitk.GetArrayViewFromImage(gathered), window)

    def gather(self, image: sitk.Image) -> sitk.Image:
        """Return the part of an image that is not zero, on these voxels, skipping some where the image is coarser.

        The coordinates of the result are not millimetres but this stack's (x, y, z) indices.
        """
        source, grid = Grid.of(image), self.grid
        source = source.crop(bounding_window(sitk.GetArrayViewFromImage(image)) or (slice(0, 1),) * 3)
        strides = np.maximum(1, np.floor(source.spacing_mm.min() / grid.spacing_mm + 1e-3)).astype(int)
        corners_mm = source.points_mm(np.array(np.meshgrid(*([-0.5, n - 0.5] for n in source.shape))).reshape(3, -1).T)
        normal = np.cross(*self.steps_mm)
        levels, reach = self.positions_mm @ normal, corners_mm @ normal
        crossed = np.flatnonzero((levels >= reach.min()) & (levels <= reach.max()))
        if not crossed.size:
            return sitk.Image([1, 1, 1], image.GetPixelID())
        pixels = (corners_mm - self.positions_mm[crossed, None]).reshape(-1, 3) @ np.linalg.pinv(self.steps_mm)
        last = np.subtract(self.shape[:0:-1], 1)
        low, high = (np.clip(np.rint(end), 0, last).astype(int) for end in (pixels.min(axis=0), pixels.max(axis=0)))
        shape = (1, *((high - low) // strides[:2] + 1)[::-1].tolist())
        planes = [
            Grid(shape, origin_mm + low @ self.steps_mm, grid.spacing_mm * strides, grid.direction)
            for origin_mm in self.positions_mm[crossed[:: strides[2]]]
        ]
        voxels = np.concatenate([plane.sample(image, interpolator=sitk.sitkNearestNeighbor) for plane in planes])
        return Grid(voxels.shape, np.array([*low, crossed[0]], float), strides.astype(float), np.eye(3)).image(voxels)


def matrix_of(grid: Grid) -> np.ndarray:
    """Return the 4 × 4 matrix from a grid's (x, y, z) indices to its coordinates."""
    return np.vstack([np.column_stack([grid.steps_mm.T, grid.origin_mm]), [0, 0, 0, 1]])
