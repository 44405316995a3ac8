"""The femurs: from the bone network's coarse estimate to the outside of the cortex, past the lesser trochanter."""

import numpy as np
from scipy import ndimage

from prostateseg.ct.bones import Bones
from prostateseg.ct.ends import below_mm
from prostateseg.ct.pelvis import Pelvis
from prostateseg.ct.sampling import sample_hu
from prostateseg.ct.settings import settings_of
from prostateseg.ct.surfaces import SMOOTHING_MM, Surface
from prostateseg.grid import Grid, bounds, largest_piece, solid_sections
from prostateseg.model import Model
from prostateseg.structures import FEMURS

# These are tuned.
_POSSIBLE = 0.3  # a probability
_MM_PER_PROBABILITY = 8  # across the edge of a bone
_COARSE_MM, _FINE_MM, _FINE_SMOOTHING_MM = 2, (1, 1, 1.5), 0.9
_EDGE_HU, _HU_PER_MM = 165, 42  # the outside of the cortex, and how strongly the image moves the border
_MOST_OUTWARDS_MM, _MOST_INWARDS_MM = 3.4, 1.2
_TROCHANTER_REACH_MM = 21  # below the ischial tuberosities
_ROUNDER_PER_MM = 0.003  # the shaft has begun where its section stops getting rounder at this rate


def femur_surfaces(model: Model, pelvis: Pelvis) -> dict[str, Surface]:
    """Return each femur that was found, by structure name."""
    draw = _along_cortex if settings_of(model).follows_cortex else _as_estimated
    return {name: surface for name, p in sorted(pelvis.bones.femurs.items()) if (surface := draw(p, pelvis))}


def _as_estimated(probability: np.ndarray, pelvis: Pelvis) -> Surface | None:
    """Return the bone network's own femur, down to the bottom of the ischial tuberosities."""
    bones = pelvis.bones
    if not (window := _window(probability, bones, bones.floor_mm - bones.grid.spacing_mm[2])):
        return None
    grid = _grid_round(window, bones, _COARSE_MM)
    field = _MM_PER_PROBABILITY * (0.5 - bones.frame.place(grid).sample(bones.grid.image(probability)))
    return Surface.around(grid, np.maximum(field, bones.floor_mm - grid.axes_mm()[0]), SMOOTHING_MM)


def _along_cortex(probability: np.ndarray, pelvis: Pelvis) -> Surface | None:
    """Return the femur with its border moved to where the scan's own voxels stop being bone."""
    bones = pelvis.bones
    if not (window := _window(probability, bones, bones.floor_mm - _TROCHANTER_REACH_MM)):
        return None
    grid = _grid_round(window, bones, _FINE_MM)
    placed, coarse = bones.frame.place(grid), bones.grid.crop(window)
    estimate = placed.sample(coarse.image(ndimage.gaussian_filter(probability[window], 0.5)))
    # The socket is as bright as the head and as good as touches it, so there the network has the last word.
    socket = ((bones.labels[window] > 0) & (bones.labels[window] != FEMURS.label)).astype(np.float32)
    clear = np.maximum(1 - 4 * placed.sample(coarse.image(ndimage.gaussian_filter(socket, 0.8))), 0)
    hu = np.nan_to_num(sample_hu(pelvis.image, placed), nan=_EDGE_HU)
    inwards_mm = np.clip((_EDGE_HU - hu) / _HU_PER_MM, -_MOST_OUTWARDS_MM, _MOST_INWARDS_MM) * clear
    if not (whole := Surface.around(grid, _MM_PER_PROBABILITY * (0.5 - estimate) + inwards_mm, _FINE_SMOOTHING_MM)):
        return None
    inside = solid_sections(whole.field < 0)  # marrow is dark
    field = np.where(inside & (whole.field >= 0), -1, whole.field)
    bottom_mm = _bottom_mm(inside, whole.grid, bones.floor_mm)
    return Surface.around(whole.grid, np.maximum(field, below_mm(bottom_mm, inside, whole.grid, bones.frame)), 0)


def _bottom_mm(inside: np.ndarray, grid: Grid, floor_mm: float) -> float:
    """Return the bottom of the ischial tuberosities or, if it reaches lower, of the lesser trochanter."""
    bulges = {}
    for section, level_mm in zip(inside, grid.axes_mm()[0].ravel().tolist(), strict=True):
        if 0 <= floor_mm - level_mm < _TROCHANTER_REACH_MM and section.any():
            points = np.argwhere(largest_piece(section))
            longest_radius = np.linalg.norm(points - points.mean(axis=0), axis=1).max()
            bulges[level_mm] = longest_radius / np.sqrt(len(points) / np.pi) - _ROUNDER_PER_MM * level_mm
    return min(bulges, key=bulges.__getitem__, default=floor_mm) - float(grid.spacing_mm[2])


def _window(probability: np.ndarray, bones: Bones, lowest_mm: float) -> tuple[slice, ...] | None:
    likely = (probability > _POSSIBLE) & (bones.frame.coordinate(bones.grid, 2) > lowest_mm)
    return bounds(likely, margin=2) if likely.any() else None


def _grid_round(window: tuple[slice, ...], bones: Bones, spacing_mm: float | tuple[float, ...]) -> Grid:
    corners_mm = bones.frame.from_patient(bones.grid.crop(window).corners_mm())
    return Grid.box(corners_mm.min(axis=0), corners_mm.max(axis=0), spacing_mm)
