"""Correct a contour: move its border through clicks, and set its end slices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from prostateseg import radii
from prostateseg.correct import border, reshape
from prostateseg.correct.extend import extended
from prostateseg.errors import InputError
from prostateseg.grid import Grid, bounds
from prostateseg.model import Model
from prostateseg.result import Point
from prostateseg.structures import BY_NAME

FARTHEST_CLICK_MM = 60.0  # a point further from the organ is meant for another, or is in another coordinate system
FARTHEST_OUTLINE_MM = 15.0
ROOM_MM = 16.0  # a crop that has this much around the organs and the click gives the same result as the whole scan
# A click this near the border moves nothing, one this near needs no pinning, and one this near still holds. They must
# rise in that order, or a click that had just been met would count as lost.
_MET_VOXELS, _PINNED_VOXELS, _HOLDS_VOXELS = 0.75, 0.9, 1
_PIN_ROUNDS, _OVERSHOOT_VOXELS = 4, 0.3  # tuned
_LEAST_AXIAL_COSINE = 0.95  # of a view with an axis of the scan
_OTHER_LABEL = 255  # of a structure that is not an organ


@dataclass(frozen=True)
class Click:
    """A point on an organ's true border."""

    organ: str
    point_mm: Point
    view_normal: Point | None = None  # of the slice view that it was made in, whose outline is the one meant


@dataclass(frozen=True)
class End:
    """A point in an organ's top or bottom slice."""

    organ: str
    point_mm: Point
    axis: int  # of the array
    sense: int  # 1 if the organ ends towards higher indices, else -1

    def stack(self, array: np.ndarray) -> np.ndarray:
        """Return a view whose slices run towards this end."""
        return np.moveaxis(array, self.axis, 0)[:: self.sense]

    def slice_of(self, point_mm: Point, grid: Grid) -> int:
        """Return the slice of the stack that holds a point."""
        index = round(grid.indices_zyx(point_mm)[self.axis])
        return index if self.sense > 0 else grid.shape[self.axis] - 1 - index


def apply_click(
    image: np.ndarray,
    labels: np.ndarray,
    grid: Grid,
    click: Click,
    earlier: Sequence[Click | End] = (),
    model: Model | None = None,
) -> None:
    """Move a border in `labels`, in place, while earlier clicks and ends hold. Both arrays are on the grid."""
    label, point_mm = label_of(click.organ), _on_grid(click.point_mm, grid)
    click = replace(click, point_mm=tuple(point_mm.tolist()))
    window = grid.window([point_mm], 2 * FARTHEST_CLICK_MM)
    coarse, coarse_grid = border.thinned(labels[window], grid.crop(window))
    mask, faces_mm = coarse == label, np.empty((0, 3))
    if mask.any():
        box = bounds(mask, margin=1)
        mask, coarse_grid = mask[box], coarse_grid.crop(box)
        faces_mm = border.faces_mm(mask, coarse_grid, closed=False)
    gaps_mm = np.linalg.norm(faces_mm - point_mm, axis=1)
    if gaps_mm.min(initial=np.inf) > FARTHEST_CLICK_MM:
        _mask_of(labels, click.organ)
        raise InputError(
            f"The point is more than {FARTHEST_CLICK_MM:.0f} mm from the border of {_called(click.organ)}. "
            "Check that it is meant for this structure."
        )
    foot_mm, outline_mm = faces_mm[gaps_mm.argmin()], None
    if _gap_voxels(labels, grid, click) <= _MET_VOXELS:
        # On and just past an organ's last slice, every point is near the border in 3D. The user means the outline.
        if (shift_mm := _outline_shift_mm(labels, grid, click)) is not None:
            if _voxels(shift_mm, grid) <= _MET_VOXELS:
                return
            outline_mm = point_mm - shift_mm
        elif click.view_normal is None or labels[*np.round(grid.indices_zyx(point_mm)).astype(int)] == label:
            return
    at_risk_mm = gaps_mm.min() + reshape.REACH_MM + reshape.HOLD_MM
    clicks = [each for each in earlier if isinstance(each, Click) and math.dist(each.point_mm, point_mm) < at_risk_mm]
    clicks = [_as_held(labels, grid, each) for each in clicks if holds(labels, grid, each)]
    ends = [each for each in earlier if isinstance(each, End) and each.organ == click.organ]
    ends = [each for each in ends if holds(labels, grid, each) and not _overrules(click, each, grid)]
    held_mm = np.reshape([each.point_mm for each in clicks], (-1, 3))
    misfit = radii.misfit(mask, coarse_grid, grid, click.organ, model) if model else None
    request = reshape.Request(point_mm, foot_mm, outline_mm, held_mm, coarse_grid.corners_mm(), misfit)
    reshape.move_border(image, labels, grid, label, request)
    for end in ends:
        apply_end(image, labels, grid, end)
    for _ in range(_PIN_ROUNDS):  # where clicks lie close together, pinning one can loosen another
        if not sum(_pin(labels, grid, each) for each in [*clicks, click]):
            break


def holds(labels: np.ndarray, grid: Grid, edit: Click | End) -> bool:
    """Say whether the border passes within a voxel of a click, or the organ ends in an end's slice."""
    if isinstance(edit, Click):
        return _gap_voxels(labels, grid, edit) <= _HOLDS_VOXELS
    last = edit.slice_of(edit.point_mm, grid)
    present = np.flatnonzero((edit.stack(labels)[max(last, 0) :] == label_of(edit.organ)).any(axis=(1, 2)))
    return last >= 0 and present.tolist() == [0]


def end_direction(grid: Grid, end: str, axes: str | None = None) -> tuple[int, int]:
    """Return the array axis that runs most nearly from foot to head, and the end's side of it, 1 or -1."""
    if end not in ("top", "bottom"):
        raise InputError(f'An organ\'s end is "top" or "bottom", not {end!r}.')
    rise = grid.with_axes(axes).direction[2]
    along = int(np.abs(rise).argmax())
    return 2 - along, 1 if (rise[along] > 0) == (end == "top") else -1


def apply_end(image: np.ndarray, labels: np.ndarray, grid: Grid, end: End) -> None:
    """Cut the organ off at the slice, or follow it through the image to reach it, in place."""
    label, last = label_of(end.organ), end.slice_of(tuple(_on_grid(end.point_mm, grid)), grid)
    window = list(grid.window(grid.crop(bounds(_mask_of(labels, end.organ))).corners_mm(), ROOM_MM - 2))
    window[end.axis] = slice(None)
    stack = end.stack(labels[tuple(window)])
    mask = stack == label
    present = np.flatnonzero(mask.any(axis=(1, 2)))
    if last < present[0]:
        raise InputError(f"That slice lies beyond the other end of {_called(end.organ)}, so none of it would be left.")
    stack[last + 1 :][mask[last + 1 :]] = 0
    if last in present:
        return
    spacing_mm = np.array([grid.spacing_mm[2 - end.axis], *np.delete(grid.spacing_mm[::-1], end.axis)])
    part, paired = stack[: last + 1], end.organ in BY_NAME and BY_NAME[end.organ].paired
    grown = extended(end.stack(image[tuple(window)])[: last + 1], part, label, spacing_mm, paired)
    spared = grown & ((part == 0) | (part == label))
    # Neighbours are spared, unless one is in the way, as the bladder is when the prostate's base is raised.
    is_blocked = (2 * spared.sum(axis=(1, 2)) < grown.sum(axis=(1, 2))).any()
    part[grown if is_blocked else spared] = label


def label_of(key: str) -> int:
    """Return the value that stands for a structure in the arrays that are edited."""
    return BY_NAME[key].label if key in BY_NAME else _OTHER_LABEL


def _called(key: str) -> str:
    return f"the {key}" if key in BY_NAME else "this structure"


def _mask_of(labels: np.ndarray, organ: str) -> np.ndarray:
    mask = labels == label_of(organ)
    if not mask.any():
        raise InputError(f"There is no contour of {_called(organ)} to correct. Contour or draw one first.")
    return mask


def _on_grid(point_mm: ArrayLike, grid: Grid) -> np.ndarray:
    """Return the point, which may lie up to a voxel outside the scan, moved onto it."""
    point = np.asarray(point_mm, float)
    index, last = grid.indices_zyx(point), np.array(grid.shape) - 1
    if not np.all((index >= -1.5) & (index <= last + 1.5)):
        raise InputError("The point lies outside the scan. Check that it belongs to this scan.")
    return grid.points_mm(np.clip(index, 0, last))


def _overrules(click: Click, end: End, grid: Grid) -> bool:
    """Say whether a click lies beyond an end that was set before it."""
    return end.slice_of(click.point_mm, grid) > end.slice_of(end.point_mm, grid)


def _nearby_faces(labels: np.ndarray, grid: Grid, click: Click, margin_mm: float) -> np.ndarray:
    """Return the organ's faces around a click, in voxels from it. Where the scan ends, the cut is no border."""
    window = grid.window([click.point_mm], margin_mm)
    if not labels[window].size:
        return np.empty((0, 3))
    faces = grid.indices_zyx(border.faces_mm(labels[window] == label_of(click.organ), grid.crop(window), closed=False))
    # Where the window cuts the organ there is no border.
    low = [span.start or -1 for span in window]
    high = [span.stop - 1 if span.stop < size else size for span, size in zip(window, grid.shape, strict=True)]
    real = np.all((faces > np.array(low) - 0.25) & (faces < np.array(high) + 0.25), axis=1)
    return faces[real] - grid.indices_zyx(click.point_mm)


def _gap_voxels(labels: np.ndarray, grid: Grid, click: Click) -> float:
    faces = _nearby_faces(labels, grid, click, 2 * grid.spacing_mm.max())
    return float(np.linalg.norm(faces, axis=1).min(initial=np.inf))


def _outline_shift_mm(labels: np.ndarray, grid: Grid, click: Click) -> np.ndarray | None:
    """Return how the outline in the slice that the user saw must move to meet the click, if it is in sight."""
    if click.view_normal is None:
        return None
    along = np.abs(np.array(click.view_normal) @ grid.direction)[::-1]
    axis, index = int(along.argmax()), grid.indices_zyx(click.point_mm)
    level = round(index[axis])
    if along[axis] < _LEAST_AXIAL_COSINE or not 0 <= level < grid.shape[axis]:  # an oblique view shows no one slice
        return None
    index[axis], window = level, list(grid.window([click.point_mm], FARTHEST_OUTLINE_MM))
    window[axis] = slice(level, level + 1)
    outline_mm = border.faces_mm(labels[*window] == label_of(click.organ), grid.crop(tuple(window)), closed=False)
    shifts_mm = grid.points_mm(index) - outline_mm
    gaps_mm = np.linalg.norm(shifts_mm, axis=1)
    return shifts_mm[gaps_mm.argmin()] if gaps_mm.min(initial=np.inf) < FARTHEST_OUTLINE_MM else None


def _as_held(labels: np.ndarray, grid: Grid, click: Click) -> Click:
    """Return an earlier click, which keeps its slice's outline only if no other edit has taken that away from it."""
    shift_mm = _outline_shift_mm(labels, grid, click)
    return (
        click if shift_mm is not None and _voxels(shift_mm, grid) <= _HOLDS_VOXELS else replace(click, view_normal=None)
    )


def _voxels(shift_mm: np.ndarray, grid: Grid) -> float:
    return float(np.linalg.norm(grid.indices_zyx(grid.origin_mm + shift_mm)))


def _pin(labels: np.ndarray, grid: Grid, click: Click) -> bool:
    """Close what is left of the gap, on the scan's own voxels. Return False if there was none."""
    index, label = grid.indices_zyx(click.point_mm), label_of(click.organ)
    centre_mm = grid.points_mm(np.round(index))  # about the click itself, a small warp could miss both thick slices
    shift_mm = _outline_shift_mm(labels, grid, click)
    if shift_mm is None or _voxels(shift_mm, grid) <= _PINNED_VOXELS:
        if _gap_voxels(labels, grid, click) <= _PINNED_VOXELS:
            return False
        faces = _nearby_faces(labels, grid, click, 4 * max(border.WORKING_MM, grid.spacing_mm.max()))
        if not len(faces):
            return False
        # To the click's voxel and a little further, so that the voxel changes sides.
        shift_mm = centre_mm - grid.points_mm(index + faces[np.linalg.norm(faces, axis=1).argmin()])
        shift_mm *= 1 + _OVERSHOOT_VOXELS / _voxels(shift_mm, grid)
    radius_mm = border.SLIDE_REACH * float(np.linalg.norm(shift_mm))
    window = grid.window([centre_mm], radius_mm)
    part = labels[window]
    inside = border.slide(part == label, grid.crop(window), centre_mm - shift_mm, centre_mm, radius_mm) > 0.5
    part[part == label] = 0
    part[inside] = label
    return True
