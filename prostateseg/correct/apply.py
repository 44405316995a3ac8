"""One click or end slice, applied to structures that may overlap. Python, the command and the panel all come here.

Structures go by key. An organ's is its TG-263 name, and organs take voxels from each other. Any other key is a
structure that is edited alone.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from prostateseg.correct import edits
from prostateseg.correct.edits import Click, End
from prostateseg.errors import InputError
from prostateseg.grid import Grid, Window
from prostateseg.masks import Mask, carried_over, label_array, trimmed
from prostateseg.model import Model
from prostateseg.result import Result
from prostateseg.structures import BY_NAME

Voxels = Callable[[Window], np.ndarray]  # the scan's grey levels within a window


def neighbours(key: str) -> list[str]:
    """Return the structure, followed by those that an edit of it may take voxels from."""
    return [key, *(name for name in BY_NAME if name != key)] if key in BY_NAME else [key]


def apply_edit(
    masks: Mapping[str, Mask],
    grid: Grid,
    voxels: Voxels,
    edit: Click | End,
    earlier: Sequence[Click | End] = (),
    model: Model | None = None,
) -> dict[str, Mask]:
    """Return the masks that one edit changes, while earlier edits hold. Overlaps that it does not reach stay."""
    # The edited structure comes first, so that all of it is corrected, also where another overlaps it.
    masks = {key: masks[key] for key in neighbours(edit.organ) if key in masks}
    window = _window_around(masks, edit, grid)
    labelled = [(edits.label_of(key), mask) for key, mask in masks.items()]
    after = label_array(labelled, window)
    if isinstance(edit, End):
        edits.apply_end(voxels(window), after, grid.crop(window), edit)
    else:
        held = [each for each in earlier if each.organ in masks]
        edits.apply_click(voxels(window), after, grid.crop(window), edit, held, model)
    after, window = trimmed(after, window, masks.values())  # most of the room to grow has stayed empty
    before = label_array(labelled, window)
    moved = {key: carried_over(mask, edits.label_of(key), before, after, window) for key, mask in masks.items()}
    return {key: mask for key, mask in moved.items() if mask is not masks[key]}


def holds(mask: Mask, grid: Grid, edit: Click | End) -> bool:
    """Say whether a structure's border still passes through a click, or still ends in an end's slice."""
    window = _window_around({edit.organ: mask}, edit, grid)
    return edits.holds(label_array([(edits.label_of(edit.organ), mask)], window), grid.crop(window), edit)


def corrected(result: Result, image: sitk.Image, steps: Sequence[Click | End], model: Model | None = None) -> Result:
    """Return the result with each step applied in turn. Structures that did not move stay the same objects."""
    grid, voxels = result.grid, sitk.GetArrayViewFromImage(image)
    masks = {name: Mask.on(grid, roi.mask) for name, roi in result.organs.items()}
    click_count = sum(isinstance(step, Click) for step in steps)
    moved: dict[str, Mask] = {}
    for index, step in enumerate(steps):
        # Contours that were corrected before pass through the first points already.
        if not moved and index < click_count - 1 and step.organ in masks and holds(masks[step.organ], grid, step):
            continue
        try:
            moved |= apply_edit(masks | moved, grid, voxels.__getitem__, step, steps[:index], model)
        except InputError as error:
            if isinstance(step, End) or click_count == 1:
                raise
            raise InputError(f"Point {index + 1} of {click_count}: {error.cause}", error.remedy) from error
    rois = {name: result.rois[name].edited(mask.image(grid)) for name, mask in moved.items()}
    return replace(result, rois=result.rois | rois)


def _window_around(masks: Mapping[str, Mask], edit: Click | End, grid: Grid) -> Window:
    """Return the window that holds the masks and the edit's point, with room to grow."""
    point = np.clip(np.nan_to_num(grid.indices_zyx(edit.point_mm)), 0, grid.shape)
    boxes = [np.transpose([(s.start, s.stop) for s in mask.window]) for mask in masks.values() if mask.voxels.size]
    return grid.window(grid.points_mm(np.vstack([point, *boxes])), edits.ROOM_MM)
