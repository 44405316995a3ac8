"""Reading and writing contours in any format. The extension picks the format."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import SimpleITK as sitk

from prostateseg.errors import InputError
from prostateseg.grid import Grid
from prostateseg.io.formats import VOLUME_SUFFIXES, AnyPath, files_in, is_dicom, label_suffix, stem_of, suffix_of
from prostateseg.io.images import LABEL_STEMS, volume_files
from prostateseg.io.label_maps import read_label_map, stored_mask, write_label_map
from prostateseg.io.names import Names, choose
from prostateseg.io.output import check_target
from prostateseg.io.rois import Contents, Roi, organ_masks, painted, referable_series
from prostateseg.io.segmentation import is_segmentation, read_segmentation, write_segmentation
from prostateseg.io.volumes import read_volume
from prostateseg.result import Flag, Result
from prostateseg.scan import Scan
from prostateseg.structures import STRUCTURES, Structure, name_key


def read_labels(path: AnyPath, scan: Scan, names: Names | None = None) -> sitk.Image:
    """Our label values on the scan's grid, from a label map, a `.seg.nrrd`, an RTSTRUCT or a folder of masks."""
    return read_labels_and_flags(path, scan, names)[0]


def read_labels_and_flags(path: AnyPath, scan: Scan, names: Names | None = None) -> tuple[sitk.Image, list[Flag]]:
    contents = read_contents(Path(path), scan, names or Names())
    organs, _ = choose_some(contents, names or Names(), path)
    return _label_map(organs, scan), list(contents.flags)


def check_format(path: AnyPath, scan: Scan | None = None) -> None:
    """Refuse an unknown extension, or an RTSTRUCT for a scan that cannot have one, before any work is done."""
    if label_suffix(path) == ".dcm" and scan is not None:
        referable_series(scan)


def write_labels(
    path: AnyPath,
    result: Result,
    scan: Scan,
    *,
    force: bool = False,
    names: Names | None = None,
    algorithm: str = "AUTOMATIC",
) -> None:
    """Write a result's labels and flags. `algorithm` is for an RTSTRUCT: "SEMIAUTOMATIC" after a correction."""
    check_format(path, scan)
    if suffix_of(path) not in (".seg.nrrd", ".dcm"):
        write_label_map(path, scan, result.labels, flags=result.flags, force=force)
        return
    names = names or Names()
    masks = organ_masks(result.labels)
    rois = [Roi(names.name(s), mask, names.colour(s), s.definition, algorithm, s) for s, mask in masks.items()]
    _write_rois(path, scan, rois, result.flags, force)


def convert_labels(
    source: AnyPath,
    target: AnyPath,
    scan: Scan,
    *,
    force: bool = False,
    names: Names | None = None,
    corrected: dict[Structure, sitk.Image] | None = None,
) -> list[str]:
    """Copy contours and flags to another format, and return the names of those that it has no place for.

    A `.seg.nrrd` or an RTSTRUCT keeps every structure, overlaps included; a label map holds only our organs.
    `corrected` masks take the place of those organs' own.
    """
    check_format(target, scan)
    check_target(target, force=force, inputs=[source])
    names = names or Names()
    contents = read_contents(Path(source), scan, names)
    is_label_map = suffix_of(target) not in (".seg.nrrd", ".dcm")
    organs, _ = (choose_some if is_label_map else _choose_if_clear)(contents, names, source)
    taken = {roi.name for roi in organs.values()}
    others = [roi for stored in contents.rois if stored.name not in taken and (roi := stored.read())]
    for organ, mask in (corrected or {}).items():
        before = organs.get(organ) or Roi(organ.name, mask, organ.colour)
        organs[organ] = replace(before, mask=mask, algorithm="SEMIAUTOMATIC")
    if is_label_map:
        write_label_map(target, scan, _label_map(organs, scan), flags=contents.flags, force=force)
        return [roi.name for roi in others]
    rois = [
        replace(
            roi,
            name=names.name(organ) if organ.name in names.aliases else roi.name,
            colour=names.colours.get(organ.name, roi.colour),
            description=roi.description or (organ.definition if roi.organ else ""),
            organ=organ,
        )
        for organ, roi in organs.items()
    ]
    _write_rois(target, scan, rois + others, contents.flags, force)
    return []


def read_contents(path: Path, scan: Scan, names: Names) -> Contents:
    """All that a file or folder of contours offers, once it is known to belong to this scan."""
    if path.is_dir():
        return _read_folder(path, scan, names)
    if suffix_of(path) in VOLUME_SUFFIXES:
        volume = read_volume(path)
        if is_segmentation(volume):
            return read_segmentation(path, volume, scan)
        return read_label_map(path, volume, scan, names)
    if not is_dicom(path):
        raise InputError(f"{path} is not a label map (.nii.gz, .nrrd, .mha), a .seg.nrrd or an RTSTRUCT.")
    from prostateseg.io.rtstruct_read import read_rtstruct

    return read_rtstruct(path, scan)


def choose_some(contents: Contents, names: Names, source: AnyPath) -> tuple[dict[Structure, Roi], list[str]]:
    organs, notes = choose(contents.rois, names, source)
    if not organs:
        offered = ", ".join(repr(roi.name) for roi in contents.rois[:30])
        raise InputError(
            f"{source} has no contour of {', '.join(structure.name for structure in STRUCTURES)}."
            + (f" It offers {offered}. If they are there by other names, give a names file." if offered else "")
        )
    return organs, notes


def _choose_if_clear(contents: Contents, names: Names, source: AnyPath) -> tuple[dict[Structure, Roi], list[str]]:
    """Where every structure is kept anyway, two of one organ need no choosing: both keep their own names."""
    organs = [names.structure(roi.name) for roi in contents.rois]
    clear = [roi for roi, organ in zip(contents.rois, organs, strict=True) if not organ or organs.count(organ) == 1]
    listed = {name_key(alias) for aliases in names.aliases.values() for alias in aliases}
    return choose([roi for roi in contents.rois if roi in clear or name_key(roi.name) in listed], names, source)


def _read_folder(folder: Path, scan: Scan, names: Names) -> Contents:
    scan_files = {path.resolve() for path in scan.files}
    parts = []
    for path in volume_files(folder, nested=True):
        if suffix_of(path) == ".seg.nrrd" or name_key(stem_of(path)) in LABEL_STEMS:
            parts.append(read_contents(path, scan, names))
        elif path.resolve() not in scan_files:
            parts.append(Contents([stored_mask(path, scan)]))
    others = [path for path in files_in(folder, nested=True) if path.resolve() not in scan_files]
    if dicom_files := list(filter(is_dicom, others)):
        from prostateseg.io.rtstruct_read import read_rtstructs_among

        parts += read_rtstructs_among(dicom_files, scan)
    return Contents([roi for part in parts for roi in part.rois], [flag for part in parts for flag in part.flags])


def _label_map(organs: dict[Structure, Roi], scan: Scan) -> sitk.Image:
    return painted([(organ.label, roi.mask) for organ, roi in organs.items()], Grid.of(scan.image))


def _write_rois(path: AnyPath, scan: Scan, rois: Sequence[Roi], flags: Sequence[Flag], force: bool) -> None:
    if not rois:
        raise InputError(f"There are no contours to write to {path}.")
    if suffix_of(path) == ".seg.nrrd":
        write_segmentation(path, scan, rois, flags=flags, force=force)
    else:
        from prostateseg.io.rtstruct_write import write_rtstruct

        write_rtstruct(path, scan, rois, flags=flags, force=force)
