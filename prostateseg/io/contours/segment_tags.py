"""What a segment's tags hold of ours. Slicer keeps tags through every edit, and when it saves."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from urllib.parse import quote, unquote

import numpy as np
import SimpleITK as sitk

from prostateseg.io.contours.belonging import scan_key
from prostateseg.io.contours.rois import PHYSICAL_PROPERTIES, axes_note, digest
from prostateseg.result import Algorithm, Flag, Roi, ScanKey, State
from prostateseg.scan import Scan
from prostateseg.structures import BY_NAME, Colour, structure_named

SERIES_TAG, FLAGS_TAG, ORGAN_TAG = "prostateseg.series", "prostateseg.flags", "prostateseg.organ"
VOXELS_TAG, AXES_TAG, RECIPE_TAG = "prostateseg.voxels", "prostateseg.axes", "prostateseg.recipe"
_DESCRIPTION_TAG, _ROI_TAG = "prostateseg.description", "prostateseg.roi"
# Every tag that we write, since a vtkSegment cannot list its own from Python.
TAGS = (SERIES_TAG, VOXELS_TAG, AXES_TAG, FLAGS_TAG, ORGAN_TAG, RECIPE_TAG, _DESCRIPTION_TAG, _ROI_TAG)


def scan_tags(scan: Scan, flags: Iterable[Flag], axes: str | None = None) -> dict[str, str]:
    """Return the tags that every segment has, so that deleting one loses none. `axes` are those that the user gave."""
    key = scan_key(scan)
    tags = {SERIES_TAG: key.series, VOXELS_TAG: key.voxels, AXES_TAG: axes_note(axes, scan)}
    return {name: value for name, value in tags.items() if value} | flag_tags(flags)


def flag_tags(flags: Iterable[Flag]) -> dict[str, str]:
    """Return the tag that holds a result's flags."""
    return {FLAGS_TAG: quote(json.dumps([asdict(flag) for flag in flags]))}


def roi_tags(roi: Roi) -> dict[str, str]:
    """Return the tags of one structure. Its mask may be any crop of the segment's voxels."""
    facts = {"name": roi.name, "outline": _outline_key(roi.mask), "attributes": roi.attributes}
    facts |= {"kind": roi.kind, "algorithm": roi.algorithm, "state": roi.state}
    tags = {_ROI_TAG: quote(json.dumps(facts)), _DESCRIPTION_TAG: quote(roi.description), RECIPE_TAG: roi.recipe}
    if organ := roi.organ or structure_named(roi.name):
        tags |= {"TerminologyEntry": organ.terminology, ORGAN_TAG: quote(f"{organ.name}={roi.name}")}
    return {name: value for name, value in tags.items() if value}


def roi_of_tags(name: str, mask: sitk.Image, colour: Colour, tags: Mapping[str, str]) -> Roi:
    """Return a segment as a structure, allowing for its having been drawn, renamed or edited in Slicer."""
    organ_name, _, written_as = unquote(tags.get(ORGAN_TAG, "")).partition("=")
    facts = json.loads(unquote(tags.get(_ROI_TAG, "{}")))
    algorithm, state = facts.get("algorithm", "" if organ_name else Algorithm.MANUAL), facts.get("state", "")
    if facts and facts["outline"] != _outline_key(mask):
        algorithm = Algorithm.MANUAL if algorithm == Algorithm.MANUAL else Algorithm.SEMIAUTOMATIC
        state = State.EDITED
    roi = Roi(name, mask, colour, algorithm=algorithm, state=state, recipe=tags.get(RECIPE_TAG, ""))
    attributes = facts.get("attributes", {})
    if name != facts.get("name", written_as):  # it may now be anything, but a density override is for its voxels
        return replace(roi, attributes={tag: value for tag, value in attributes.items() if tag == PHYSICAL_PROPERTIES})
    organ, description = BY_NAME.get(organ_name), unquote(tags.get(_DESCRIPTION_TAG, ""))
    return replace(roi, organ=organ, kind=facts.get("kind", ""), description=description, attributes=attributes)


def key_in(tags: Mapping[str, str]) -> ScanKey:
    """Return the key of the scan that a segment was made on."""
    return ScanKey(tags.get(SERIES_TAG, ""), tags.get(VOXELS_TAG, ""))


def flags_in(tags: Mapping[str, str]) -> list[Flag]:
    """Return the flags that a segment carries."""
    flags = json.loads(unquote(tags.get(FLAGS_TAG, "[]")))
    return [Flag(flag["code"], flag["message"], flag["structure"]) for flag in flags]


def _outline_key(mask: sitk.Image) -> str:
    """Return a key that any stroke of a brush changes, and that cropping or reordering the axes does not."""
    voxels = sitk.GetArrayViewFromImage(mask) != 0
    areas = [voxels.sum(axis=across, dtype=np.int64) for across in ((1, 2), (0, 2), (0, 1))]
    return digest(repr(sorted(int(each @ each) for each in areas)))
