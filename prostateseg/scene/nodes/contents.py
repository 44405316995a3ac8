"""A segmentation as the Result that the rest of the package works on."""

from dataclasses import replace
from typing import Any

from prostateseg.io.contours.segment_tags import TAGS, roi_of_tags
from prostateseg.protocols.recipe import Stamp
from prostateseg.result import Algorithm, Result, Roi
from prostateseg.scene.nodes import links, results, segments, volumes
from prostateseg.scene.nodes.review_state import state_of
from prostateseg.scene.worker.stack import Stack
from prostateseg.structures import BY_NAME


def tags_of(segment: Any) -> dict[str, str]:
    """Return the tags that a segment shares with a `.seg.nrrd`."""
    return {key: value for key in TAGS if (value := segments.tag(segment, key))}


class Contents:
    """Reads one segmentation again and again. A segment that has not changed, such as the body, is read once."""

    def __init__(self, segmentation: Any) -> None:
        self._segmentation = segmentation
        self._read: dict[str, tuple[object, Roi]] = {}  # each segment's Roi, with all that it was made from

    def result(self) -> Result:
        """Return every segment as it now stands, in the world and on the regular grid that the engine saw."""
        volume, stored = links.volume_of(self._segmentation), results.stored(self._segmentation)
        segments.check_together(self._segmentation, volume)
        stack, ids = volumes.stack_of(volume), segments.ids_by_key(self._segmentation)
        rois = {key: self._roi(key, segment_id, stack) for key, segment_id in ids.items()}
        modality = results.modality_key(self._segmentation)
        result = Result(rois, stack.regular_grid, modality, stored.flags, stored.confidence)
        return replace(result, axes=stored.axes, axes_given=stored.axes_given, cut_off=stored.cut_off)

    def _roi(self, key: str, segment_id: str, stack: Stack) -> Roi:
        segmentation, segment = self._segmentation, segments.all_segments(self._segmentation)[segment_id]
        colour, tags, place = segments.colour_of(segment), tags_of(segment), stack.corners_mm().tobytes()
        source = segment.GetName(), segments.fingerprint(segmentation, segment_id), tags, place
        if segment_id not in self._read or self._read[segment_id][0] != source:
            mask = segments.read_mask(segmentation, segment_id, links.volume_of(segmentation))
            self._read[segment_id] = source, roi_of_tags(segment.GetName(), stack.mask_image(mask), colour, tags)
        if segments.is_automatic(segmentation, segment_id):
            algorithm = Algorithm.AUTOMATIC
        else:
            algorithm = Algorithm.SEMIAUTOMATIC if segments.tag(segment, segments.AUTOMATIC_TAG) else Algorithm.MANUAL
        roi = replace(self._read[segment_id][1], colour=colour, organ=BY_NAME.get(key))
        if stamp := Stamp.of_text(roi.recipe):  # under any name, it is what its recipe makes
            roi = replace(roi, kind=stamp.recipe.kind)
        if roi.organ and not roi.description and algorithm != Algorithm.MANUAL:  # renamed, or of format 1
            roi = replace(roi, description=results.stored(segmentation).extents.get(key, ""))
        return replace(roi, algorithm=algorithm, state=state_of(segmentation, segment_id))
