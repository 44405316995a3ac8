"""Writing an RT Structure Set as IHE-RO's profile and old planning systems want it. It is always UNAPPROVED."""

import json
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import count
from textwrap import shorten
from typing import Any

from pydicom.dataset import Dataset
from pydicom.uid import generate_uid

from prostateseg.errors import InputError
from prostateseg.grid import Grid
from prostateseg.io.contours.belonging import scan_key
from prostateseg.io.contours.datasets import add_note, code, copied, encoded, item, new_series, note_in
from prostateseg.io.contours.rois import axes_note, referable_series, unused_name
from prostateseg.io.contours.rtstruct_contours import cited_image, contours_of
from prostateseg.io.contours.rtstruct_read import FLAG_LINE, contours_key
from prostateseg.io.dicom.headers import MAKER, RTSTRUCT_CLASS
from prostateseg.masks import Mask, PackedMask
from prostateseg.result import Algorithm, Flag, Roi
from prostateseg.scan import Scan, Series
from prostateseg.structures import EXTERNAL, kind_by_name, name_key

_NOTICE = "Research software, not a medical device. Review every contour before use."
_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"
_LONG_TEXT, _LONG_STRING = 1024, 64  # the most characters in an ST and an LO
_PLAIN = str.maketrans("–—−×‘’“”", "---x''\"\"")  # a flag's typography must not force UTF-8 on an old system
_BODY_NAMES = ("external", "body")
_ROI_SEQUENCES = ("StructureSetROISequence", "ROIContourSequence", "RTROIObservationsSequence")
# What a structure set says of its own approval and making, which is not true of one that is made from it.
_NOT_INHERITED = """
    ReviewDate ReviewTime ReviewerName InstanceCreatorUID DeviceSerialNumber StationName DigitalSignaturesSequence
    MACParametersSequence
"""


def structure_set(
    scan: Scan,
    rois: Sequence[Roi],
    flags: Sequence[Flag] = (),
    axes: str | None = None,
    *,
    base: Dataset | None = None,
    replaces: Dataset | None = None,
) -> bytes:
    """Return the file of these structures on the scan's original slices.

    `axes` are those that the user gave. The file inherits the label and the other attributes of `base`, and names
    `replaces`, or else `base`, as its predecessor.
    """
    series = referable_series(scan)
    dataset = _without_rois(series, flags, base)
    if predecessor := replaces or base:
        cited = item(ReferencedSOPClassUID=RTSTRUCT_CLASS, ReferencedSOPInstanceUID=predecessor.SOPInstanceUID)
        dataset.PredecessorStructureSetSequence = [cited]
    add_note(dataset, json.dumps({"voxels": scan_key(scan).voxels, "axes": axes_note(axes, scan)}))
    for roi, number in zip(_named_and_typed(rois), _numbers(rois), strict=True):
        for keyword, each in zip(_ROI_SEQUENCES, _items(roi, number, scan, flags), strict=True):
            dataset[keyword].value.append(each)
    observations = dataset.RTROIObservationsSequence
    observation_numbers = _unique([each.get("ObservationNumber") for each in observations])
    for each, number in zip(observations, observation_numbers, strict=True):
        each.ObservationNumber = number
    if not any("ContourSequence" in shape for shape in dataset.ROIContourSequence):
        raise InputError("There are no contours on the scan's slices to write.")
    return encoded(dataset, series.header.get("SpecificCharacterSet", ""))


def _without_rois(series: Series, flags: Sequence[Flag], base: Dataset | None) -> Dataset:
    dataset = item(StructureSetLabel=MAKER, StructureSetName=MAKER)
    if base:
        dataset = copied(base, without=[*_ROI_SEQUENCES, *_NOT_INHERITED.split()])
    earlier_text = FLAG_LINE.sub("", dataset.get("StructureSetDescription") or "").replace(_NOTICE, "").strip()
    attributes = new_series(series.header)
    frame_uid = attributes["FrameOfReferenceUID"]
    images = item(SeriesInstanceUID=series.header.get("SeriesInstanceUID"))
    images.ContourImageSequence = [cited_image(series, uid) for uid in dict.fromkeys(series.instance_uids)]
    study = item(ReferencedSOPClassUID=_STUDY_CLASS, ReferencedSOPInstanceUID=attributes["StudyInstanceUID"])
    study.RTReferencedSeriesSequence = [images]
    frames = dataset.get("ReferencedFrameOfReferenceSequence", [])
    frames = [each for each in frames if each.get("FrameOfReferenceUID") != frame_uid]
    frames.insert(0, item(FrameOfReferenceUID=frame_uid, RTReferencedStudySequence=[study]))
    ours = item(
        **attributes,
        **{keyword: [] for keyword in _ROI_SEQUENCES},
        SOPClassUID=RTSTRUCT_CLASS,
        SOPInstanceUID=generate_uid(None),
        InstanceNumber=1,
        Modality="RTSTRUCT",
        SeriesNumber=1,
        SeriesDescription=f"{MAKER} contours, unapproved" + (", FLAGGED" if flags else ""),
        OperatorsName="",
        StructureSetDescription=_described(f"{_NOTICE} {earlier_text}".strip(), flags),
        StructureSetDate=attributes["SeriesDate"],
        StructureSetTime=attributes["SeriesTime"],
        ReferencedFrameOfReferenceSequence=frames,
        ApprovalStatus="UNAPPROVED",
    )
    dataset.update(ours)
    return dataset


def _numbers(rois: Sequence[Roi]) -> list[int]:
    """Return each structure's ROI number. One that had a number keeps it, since plans and other ROIs refer to it."""
    return _unique([roi.original.items[0].ROINumber if roi.original and roi.original.items else None for roi in rois])


def _unique(wanted: Sequence[int | None]) -> list[int]:
    """Return the numbers, with new ones for those that are missing or repeated."""
    unused = count(max((int(number or 0) for number in wanted), default=0) + 1)
    return [next(unused) if number is None or number in wanted[:n] else int(number) for n, number in enumerate(wanted)]


def _named_and_typed(rois: Sequence[Roi]) -> list[Roi]:
    """Give each structure a name that DICOM allows and no other has, a type and an algorithm."""
    done: list[Roi] = []
    for roi in rois:
        name = _cut(re.sub(r"[\x00-\x1f]+", " ", roi.name).replace("\\", "/"), _LONG_STRING) or "Unnamed"
        if name != unused_name(name, (each.name for each in done)):
            name = unused_name(_cut(name, _LONG_STRING - 5), (each.name for each in (*done, *rois)))
        is_body = name_key(roi.name) in _BODY_NAMES and all(each.kind != EXTERNAL for each in (*rois, *done))
        kind = roi.kind or (EXTERNAL if is_body else kind_by_name(roi.name))
        # Of DICOM's three terms, this one claims least about a structure whose making is unknown.
        done.append(replace(roi, name=name, kind=kind, algorithm=roi.algorithm or Algorithm.SEMIAUTOMATIC))
    return done


def _items(roi: Roi, number: int, scan: Scan, flags: Sequence[Flag]) -> tuple[Dataset, Dataset, Dataset]:
    """Return a structure's item in each of the three sequences, with every attribute that it was read with."""
    entry, shape, observation = Dataset(), Dataset(), Dataset.from_json(dict(roi.attributes))
    if roi.original and roi.original.items:
        entry, shape, observation = (copied(each, without=["ContourSequence"]) for each in roi.original.items)
    if not roi.unedited and "ROIVolume" in entry:
        del entry.ROIVolume
    if not roi.original or roi.original.placed:
        entry.ReferencedFrameOfReferenceUID = referable_series(scan).header["FrameOfReferenceUID"]
    entry.update(item(ROINumber=number, ROIName=roi.name, ROIGenerationAlgorithm=str(roi.algorithm)))
    own_flags = [flag for flag in flags if flag.structure == (roi.organ.name if roi.organ else roi.name)]
    text = f"Review state: {roi.state}. {roi.description}".strip() if roi.state else roi.description
    if text or own_flags or not roi.unedited or entry.get("ROIDescription"):
        entry.ROIDescription = _described(text, own_flags)

    shape.update(item(ReferencedROINumber=number, ROIDisplayColor=[int(value) for value in roi.colour]))
    if contours := contours_of(roi, scan):
        shape.ContourSequence = contours
    if (note := _note(roi, scan, contours)) or note_in(entry):
        add_note(entry, json.dumps(note))

    observation.update(item(ReferencedROINumber=number, RTROIInterpretedType=roi.kind))
    observation.setdefault("ROIInterpreter", "")
    organ = roi.organ
    if organ and organ.code and "RTROIIdentificationCodeSequence" not in observation:
        coded = code(*organ.code)
        if organ.side:
            coded.SegmentedPropertyTypeModifierCodeSequence = [code(*organ.side)]
        observation.setdefault("SegmentedPropertyCategoryCodeSequence", [code("123037004", "Anatomical Structure")])
        observation.RTROIIdentificationCodeSequence = [coded]
    return entry, shape, observation


def _note(roi: Roi, scan: Scan, contours: Sequence[Dataset]) -> dict[str, Any]:
    """Return what DICOM has no attribute for."""
    note: dict[str, Any] = {"organ": roi.organ and {roi.name: roi.organ.name}, "recipe": roi.recipe}
    grid = Grid.of(scan.image)
    if roi.recipe and roi.kind != EXTERNAL and len(scan.slice_levels_mm()) != grid.shape[0]:
        # Contours on these slices do not give the same voxels again, which would pass for an edit by hand.
        note |= {"mask": asdict(PackedMask.of(Mask.on(grid, roi.mask))), "shape": grid.shape}
        note["contours"] = contours_key(contours)
    return {key: value for key, value in note.items() if value}


def _cut(text: str, length: int) -> str:
    return text.encode()[:length].decode(errors="ignore").strip()  # old systems count bytes


def _described(text: str, flags: Sequence[Flag]) -> str:
    """Return the text, then a line for each flag. Where they do not all fit, each gives up its last words."""
    lines = [f"[{flag.code}{' ' + flag.structure if flag.structure else ''}] {flag.message}" for flag in flags]
    lines = [unicodedata.normalize("NFKD", line.translate(_PLAIN)).encode("ascii", "ignore").decode() for line in lines]
    text = _cut(text, _LONG_TEXT // 2 if flags else _LONG_TEXT)
    for width in range(_LONG_TEXT, 30, -10):
        joined = "\r\n".join([text, *(shorten(line, width, placeholder="...") for line in lines)])
        if len(joined.encode()) <= _LONG_TEXT:
            break
    return _cut(joined, _LONG_TEXT)
