"""Reading an RT Structure Set. Contours are placed by their coordinates, whatever images they cite."""

import hashlib
import json
import re
import zlib
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pydicom import dcmread
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset

from prostateseg.errors import InputError
from prostateseg.grid import Grid
from prostateseg.io.contours.belonging import check_keys
from prostateseg.io.contours.datasets import contour_text, copied, item, note_in
from prostateseg.io.contours.rois import ContourSet, StoredRoi, axes_in
from prostateseg.io.contours.rtstruct_masks import Contour, losses, rasterised
from prostateseg.io.dicom.headers import MAKER, Header, parsing, read_header, referenced_series
from prostateseg.io.formats import damaged
from prostateseg.masks import EMPTY, PackedMask
from prostateseg.result import GREY, Flag, Loss, Original, Roi, ScanKey
from prostateseg.scan import Scan
from prostateseg.structures import BY_NAME, PTV, STRUCTURES, Structure

MAX_MB = 1000
FLAG_LINE = re.compile(r"^\[(\w+) ?([^\]]+)?\] ?(.*?)\r?$", re.MULTILINE)
_STATE = re.compile(r"^Review state: (\w+)\. ?")
_UNDEFINED_LENGTH = 0xFFFFFFFF
# What an observation says of the tissue. Unlike its other attributes these name no person, so any format may keep them.
_MEANINGS = """
    ROIPhysicalPropertiesSequence MaterialID RTROIIdentificationCodeSequence SegmentedPropertyCategoryCodeSequence
    AnatomicRegionSequence TherapeuticRoleCategoryCodeSequence TherapeuticRoleTypeCodeSequence
"""


def read_rtstruct(path: Path, scan: Scan) -> ContourSet:
    """Return a structure set's regions and flags. Refuse one that was drawn on another scan."""
    dataset = _whole_dataset(path)
    with parsing(path):
        if not _belongs(Header(path, dataset), scan):
            raise _of_another_series(path)
        is_ours, note = dataset.get("Manufacturer") == MAKER, json.loads(note_in(dataset) or "{}")
        if scan.series is None:
            check_keys(path, [ScanKey("", note.get("voxels", ""))], scan)
        shapes = _by_number(dataset.ROIContourSequence)
        observations = _by_number(dataset.RTROIObservationsSequence)
        entries, frame = dataset.StructureSetROISequence, scan.header.get("FrameOfReferenceUID")
        if len({int(entry.ROINumber) for entry in entries}) < len(entries):
            raise InputError(f"In {path}, two structures have one ROI number, so their contours cannot be told apart.")
        in_frame = [bool(frame) and entry.get("ReferencedFrameOfReferenceUID") == frame for entry in entries]
        rois = []
        for entry, is_in_frame in zip(entries, in_frame, strict=True):
            shape, observation = (items.get(int(entry.ROINumber), Dataset()) for items in (shapes, observations))
            own_note = json.loads(note_in(entry) or "{}") if note else {}
            name = Header(path, entry).text("ROIName")
            noted_organ = BY_NAME.get(own_note.get("organ", {}).get(name))  # once it is renamed, it may be anything
            organ = _coded_organ(observation) if is_ours and not note else noted_organ
            # Where a structure set spans several frames of reference, only the scan's coordinates mean anything.
            placed = is_in_frame or not any(in_frame)
            load = partial(_read_roi, path, scan, (entry, shape, observation), own_note, organ, placed, is_ours)
            is_ptv = observation.get("RTROIInterpretedType") == PTV
            rois.append(StoredRoi(name, load, organ, is_ptv))
        lines = FLAG_LINE.findall(dataset.get("StructureSetDescription") or "") if is_ours else []
        flags = [Flag(code, message, structure or None) for code, structure, message in lines]
        flags += _patient_flags(Header(path, dataset), scan)
        return ContourSet(rois, flags, axes_in(note.get("axes", ""), scan), is_ours, dataset)


def rtstructs_among(files: Sequence[Path], scan: Scan) -> list[Path]:
    """Return the structure sets of this scan, each once. Refuses if there are some, and all are of other scans."""
    found = (header for header in map(read_header, files) if header.modality == "RTSTRUCT")
    headers = {_content_digest(header.path): header for header in found}.values()  # an edit may leave the UID as it was
    matching = [header.path for header in headers if not referenced_series(header) or _belongs(header, scan)]
    if headers and not matching:
        raise _of_another_series(next(iter(headers)).path)
    return matching


def contours_key(contours: Iterable[Dataset]) -> int:
    """Return a checksum of every point of some contours."""
    return zlib.crc32(b"|".join(map(contour_text, contours)))


def _content_digest(path: Path) -> bytes:
    with parsing(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _whole_dataset(path: Path) -> Dataset:
    header = read_header(path)
    if not header.modality:
        raise damaged(path)
    if header.modality != "RTSTRUCT":
        raise InputError(f"{path} is DICOM {header.modality}, not an RTSTRUCT.")
    if path.stat().st_size > MAX_MB * 10**6:
        raise InputError(f"{path} is too large for an RTSTRUCT: the limit is {MAX_MB} MB.")
    with parsing(path):
        dataset = dcmread(path, force=True)
        last = dataset.get_item(max(dataset.keys()))
    cut = isinstance(last, RawDataElement) and last.length not in (_UNDEFINED_LENGTH, len(last.value or b""))
    if cut or "RTROIObservationsSequence" not in dataset:  # which follows the contours
        raise damaged(path)
    return dataset


def _by_number(items: Sequence[Dataset]) -> dict[int, Dataset]:
    """Return one item for each ROI. RayStation leaves out those that are empty, and one ROI may have several."""
    joined: dict[int, Dataset] = {}
    for each in items:
        first = joined.setdefault(int(each.ReferencedROINumber), each)
        if first is each:
            continue
        for element in copied(each):
            if element.tag not in first or first[element.tag].is_empty:
                first.add(element)
            elif element.keyword in ("ContourSequence", "ROIPhysicalPropertiesSequence"):
                first[element.tag].value.extend(element.value)
    return joined


def _coded_organ(observation: Dataset) -> Structure | None:
    """Return the organ that we wrote under a clinic's own name, in a file that has no note of ours."""
    codes = [
        code.get("CodeValue")
        for kind in observation.get("RTROIIdentificationCodeSequence", [])
        for code in (kind, *kind.get("SegmentedPropertyTypeModifierCodeSequence", []))
    ]
    by_codes = {tuple(code[0] for code in (organ.code, organ.side) if code): organ for organ in STRUCTURES}
    return by_codes.get(tuple(codes)) if codes else None


def _of_another_series(path: Path) -> InputError:
    return InputError(f"{path} was drawn on another DICOM series. Give the series that it was drawn on.")


def _belongs(header: Header, scan: Scan) -> bool:
    if scan.series is None:
        return True  # there are no UIDs to compare, so the contours will have to lie on the slices
    series = referenced_series(header)
    if series and scan.header.get("SeriesInstanceUID") not in series:
        return False
    if (scan.is_multi_frame or not series) and (cited := _cited_images(header.dataset)):
        return not cited.isdisjoint(scan.series.instance_uids)
    entries = header.dataset.get("StructureSetROISequence", [])
    frames = {entry.get("ReferencedFrameOfReferenceUID") for entry in entries}
    return bool(series) or scan.header.get("FrameOfReferenceUID") in frames


def _cited_images(dataset: Dataset) -> set[str]:
    return {
        image.get("ReferencedSOPInstanceUID")
        for shape in dataset.get("ROIContourSequence", [])
        for contour in shape.get("ContourSequence", [])
        for image in contour.get("ContourImageSequence", [])
    } - {None, ""}


def _patient_flags(header: Header, scan: Scan) -> list[Flag]:
    """Refuse another patient's structure set, whose UIDs an anonymiser may have made equal to this scan's."""
    ids = {text.strip().casefold() for text in (header.text("PatientID"), scan.header.get("PatientID", ""))}
    if len(ids - {""}) < 2:
        return []
    if scan.series and _cited_images(header.dataset).isdisjoint(scan.series.instance_uids):
        raise InputError(f"{header.path} is of another patient than the scan. Give the series that it was drawn on.")
    return [Flag("other_patient", "The structure set cites these images, but under another patient ID. Check both.")]


def _read_roi(
    path: Path,
    scan: Scan,
    items: tuple[Dataset, Dataset, Dataset],
    note: dict[str, Any],
    organ: Structure | None,
    placed: bool,
    is_ours: bool,
) -> Roi:
    entry, shape, observation = items
    name, grid = Header(path, entry).text("ROIName"), Grid.of(scan.image)
    with parsing(path):
        stored = (shape.get("ContourSequence") or []) if placed else []
        contours = [Contour.of(each) for each in stored]
        red, green, blue = map(int, shape.get("ROIDisplayColor") or GREY)
        description = entry.get("ROIDescription") or ""
        description = (FLAG_LINE.sub("", description) if is_ours else description).strip()
        state = _STATE.match(description)
        meanings = {keyword: observation.get(keyword) for keyword in _MEANINGS.split() if observation.get(keyword)}
        attributes = copied(item(**meanings)).to_json_dict(suppress_invalid_tags=True)
    try:
        mask, lost, refusal = rasterised(contours, scan, f"In {path}, {name!r}"), tuple(losses(contours, scan)), ""
    except InputError as error:
        mask, lost, refusal = EMPTY, (Loss("incomplete", "its contours, which are not on the slices"),), error.cause
    if "mask" in note and note["contours"] == contours_key(stored) and tuple(note["shape"]) == grid.shape:
        mask = PackedMask(**note["mask"]).unpacked() if scan.series else mask
    image = mask.image(grid)
    return Roi(
        name,
        image,
        (red, green, blue),
        _STATE.sub("", description),
        algorithm=str(entry.get("ROIGenerationAlgorithm") or ""),
        organ=organ,
        kind=str(observation.get("RTROIInterpretedType") or ""),
        state=state[1] if state else "",
        recipe=note.get("recipe", ""),
        attributes=attributes,
        original=Original(image, items, placed=placed, losses=lost, refusal=refusal),
    )
