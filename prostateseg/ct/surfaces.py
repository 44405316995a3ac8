"""Structures as smooth surfaces, and their way onto the scan's own grid."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from prostateseg.ct.ends import without_specks
from prostateseg.ct.fit import Fit
from prostateseg.ct.frame import PelvicFrame
from prostateseg.ct.landmarks import distance_field
from prostateseg.ct.shape_model import ORGANS
from prostateseg.grid import Grid, bounds, largest_piece
from prostateseg.structures import BY_NAME, FEMUR_LEFT, FEMUR_RIGHT, RECTUM

_OUTSIDE = 10.0  # any field beyond its grid
# These are tuned.
SMOOTHING_MM = 1.2
_LEAST_PAIRED_SHARE = 0.1  # of the largest piece
# Of the next slice's area. The rectum and femurs are cut across, and other organs close by themselves.
_LEAST_CUT_END, _LEAST_ROUND_END = 0.6, 0.12
_CUT_ACROSS = (RECTUM.name, FEMUR_LEFT.name, FEMUR_RIGHT.name)


@dataclass(frozen=True)
class Surface:
    """The zero level of a field that is negative inside, on a grid in the pelvic frame."""

    grid: Grid
    field: np.ndarray

    @classmethod
    def around(cls, grid: Grid, field: np.ndarray, smoothing_mm: float, paired: bool = False) -> Self | None:
        """Return the field's main piece or pieces, smoothed and cropped, or None if it has no inside."""
        if not (field < 0).any():
            return None
        window = bounds(field < 0, margin=4)
        field = ndimage.gaussian_filter(field[window], smoothing_mm / grid.spacing_mm[::-1], truncate=2.5)
        piece = _main_pieces(field < 0, paired)
        return cls(grid.crop(window), np.where(piece, field, np.abs(field))) if piece.any() else None

    def mask_on(self, grid: Grid) -> np.ndarray:
        """Return which voxels of another grid in the pelvic frame lie inside it."""
        return grid.sample(self.grid.image(self.field), outside=1) < 0

    def volume_ml(self, frame: PelvicFrame) -> float:
        """Return the volume inside it, in a patient with this frame."""
        return np.count_nonzero(self.field < 0) * frame.place(self.grid).voxel_ml


def fitted_surfaces(fit: Fit, grid: Grid) -> dict[str, Surface]:
    """Return the paper's fit as surfaces on a grid, by structure name."""
    surfaces = (Surface.around(grid, distance_field(landmarks, grid), smoothing_mm=1) for landmarks in fit.landmarks)
    return {organ.name: surface for organ, surface in zip(ORGANS, surfaces, strict=True) if surface}


def label_map(surfaces: dict[str, Surface], frame: PelvicFrame, grid: Grid, square_ends: bool) -> np.ndarray:
    """Draw each surface on the scan's grid, solid and without stray pieces. The earlier one keeps a shared voxel."""
    labels = np.zeros(grid.shape, np.uint8)
    for name, surface in surfaces.items():
        placed = frame.place(surface.grid)
        window = grid.window(placed.corners_mm())
        if not labels[window].size:
            continue
        free = labels[window] == 0
        mask = (grid.crop(window).sample(placed.image(surface.field), _OUTSIDE, sitk.sitkLinear) < 0) & free
        if square_ends:
            mask = without_specks(mask, grid, _LEAST_CUT_END if name in _CUT_ACROSS else _LEAST_ROUND_END)
        if mask.any():
            inner = bounds(mask)
            outside = ~np.pad(_main_pieces(mask[inner], BY_NAME[name].paired), 1)
            labels[window][inner][~largest_piece(outside)[1:-1, 1:-1, 1:-1] & free[inner]] = BY_NAME[name].label
    return labels


def _main_pieces(mask: np.ndarray, paired: bool) -> np.ndarray:
    """Return the mask's largest piece and, for a paired organ, any that could be part of its other side."""
    if not paired:
        return largest_piece(mask)
    pieces, _ = ndimage.label(mask)
    sizes = np.bincount(pieces[mask], minlength=1)
    return mask & (sizes >= _LEAST_PAIRED_SHARE * sizes.max())[pieces]
