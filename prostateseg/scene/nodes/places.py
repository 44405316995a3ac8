"""Places on a structure: the end slice that the user is looking at, and where to look next."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import slicer

from prostateseg.correct import edits, least_certain
from prostateseg.errors import InputError, Remedy
from prostateseg.io.volumes import grey
from prostateseg.result import UNCLEAR_AXES, Point, has_flag
from prostateseg.scene.nodes import links, results, segments, views, volumes

_MARKER_ROLE = "marker"
_MARKER_MM = 14
_FACING = 0.8  # the cosine above which a view counts as showing the scan's axial slices


def _drawn_mask(segmentation: Any, segment_id: str) -> tuple[tuple[slice, ...], np.ndarray]:
    window, mask = segments.read_mask(segmentation, segment_id, links.volume_of(segmentation))
    if not mask.size:
        raise InputError(f"{segments.all_segments(segmentation)[segment_id].GetName()} is empty. Paint it first.")
    return window, mask


def end_in_view(segmentation: Any, segment_id: str, end: str) -> tuple[Point, tuple[int, int]]:
    """Return the voxel at which the axial view crosses a structure's middle, and the direction of that end."""
    volume, stored = links.volume_of(segmentation), results.stored(segmentation)
    if has_flag(stored.flags, UNCLEAR_AXES) and not stored.axes_given:
        raise InputError("The image does not show which end of the gland is its base.", Remedy.AXES)
    axis, sense = edits.end_direction(volumes.grid_of(volume), end, stored.axes)
    middle_zyx = np.array([(span.start + span.stop - 1) / 2 for span in _drawn_mask(segmentation, segment_id)[0]])
    middle_ras, next_slice_ras = volumes.voxels_to_world_ras(volume, [middle_zyx, middle_zyx + np.eye(3)[axis]])
    along = (next_slice_ras - middle_ras) / np.linalg.norm(next_slice_ras - middle_ras)
    for origin_ras, normal in views.view_planes(volume):
        if abs(normal @ along) > _FACING:
            crossing_ras = middle_ras + along * (normal @ (origin_ras - middle_ras)) / (normal @ along)
            return volumes.world_ras_to_voxel(volume, crossing_ras), (axis, sense)
    raise InputError("No view shows this scan's axial slices. Switch one to them, and scroll to the end slice.")


class DoubtfulPlaces:
    """Takes the views to each doubtful part of a border in turn, and marks it."""

    def __init__(self, segmentation: Any) -> None:
        self._segmentation = segmentation
        self._seen: dict[str, list[Point]] = {}  # the voxels that the views have been sent to, by segment ID

    def show_next(self, segment_id: str, clicked_zyx: Sequence[Point]) -> str:
        """Go to the next place that has been neither shown nor clicked, and return what to tell the user."""
        name = segments.all_segments(self._segmentation)[segment_id].GetName()
        seen = self._seen.setdefault(segment_id, [])
        index_zyx = self._find(segment_id, [*seen, *clicked_zyx])
        if index_zyx is None:
            if self._seen.pop(segment_id):
                return f"That was all of the border of {name}. Press again to start over."
            return f"The model has no doubtful place to show on {name}. Review all of its border."
        seen.append(index_zyx)
        volume = links.volume_of(self._segmentation)
        views.show_point(volume, index_zyx)
        self._mark(volumes.voxels_to_world_ras(volume, np.round(index_zyx)))
        return f"The cross marks doubtful place {len(seen)} of {name}."

    def unmark(self) -> None:
        """Take the mark away."""
        if not slicer.mrmlScene.IsClosing():
            for node in links.companions(self._segmentation, _MARKER_ROLE):
                slicer.mrmlScene.RemoveNode(node)

    def _find(self, segment_id: str, seen_zyx: Sequence[Point]) -> Point | None:
        volume = links.volume_of(self._segmentation)
        grid, (window, mask) = volumes.grid_of(volume), _drawn_mask(self._segmentation, segment_id)
        wider = grid.window(grid.crop(window).corners_mm(), least_certain.ROOM_MM)
        padding = [(own.start - wide.start, wide.stop - own.stop) for own, wide in zip(window, wider, strict=True)]
        image, uncertainty = grey(volumes.voxels_of(volume)[wider]), results.uncertainty(self._segmentation)
        seen_mm = grid.points_mm(np.reshape(seen_zyx, (-1, 3)))
        point_mm = least_certain.least_certain_point(
            image, np.pad(mask, padding), grid.crop(wider), uncertainty, seen_mm
        )
        return None if point_mm is None else tuple(grid.indices_zyx(point_mm).tolist())

    def _mark(self, world_ras: np.ndarray) -> None:
        node = slicer.vtkMRMLMarkupsFiducialNode()
        links.add_companion(node, self._segmentation, _MARKER_ROLE)
        node.AddControlPoint(world_ras.tolist())
        node.SetLocked(True)
        display = node.GetDisplayNode()
        display.SetGlyphType(display.CrossDot2D)
        display.SetUseGlyphScale(False)
        display.SetGlyphSize(_MARKER_MM)
        display.SetSelectedColor(1, 1, 1)
        display.SetPointLabelsVisibility(False)
