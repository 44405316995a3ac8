"""Geometry that both engines share. Points are LPS (x, y, z) millimetres; arrays are indexed (z, y, x)."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike
from scipy import ndimage

from prostateseg import threads
from prostateseg.errors import InputError

threads.start_itk()  # here, under the import lock, so that callers' own threads never race to do it

Window = tuple[slice, ...]  # a box of an array indexed (z, y, x)

_SAME_PLACE_MM = 0.05  # more than a file's header rounds away


@dataclass(frozen=True)
class Grid:
    """Where an array's voxel centres lie in the patient."""

    shape: tuple[int, ...]  # (z, y, x)
    origin_mm: np.ndarray
    spacing_mm: np.ndarray  # along the array's x, y and z
    direction: np.ndarray  # columns: the array's x, y and z axes

    @classmethod
    def of(cls, image: sitk.Image) -> Self:
        direction = np.reshape(image.GetDirection(), (3, 3))
        return cls(image.GetSize()[::-1], np.array(image.GetOrigin()), np.array(image.GetSpacing()), direction)

    @classmethod
    def box(cls, low_mm: ArrayLike, high_mm: ArrayLike, spacing_mm: ArrayLike) -> Self:
        """Return a grid along the LPS axes that starts at one corner and reaches the other."""
        low, spacing = np.asarray(low_mm, float), np.broadcast_to(np.asarray(spacing_mm, float), 3)
        size = np.ceil((np.asarray(high_mm) - low) / spacing - 1e-6).astype(int) + 1
        return cls(tuple(size[::-1].tolist()), low, spacing, np.eye(3))

    @property
    def voxel_ml(self) -> float:
        return float(np.prod(self.spacing_mm) * abs(np.linalg.det(self.direction))) / 1000  # slanted axes hold less

    @property
    def steps_mm(self) -> np.ndarray:
        """The step from one voxel to the next along the array's x, y and z, as rows."""
        return (self.direction * self.spacing_mm).T

    @property
    def slice_origins_mm(self) -> np.ndarray:
        """Where each slice's first voxel lies."""
        return self.points_mm(np.outer(range(self.shape[0]), (1, 0, 0)))

    @property
    def whole(self) -> Window:
        return tuple(slice(0, count) for count in self.shape)

    @property
    def axes(self) -> str:
        """Where its x, y and z most nearly point, as three letters such as "LPS"."""
        return sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines(self.direction.ravel().tolist())

    def matches(self, other: "Grid") -> bool:
        """Say whether both grids have the same voxels in the same order."""
        return self.shape == other.shape and np.allclose(self.corners_mm(), other.corners_mm(), 0, _SAME_PLACE_MM)

    def with_axes(self, axes: str | None) -> Self:
        """Return the grid with its x, y and z pointing where three letters such as "LPS" say, if they are given."""
        if not axes:
            return self
        cosines = sitk.DICOMOrientImageFilter.GetDirectionCosinesFromOrientation(axes.upper())
        return replace(self, direction=np.reshape(cosines, (3, 3)))

    def points_mm(self, indices_zyx: ArrayLike) -> np.ndarray:
        return self.origin_mm + (np.asarray(indices_zyx)[..., ::-1] * self.spacing_mm) @ self.direction.T

    def indices_zyx(self, points_mm: ArrayLike) -> np.ndarray:
        along_axes_mm = (np.asarray(points_mm) - self.origin_mm) @ np.linalg.inv(self.direction).T
        return (along_axes_mm / self.spacing_mm)[..., ::-1]

    def axes_mm(self) -> list[np.ndarray]:
        """Return the z, y and x of a grid along the coordinate axes, as float32 arrays that broadcast."""
        steps = zip(self.origin_mm[::-1], self.spacing_mm[::-1], np.ix_(*map(range, self.shape)), strict=True)
        return [(start + step * index).astype(np.float32) for start, step, index in steps]

    def corners_mm(self) -> np.ndarray:
        return self.points_mm(list(product(*((0, n - 1) for n in self.shape))))

    def window(self, points_mm: ArrayLike, margin_mm: float = 0) -> Window:
        """Return the slices of this grid that hold the points and a margin; empty where they lie off the grid."""
        indices, margin = self.indices_zyx(points_mm), margin_mm / self.spacing_mm[::-1]
        low = np.clip(np.floor(indices.min(axis=0) - margin), 0, self.shape).astype(int)
        high = np.clip(np.ceil(indices.max(axis=0) + margin) + 1, 0, self.shape).astype(int)
        return tuple(slice(a, b) for a, b in zip(low.tolist(), high.tolist(), strict=True))

    def crop(self, window: Window) -> Self:
        shape, origin_mm = tuple(s.stop - s.start for s in window), self.points_mm([s.start for s in window])
        return type(self)(shape, origin_mm, self.spacing_mm, self.direction)

    def image(self, array: np.ndarray) -> sitk.Image:
        image = sitk.GetImageFromArray(array.view(np.uint8) if array.dtype == bool else array)
        image.SetOrigin(self.origin_mm.tolist())
        image.SetSpacing(self.spacing_mm.tolist())
        image.SetDirection(self.direction.ravel().tolist())
        return image

    def sample(
        self, image: sitk.Image, outside: float = 0, interpolator: int = sitk.sitkLinear, extend: bool = False
    ) -> np.ndarray:
        """Return the image on this grid: float32, or its own type by nearest neighbour. `extend` repeats its edge."""
        resampled = sitk.Resample(
            image,
            self.shape[::-1],
            sitk.Transform(),
            interpolator,
            self.origin_mm.tolist(),
            self.spacing_mm.tolist(),
            self.direction.ravel().tolist(),
            outside,
            image.GetPixelID() if interpolator == sitk.sitkNearestNeighbor else sitk.sitkFloat32,
            extend,
        )
        return sitk.GetArrayFromImage(resampled)


def bounds(array: np.ndarray, margin: int = 0) -> Window:
    """Return the smallest window that holds the non-zero voxels of a 3D array, which must have some, and a margin."""
    slices = np.flatnonzero(array.any(axis=(1, 2)))
    shadow = np.any(array[slices[0] : slices[-1] + 1], axis=0)
    spans = (slices, np.flatnonzero(shadow.any(axis=1)), np.flatnonzero(shadow.any(axis=0)))
    return tuple(
        slice(max(int(span[0]) - margin, 0), min(int(span[-1]) + 1 + margin, count))
        for span, count in zip(spans, array.shape, strict=True)
    )


def centroid_zyx(mask: np.ndarray) -> np.ndarray:
    """Return the mean index of a 3D mask's voxels, of which there must be some."""
    rows = mask.sum(axis=2)
    profiles = rows.sum(axis=1), rows.sum(axis=0), mask.sum(axis=(0, 1))
    return np.array([np.average(np.arange(len(counts)), weights=counts) for counts in profiles])


def overlap(first: Window, second: Window) -> Window:
    """Return the window that two share. Along an axis where they share nothing, it stops no later than it starts."""
    return tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True))


def bounding_window(array: np.ndarray) -> Window | None:
    """Return the bounds of an array that may be all zeros."""
    return bounds(array) if array.any() else None


def check_same_grid(labels: Grid, scan: Grid) -> None:
    if not labels.matches(scan):
        raise InputError("The labels are not on this scan's grid. Give the scan that they were made on.")


def with_axes(image: sitk.Image, axes: str | None) -> sitk.Image:
    """Return the same voxels, with i, j and k pointing where three letters such as "LPS" say."""
    if axes:
        image = sitk.Image(image)
        image.SetDirection(Grid.of(image).with_axes(axes).direction.ravel().tolist())
    return image


def even_directions(count: int) -> np.ndarray:
    """Return (count, 3) unit vectors that are spread evenly, on a Fibonacci spiral along the first axis."""
    index = np.arange(count)
    height, turn = 1 - (2 * index + 1) / count, index * np.pi * (3 - np.sqrt(5))
    ring = np.sqrt(1 - height**2)
    return np.column_stack([height, ring * np.sin(turn), ring * np.cos(turn)])


def largest_piece(mask: np.ndarray) -> np.ndarray:
    """Return the mask's largest face-connected part."""
    pieces, count = ndimage.label(mask)
    return mask if count < 2 else pieces == np.bincount(pieces[mask]).argmax()


def solid_sections(mask: np.ndarray) -> np.ndarray:
    """Return a 3D mask with the holes that each of its slices encloses."""
    gaps = np.pad(~mask, ((0, 0), (1, 1), (1, 1)), constant_values=True)
    gaps = np.pad(gaps, ((0, 0), (1, 0), (0, 0)))  # a wall, so that the slices can be numbered as one tall picture
    picture = sitk.GetImageFromArray(gaps.reshape(-1, gaps.shape[2]).view(np.uint8))
    pieces = sitk.ConnectedComponent(picture)  # which works on runs of pixels, and so is quick for large pieces
    numbers = sitk.GetArrayViewFromImage(pieces).reshape(gaps.shape)
    return numbers[:, 2:-1, 1:-1] != numbers[:, 1:2, :1]


def signed_distance_mm(mask: np.ndarray, grid: Grid) -> np.ndarray:
    """Return the distance to the faces between the mask's voxels and the others: negative inside, float32."""
    sampling = grid.spacing_mm[::-1]
    outside, inside = (ndimage.distance_transform_edt(m, sampling=sampling) for m in (~mask, mask))
    half_voxel_mm = sampling.min() / 2
    return np.where(mask, half_voxel_mm - inside, outside - half_voxel_mm).astype(np.float32)
