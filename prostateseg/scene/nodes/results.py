"""A result in the scene: one segmentation, which carries all that is known of its run in attributes."""

import base64
import json
import re
import zlib
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import SimpleITK as sitk
import slicer

from prostateseg.errors import InputError
from prostateseg.grid import Grid
from prostateseg.io.contours.rois import axes_note
from prostateseg.io.contours.segment_tags import AXES_TAG, flag_tags
from prostateseg.masks import EMPTY
from prostateseg.result import UNCLEAR_AXES, Flag
from prostateseg.scan import Scan
from prostateseg.scene.nodes import links, segments, volumes
from prostateseg.scene.worker.delivery import Delivery, Placed, Stored
from prostateseg.scene.worker.stack import matrix_of
from prostateseg.structures import BY_NAME

FORMAT_VERSION = 2
BUILT_IN = "the built-in model"
BONES_ATTRIBUTE = "prostateseg.boneLabels"
_UNCERTAINTY_ATTRIBUTE = "prostateseg.uncertainty"
_RESULT_ATTRIBUTE = "prostateseg.result"
_OPPOSITE = str.maketrans("LRPASI", "RLAPIS")
_OTHER_END = {"apex": "base", "base": "apex"}
_UNCERTAINTY_STEPS = 50  # few enough to compress well


def add_result(delivery: Delivery, volume: Any) -> Any:
    """Add a new segmentation of the volume, and return it. Nothing is replaced."""
    name = slicer.mrmlScene.GenerateUniqueName(f"{volume.GetName()} contours")
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", name)
    node.CreateDefaultDisplayNodes()
    node.SetAndObserveTransformNodeID(volume.GetTransformNodeID())  # first: the geometry is taken relative to it
    node.SetReferenceImageGeometryParameterFromVolumeNode(volume)
    for organ, mask in delivery.masks.items():
        segments.add_segment(node, organ, BY_NAME[organ].colour, mask, volumes.ijk_to_ras(volume))
        segments.set_tags(node, organ, delivery.tags[organ])
    store(node, delivery.stored)
    if delivery.uncertainty is not None:
        steps = np.rint(np.clip(delivery.uncertainty.voxels, 0, 1) * _UNCERTAINTY_STEPS)
        _store_image(node, _UNCERTAINTY_ATTRIBUTE, delivery.uncertainty._replace(voxels=steps))
    if delivery.bones is not None:
        _store_image(node, BONES_ATTRIBUTE, delivery.bones)
    links.link(node, volume)
    node.SetAttribute(links.MODALITY_ATTRIBUTE, delivery.modality)
    node.CreateClosedSurfaceRepresentation()
    display = node.GetDisplayNode()
    display.SetVisibility2DFill(False)  # a reviewer needs to see the image on both sides of the border
    display.SetSliceIntersectionThickness(2)
    display.SetOpacity3D(0.8)
    _list_beside(node, volume)
    return node


def modality_key(segmentation: Any) -> str:
    """Return the key of the modality that a result is of."""
    return segmentation.GetAttribute(links.MODALITY_ATTRIBUTE)


def show_only(segmentation: Any) -> None:
    """Show a result, and hide the others of its scan."""
    for node in links.results_of(links.volume_of(segmentation), modality_key(segmentation)):
        node.SetDisplayVisibility(node is segmentation)
        if node is not segmentation:
            for part in (*links.companions(node), *links.saved_bones(node)):
                part.SetDisplayVisibility(False)


def store(segmentation: Any, record: Stored) -> None:
    """Replace what a segmentation remembers of its run."""
    record = _turned(segmentation, record)
    segmentation.SetAttribute(_RESULT_ATTRIBUTE, json.dumps({"format_version": FORMAT_VERSION, **asdict(record)}))
    for segment_id in segments.all_segments(segmentation):  # for File > Save Data, which writes tags alone
        segments.set_tags(segmentation, segment_id, flag_tags(record.flags))


def stored(segmentation: Any) -> Stored:
    """Return what a segmentation remembers of its run."""
    if not segmentation.GetAttribute(_RESULT_ATTRIBUTE):
        raise InputError(f"“{segmentation.GetName()}” was not made by this module. Select contours that were.")
    record = json.loads(segmentation.GetAttribute(_RESULT_ATTRIBUTE))
    version = record.pop("format_version")
    if version > FORMAT_VERSION:
        raise InputError(f"“{segmentation.GetName()}” was made by a later version of this extension. Upgrade it.")
    if version == 1:
        record = _from_format_1(record)
    return _turned(segmentation, Stored(**record | {"flags": [Flag(**flag) for flag in record["flags"]]}))


def _turned(segmentation: Any, record: Stored) -> Stored:
    """Convert the axes between the slices' order as contoured, which is how they are kept, and as it now is."""
    volume = links.volume_of(segmentation)
    if not (record.axes and volume and links.has_slices_reversed(segmentation, volume)):
        return record
    return replace(record, axes=record.axes[:2] + record.axes[2].translate(_OPPOSITE))


def give_axes(segmentation: Any, axes: str) -> None:
    """Record where the user says that an ultrasound's axes point, in the place of any guess."""
    record = stored(segmentation)
    flags = [flag for flag in record.flags if flag.code != UNCLEAR_AXES]
    if ("S" in axes) != ("S" in (record.axes or axes)):
        flags = [_with_ends_exchanged(flag) if flag.code == "cut_off" else flag for flag in flags]
    store(segmentation, replace(record, axes=axes, axes_given=True, flags=flags))
    one_voxel = Scan(EMPTY.image(volumes.stack_of(links.volume_of(segmentation)).regular_grid))
    for segment_id in segments.all_segments(segmentation):
        segments.set_tags(segmentation, segment_id, {AXES_TAG: axes_note(axes, one_voxel)})


def _with_ends_exchanged(flag: Flag) -> Flag:
    return replace(flag, message=re.sub("apex|base", lambda end: _OTHER_END[end[0]], flag.message))


def _from_format_1(record: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had these facts in its provenance, its planes as nodes, and an option's name in one flag."""
    provenance = record["provenance"]
    by_clinic = bool((provenance.get("model") or {}).get("site_cases"))
    return record | {
        "flags": [flag | {"message": flag["message"].replace("; --axes sets them", "")} for flag in record["flags"]],
        "model_name": "a clinic's model" if by_clinic else BUILT_IN,
        "extents": {name: organ.extent(by_clinic) for name, organ in BY_NAME.items()},
        "axes": provenance.get("axes"),
        "axes_given": bool(provenance.get("settings", {}).get("axes")),
        "cut_off": provenance.get("cut_off", []),
        "planes": {},
    }


def model_name(segmentation: Any) -> str:
    """Return the name of the model that drew these contours."""
    try:
        return stored(segmentation).model_name
    except InputError:  # the table says why
        return "an unknown model"


def note(segmentation: Any, key: str) -> str:
    """Return something that the panel keeps with these contours, such as the structure that is chosen."""
    return segmentation.GetAttribute(f"prostateseg.note.{key}") or ""


def set_note(segmentation: Any, key: str, text: str) -> None:
    """Keep something with these contours, in the scene."""
    segmentation.SetAttribute(f"prostateseg.note.{key}", text)


def stored_image(segmentation: Any, attribute: str) -> tuple[np.ndarray, np.ndarray] | None:
    """Return an image that a result carries, and the matrix from its (x, y, z) indices to the segmentation's RAS."""
    if not segmentation.GetAttribute(attribute):
        return None
    record = json.loads(segmentation.GetAttribute(attribute))
    values = np.frombuffer(zlib.decompress(base64.b64decode(record["values"])), np.uint8).reshape(record["shape"])
    return values, segments.drawn_ijk_to_ras(segmentation, links.volume_of(segmentation)) @ record["to_voxels"]


def uncertainty(segmentation: Any) -> sitk.Image | None:
    """Return the model's uncertainty, in the same millimetres as `volumes.grid_of` gives for the scan."""
    if not (image := stored_image(segmentation, _UNCERTAINTY_ATTRIBUTE)):
        return None
    (steps, index_to_ras), volume = image, links.volume_of(segmentation)
    ras_to_grid = matrix_of(volumes.grid_of(volume)) @ np.linalg.inv(volumes.ijk_to_ras(volume))
    matrix = (ras_to_grid @ index_to_ras)[:3]
    spacing_mm = np.linalg.norm(matrix[:, :3], axis=0)
    grid = Grid(steps.shape, matrix[:, 3], spacing_mm, matrix[:, :3] / spacing_mm)
    return grid.image(steps / np.float32(_UNCERTAINTY_STEPS))


def _store_image(segmentation: Any, attribute: str, image: Placed) -> None:
    """Keep it in an attribute: a hidden volume node would be skipped by the Save dialog, and outlive the contours."""
    packed = base64.b64encode(zlib.compress(image.voxels.astype(np.uint8).tobytes())).decode()
    record = {"shape": image.voxels.shape, "to_voxels": image.to_volume.tolist(), "values": packed}
    segmentation.SetAttribute(attribute, json.dumps(record))


def _list_beside(node: Any, volume: Any) -> None:
    """List the node under the volume's patient and study in the Data module."""
    tree = slicer.mrmlScene.GetSubjectHierarchyNode()
    if volume_item := tree.GetItemByDataNode(volume):
        parent = tree.GetItemParent(volume_item)
        tree.SetItemParent(tree.GetItemByDataNode(node) or tree.CreateItem(parent, node), parent)
