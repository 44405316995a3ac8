"""Writing contours in any format, and saying what that format loses. The extension picks the format."""

import io
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from prostateseg.errors import InputError
from prostateseg.io.contours.label_maps import write_label_map
from prostateseg.io.contours.names import Names
from prostateseg.io.contours.rois import PHYSICAL_PROPERTIES, referable_series
from prostateseg.io.contours.segmentation import write_segmentation
from prostateseg.io.contours.stl import surfaces
from prostateseg.io.formats import AnyPath, label_suffix, suffix_of
from prostateseg.io.writing import write_bytes
from prostateseg.masks import Mask
from prostateseg.result import Result, Roi
from prostateseg.scan import Scan

if TYPE_CHECKING:
    from pydicom.dataset import Dataset

RTSTRUCT, SEGMENTATION, STL = ".dcm", ".seg.nrrd", ".stl"


def holds_every_structure(path: AnyPath) -> bool:
    """Say whether a file's format has a place for more than the organs."""
    return suffix_of(path) in (SEGMENTATION, RTSTRUCT)


def check_format(path: AnyPath, scan: Scan | None = None) -> None:
    """Refuse an unknown extension, or an RTSTRUCT for a scan that cannot have one, before any work is done."""
    if label_suffix(path) == RTSTRUCT and scan is not None:
        referable_series(scan)


def write_labels(
    path: AnyPath,
    result: Result,
    scan: Scan,
    *,
    force: bool = False,
    names: Names | None = None,
    base: "Dataset | None" = None,
) -> list[str]:
    """Write a result's structures and flags, and return what the format has no place for.

    An RTSTRUCT inherits the label and the other attributes of the structure set `base`.
    """
    check_format(path, scan)
    suffix = suffix_of(path)
    result = in_clinics_names(result, names or Names()) if holds_every_structure(path) else result
    kept = [roi for roi in result.rois.values() if _has_place(roi, suffix, base is not None)]
    if not kept and suffix in (RTSTRUCT, SEGMENTATION, STL):
        raise InputError(f"There are no contours to write to {path}.")
    if suffix == SEGMENTATION:
        write_segmentation(path, scan, kept, flags=result.flags, axes=result.given_axes, force=force)
    elif suffix in (RTSTRUCT, STL):
        content = _stl(kept, result) if suffix == STL else _rtstruct(kept, result, scan, base=base)
        write_bytes(path, content, force=force, inputs=scan.files)
    else:
        write_label_map(path, scan, result.labels, flags=result.flags, force=force)
    left_out = [roi.name for roi in result.rois.values() if roi not in kept]
    return left_out + [f"{roi.name}: {what}" for roi in kept for what in _lost_parts(roi, suffix)]


def structure_set_of(
    result: Result, scan: Scan, names: Names | None = None, replaces: "Dataset | None" = None
) -> "Dataset":
    """Return a result as an RTSTRUCT in memory. It names the structure set that it `replaces` as its predecessor."""
    from pydicom import dcmread

    rois = [roi for roi in in_clinics_names(result, names or Names()).rois.values() if _has_place(roi, RTSTRUCT)]
    return dcmread(io.BytesIO(_rtstruct(rois, result, scan, replaces=replaces)))


def in_clinics_names(result: Result, names: Names) -> Result:
    """Return the result with its organs named and coloured as the names file has them."""
    rois = dict(result.rois)
    derived = {roi.name.casefold(): roi.name for roi in rois.values() if roi.recipe and not roi.organ}
    for key, roi in result.organs.items():
        name = names.aliases[key][0] if key in names.aliases else roi.name
        if twin := derived.get(name.casefold()):  # a planner could take the bare gland for the target
            cause = f"The {key} and a protocol's structure would both be named {twin!r}."
            raise InputError(f"{cause} Give one another name, in the names file or in the protocol.")
        rois[key] = replace(roi, name=name, colour=names.colours.get(key, roi.colour))
    return replace(result, rois=rois)


def _has_place(roi: Roi, suffix: str, keeps_other_frames: bool = False) -> bool:
    if suffix == RTSTRUCT and roi.unedited and roi.unedited.items:
        return roi.unedited.placed or keeps_other_frames
    return not roi.is_empty and (suffix in (RTSTRUCT, SEGMENTATION) or roi.organ is not None)


def _lost_parts(roi: Roi, suffix: str) -> Iterator[str]:
    if roi.original and not (suffix == RTSTRUCT and roi.unedited):
        yield from (loss.what for loss in roi.original.losses)
    if PHYSICAL_PROPERTIES in roi.attributes and suffix not in (RTSTRUCT, SEGMENTATION):
        yield "its density override"


def _rtstruct(
    rois: list[Roi], result: Result, scan: Scan, base: "Dataset | None" = None, replaces: "Dataset | None" = None
) -> bytes:
    from prostateseg.io.contours.rtstruct_write import structure_set  # here, so that only DICOM waits for pydicom

    return structure_set(scan, rois, result.flags, result.given_axes, base=base, replaces=replaces)


def _stl(rois: list[Roi], result: Result) -> bytes:
    """Return surfaces that lie in the scan's own space, or as in the patient if the user has given the axes."""
    masks = [Mask.on(result.grid, roi.mask) for roi in rois]
    return surfaces(masks, result.grid.with_axes(result.given_axes), result.flags)
