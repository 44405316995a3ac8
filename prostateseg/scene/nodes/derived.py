"""A protocol's structures in the scene, which follow every edit of their sources."""

from dataclasses import replace
from typing import Any

import slicer

from prostateseg.errors import InputError
from prostateseg.io.contours.segment_tags import AXES_TAG, RECIPE_TAG, SERIES_TAG, VOXELS_TAG, roi_tags
from prostateseg.io.volumes import grey
from prostateseg.masks import EMPTY, Mask
from prostateseg.protocols.derive import EDITED, LEFT_OUT, derive
from prostateseg.protocols.files import Protocol, parse_protocol
from prostateseg.protocols.recipe import Stamp
from prostateseg.result import Algorithm, Flag, Result, Roi, has_flag
from prostateseg.scan import Scan
from prostateseg.scene.nodes import links, results, segments, volumes
from prostateseg.scene.nodes.contents import Contents, tags_of
from prostateseg.scene.worker.stack import Stack
from prostateseg.structures import EXTERNAL, PTV

_FOLLOWS, _BY_HAND = "follows", "by hand"
_SCAN_TAGS = (SERIES_TAG, VOXELS_TAG, AXES_TAG)


def remark(segmentation: Any, segment_id: str) -> str:
    """Return a word on whether a derived structure still follows its sources, or nothing for any other."""
    if not segments.tag(segments.all_segments(segmentation)[segment_id], RECIPE_TAG):
        return ""
    return _FOLLOWS if segments.is_automatic(segmentation, segment_id) else _BY_HAND


def show_while_chosen(segmentation: Any, chosen_id: str) -> None:
    """Show the chosen segment, and hide the derived ones that would only cover the organs' borders. A PTV stays."""
    display = segmentation.GetDisplayNode()
    with slicer.util.NodeModify(display):
        for segment_id, segment in segments.all_segments(segmentation).items():
            stamp = Stamp.of_text(segments.tag(segment, RECIPE_TAG))
            if segment_id == chosen_id or (stamp and stamp.recipe.kind != PTV):
                display.SetSegmentVisibility(segment_id, segment_id == chosen_id)


def use_protocol(segmentation: Any, protocol: Protocol | None, name: str) -> None:
    """Make a protocol's structures, in the place of an earlier one's. What someone has edited stays, as their own."""
    ids = segments.ids_by_key(segmentation)
    remarks = {key: remark(segmentation, segment_id) for key, segment_id in ids.items()}
    earlier = [key for key in ids if remarks[key] == _FOLLOWS]
    before = Contents(segmentation).result()
    drawn = {key: replace(roi, recipe="") for key, roi in before.rois.items() if key not in earlier}
    flags = [flag for flag in before.flags if flag.structure not in earlier and flag.code not in (LEFT_OUT, EDITED)]
    after = _derived(segmentation, replace(before, rois=drawn, flags=flags), protocol)
    for key, segment_id in ids.items():
        if remarks[key] == _BY_HAND:
            segments.set_tags(segmentation, segment_id, {RECIPE_TAG: ""})
        elif key not in after.rois:
            segmentation.RemoveSegment(segment_id)
    _write(segmentation, before, after)
    results.set_note(segmentation, "protocol", name)
    results.set_note(segmentation, "protocol_text", protocol.text if protocol else "")


def flag_refusal(segmentation: Any, error: InputError) -> None:
    """Say with the contours why their protocol could not be applied."""
    stored, flag = results.stored(segmentation), Flag(LEFT_OUT, f"The protocol was not applied. {error.cause}")
    results.store(segmentation, replace(stored, flags=[*stored.flags, flag]))


def _still_to_make(segmentation: Any) -> Protocol | None:
    """Return the part of the protocol that was left out, since its sources may have been drawn by now."""
    left_out = {flag.structure for flag in results.stored(segmentation).flags if flag.code == LEFT_OUT}
    if not (left_out and (text := results.note(segmentation, "protocol_text"))):
        return None
    protocol = parse_protocol(text, results.note(segmentation, "protocol"))
    return replace(protocol, recipes={name: recipe for name, recipe in protocol.recipes.items() if name in left_out})


class Derivation:
    """Keeps one segmentation's derived structures up to date, at no cost while nothing has changed."""

    def __init__(self, segmentation: Any) -> None:
        self._segmentation, self.contents = segmentation, Contents(segmentation)
        self._settled: object = None
        self._made: set[tuple[str, str]] = set()  # each segment's ID with each fingerprint that its recipe has given

    def refresh(self) -> None:
        """Make again each structure whose sources have changed."""
        segmentation, left_out = self._segmentation, _still_to_make(self._segmentation)
        derived_ids = [each for each in segments.all_segments(segmentation) if remark(segmentation, each)]
        if not (derived_ids or left_out) or self._state() == self._settled:
            return
        for segment_id in derived_ids:  # Undo brings back what a recipe once gave, and that is no edit by hand
            if (segment_id, segments.fingerprint(segmentation, segment_id)) in self._made:
                segments.mark_automatic(segmentation, segment_id)
        self._remember(derived_ids)
        before = self.contents.result()
        _write(segmentation, before, _derived(segmentation, to_be_made_again(before), left_out))
        self._remember(derived_ids)
        self._settled = self._state()

    def _remember(self, derived_ids: list[str]) -> None:
        following = (each for each in derived_ids if segments.is_automatic(self._segmentation, each))
        self._made |= {(each, segments.fingerprint(self._segmentation, each)) for each in following}

    def _state(self) -> object:
        ids = segments.ids_by_key(self._segmentation)
        fingerprints = {key: segments.fingerprint(self._segmentation, ids[key]) for key in ids}
        steps_mm = volumes.stack_of(links.volume_of(self._segmentation)).steps_mm.round(4).tolist()
        return fingerprints, steps_mm, results.stored(self._segmentation).axes


def to_be_made_again(result: Result) -> Result:
    """Return a result with each structure emptied that follows its sources.

    A recipe's own digest would take one for edited once it has been to an uneven series' slices and back.
    """
    rois = dict(result.rois)
    for key, roi in result.rois.items():
        if roi.recipe and roi.algorithm == Algorithm.AUTOMATIC and roi.kind != EXTERNAL:
            rois[key] = replace(roi, mask=EMPTY.image(result.grid))
    return replace(result, rois=rois)


def _derived(segmentation: Any, result: Result, protocol: Protocol | None) -> Result:
    volume = links.volume_of(segmentation)
    # Only the body's outline needs the voxels, and that is made just once.
    wants_body = protocol is not None and any(recipe.kind == EXTERNAL for recipe in protocol.recipes.values())
    lost_body = any(roi.kind == EXTERNAL and roi.mask.GetNumberOfPixels() == 1 for roi in result.rois.values())
    stack = volumes.stack_of(volume)
    image = stack.image(grey(volumes.voxels_of(volume))) if wants_body or lost_body else EMPTY.image(result.grid)
    return derive(result, Scan(image, orientation_known=not has_flag(result.flags, "no_orientation")), protocol)


def _write(segmentation: Any, before: Result, after: Result) -> None:
    """Put what has been made into the segments, and empty those that can no longer be made."""
    volume, ids = links.volume_of(segmentation), segments.ids_by_key(segmentation)
    stack = volumes.stack_of(volume)
    for key, roi in after.rois.items():
        if roi is before.rois.get(key) or not roi.recipe:
            continue
        if key not in ids:
            ids[key] = _add_segment(segmentation, roi, stack)
        elif roi.algorithm == Algorithm.AUTOMATIC:
            _replace_voxels(segmentation, ids[key], stack.gather_mask(roi.mask))
        segments.set_tags(segmentation, ids[key], roi_tags(roi))
    for key in (before.rois.keys() - after.rois.keys()) & ids.keys():
        _replace_voxels(segmentation, ids[key], EMPTY)
    # The table says which derived structures were edited, and moves no button to do so.
    own = {key for key, roi in after.rois.items() if not roi.recipe}
    flags = [flag for flag in after.flags if flag.code != EDITED or flag.structure in own]
    results.store(segmentation, replace(results.stored(segmentation), flags=flags))


def _add_segment(segmentation: Any, roi: Roi, stack: Stack) -> str:
    index_to_ras = volumes.ijk_to_ras(links.volume_of(segmentation))
    sibling = tags_of(next(iter(segments.all_segments(segmentation).values()), slicer.vtkSegment()))
    mask, surface = stack.gather_mask(roi.mask), roi.kind != EXTERNAL  # meshing the body would take seconds
    segment_id = segments.add_segment(segmentation, roi.name, roi.colour, mask, index_to_ras, surface)
    segments.set_tags(segmentation, segment_id, {key: sibling[key] for key in _SCAN_TAGS if key in sibling})
    display = segmentation.GetDisplayNode()
    with slicer.util.NodeModify(display):
        display.SetSegmentVisibility3D(segment_id, False)  # it would hide the organs inside it
        display.SetSegmentVisibility(segment_id, roi.kind == PTV)
    return segment_id


def _replace_voxels(segmentation: Any, segment_id: str, mask: Mask) -> None:
    volume = links.volume_of(segmentation)
    old = segments.read_mask(segmentation, segment_id, volume)
    if old.window != mask.window or (old.voxels != mask.voxels).any():
        segments.write_mask(segmentation, segment_id, volume, mask)
    segments.mark_automatic(segmentation, segment_id)
