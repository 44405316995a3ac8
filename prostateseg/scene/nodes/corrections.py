"""A segmentation's history of edits: the scene's side of `correct.history`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import slicer

from prostateseg.correct.history import History, Step
from prostateseg.io.volumes import grey
from prostateseg.masks import Mask
from prostateseg.model import Model
from prostateseg.result import Point
from prostateseg.scene.nodes import links, segments, views, volumes
from prostateseg.scene.nodes.derived import Derivation

QUICK_SURFACE_VOXELS = 1_500_000  # Slicer takes a tenth of a second to mesh a box of this size again
_ATTRIBUTE = "prostateseg.corrections"

_open: dict[Any, "Corrections"] = {}  # by segmentation, so that Undo outlasts a look at another patient


def corrections_of(segmentation: Any) -> "Corrections":
    """Return a result's one history."""
    for node, history in list(_open.items()):
        if not node.GetScene() or links.volume_of(node) is not history.volume:
            del _open[node]
    if segmentation not in _open:
        _open[segmentation] = Corrections(segmentation, links.volume_of(segmentation))
    return _open[segmentation]


class Corrections:
    """Applies clicks and end slices to the segments, and undoes any edit. Derived structures follow each change."""

    def __init__(self, segmentation: Any, volume: Any) -> None:
        segments.check_together(segmentation, volume)
        self.segmentation, self.volume = segmentation, volume
        self.derivation = Derivation(segmentation)
        self._fingerprints: dict[str, str] = {}  # of the segments as the history knows them, by key
        self._surface_is_off = False
        self.derivation.refresh()
        masks = {key: mask for key, mask in self._changed_masks().items() if mask is not None}
        self.history = History(masks, volumes.grid_of(volume), segmentation.GetAttribute(_ATTRIBUTE))

    def clicks(self, segment_id: str) -> list[Step]:
        """Return the clicks that were made on a segment."""
        key = self._key(segment_id)
        return [step for step in self.history.steps if step.organ == key and not step.end]

    def click_at(self, segment_id: str, world_ras: np.ndarray) -> Step:
        """Return the step for a click in a view."""
        normal_ras = views.clicked_normal(self.volume, world_ras)
        normal = None if normal_ras is None else tuple((normal_ras * volumes.FLIP).tolist())
        return Step(self._key(segment_id), volumes.world_ras_to_voxel(self.volume, world_ras), normal)

    def end_at(self, segment_id: str, index_zyx: Point, direction: tuple[int, int]) -> Step:
        """Return the step that makes a voxel's slice the last one in that direction."""
        return Step(self._key(segment_id), index_zyx, end=direction)

    def change(
        self, add: Sequence[Step] = (), remove: Sequence[Step] = (), model: Model | None = None, merge: bool = False
    ) -> None:
        """Remove steps and add others as one edit, or as part of the last with `merge`. A refusal changes nothing."""
        self.catch_up()
        voxels, grid = volumes.voxels_of(self.volume), volumes.grid_of(self.volume)
        self._show(self.history.change(grid, lambda window: grey(voxels[window]), add, remove, model, merge))

    def undo(self) -> None:
        """Take back the last edit, whatever tool made it."""
        self.catch_up()
        self._show(self.history.undo())

    def redo(self) -> None:
        """Make the edit that was last taken back again."""
        self.catch_up()
        self._show(self.history.redo())

    def catch_up(self, merge: bool = False) -> None:
        """Take in edits that were made in any other way, as one more edit or as part of the last."""
        self.derivation.refresh()
        known = self._fingerprints
        masks = self._changed_masks()
        if self._fingerprints != known:
            self.history.catch_up(masks, volumes.grid_of(self.volume), merge)
            self.segmentation.SetAttribute(_ATTRIBUTE, self.history.record())

    def restore_surface(self) -> None:
        """Bring back the 3D surface, if it was switched off to keep the slice views quick."""
        if self._surface_is_off and self.segmentation.GetScene() is not None:
            self.segmentation.CreateClosedSurfaceRepresentation()
        self._surface_is_off = False

    def _key(self, segment_id: str) -> str:
        return next(key for key, each in segments.ids_by_key(self.segmentation).items() if each == segment_id)

    def _changed_masks(self) -> dict[str, Mask | None]:
        """Return the mask of each segment that has changed since the last call, and None for the others."""
        ids = segments.ids_by_key(self.segmentation)
        now = {key: segments.fingerprint(self.segmentation, segment_id) for key, segment_id in ids.items()}
        changed = [key for key in ids if now[key] != self._fingerprints.get(key)]
        masks = {key: segments.read_mask(self.segmentation, ids[key], self.volume) for key in changed}
        self._fingerprints = now
        return dict.fromkeys(ids) | masks

    def _show(self, masks: Mapping[str, Mask]) -> None:
        ids = segments.ids_by_key(self.segmentation)
        for key, mask in masks.items():
            if mask.voxels.size > QUICK_SURFACE_VOXELS:
                self._switch_surface_off()
            segments.write_mask(self.segmentation, ids[key], self.volume, mask)
            self._fingerprints[key] = segments.fingerprint(self.segmentation, ids[key])
        self.segmentation.SetAttribute(_ATTRIBUTE, self.history.record())
        self.catch_up(merge=True)

    def _switch_surface_off(self) -> None:
        content = self.segmentation.GetSegmentation()
        surface = slicer.vtkSegmentationConverter.GetClosedSurfaceRepresentationName()
        if content.ContainsRepresentation(surface) and content.GetSourceRepresentationName() != surface:
            self.segmentation.RemoveClosedSurfaceRepresentation()
            self._surface_is_off = True
