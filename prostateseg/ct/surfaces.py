"""Structures as smooth surfaces, and their way onto the scan's own grid."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from prostateseg.ct.bones import Bones
from prostateseg.ct.frame import Frame
from prostateseg.grid import Grid, bounds, largest_piece
from prostateseg.structures import BY_NAME

_OUTSIDE = 10.0


@dataclass(frozen=True)
class Surface:
    """The zero level of a field that is negative inside, on a grid in the pelvic frame."""

    grid: Grid
    field: np.ndarray

    @classmethod
    def around(cls, grid: Grid, field: np.ndarray, smoothing_mm: float) -> Self | None:
        """The field's largest piece, smoothed and cropped; None if it has no inside."""
        if not (field < 0).any():
            return None
        window = bounds(field < 0, margin=4)
        field = ndimage.gaussian_filter(field[window], smoothing_mm / grid.spacing_mm[::-1], truncate=2.5)
        piece = largest_piece(field < 0)
        return cls(grid.crop(window), np.where(piece, field, np.abs(field))) if piece.any() else None


def femur_surface(name: str, bones: Bones) -> Surface | None:
    frame, probability = bones.frame, bones.femurs[name]
    likely = (probability > 0.3) & (frame.coordinate(bones.grid, 2) > bones.floor_mm - 3)
    if not likely.any():
        return None
    corners_mm = frame.from_patient(bones.grid.crop(bounds(likely, margin=2)).corners_mm())
    grid = Grid.box(corners_mm.min(axis=0), corners_mm.max(axis=0), 2)
    field = 8 * (0.5 - frame.place(grid).sample(bones.grid.image(probability)))  # about millimetres, near the edge
    return Surface.around(grid, np.maximum(field, bones.floor_mm - grid.axes_mm()[0]), 1.2)


def label_map(surfaces: dict[str, Surface], frame: Frame, grid: Grid) -> np.ndarray:
    """Labels on the scan's grid: no overlap, and one solid piece each. The earlier structure keeps a shared voxel."""
    labels = np.zeros(grid.shape, np.uint8)
    for name, surface in surfaces.items():
        placed = frame.place(surface.grid)
        window = grid.window(placed.corners_mm())
        if not labels[window].size:
            continue
        free = labels[window] == 0
        mask = (grid.crop(window).sample(placed.image(surface.field), _OUTSIDE, sitk.sitkLinear) < 0) & free
        if mask.any():
            inner = bounds(mask)
            solid = ~largest_piece(~np.pad(largest_piece(mask[inner]), 1))[1:-1, 1:-1, 1:-1]
            labels[window][inner][solid & free[inner]] = BY_NAME[name].label
    return labels
