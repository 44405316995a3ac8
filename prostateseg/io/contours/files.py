"""Reading contours in any format. `exports` writes them."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from prostateseg.errors import InputError, Remedy
from prostateseg.grid import Grid
from prostateseg.io.contours import plausibility
from prostateseg.io.contours.belonging import scan_key
from prostateseg.io.contours.label_maps import read_label_map, stored_mask
from prostateseg.io.contours.names import Names, candidates, choose
from prostateseg.io.contours.rois import ContourSet, StoredRoi, unused_name
from prostateseg.io.contours.segmentation import is_segmentation, read_segmentation
from prostateseg.io.formats import VOLUME_SUFFIXES, AnyPath, files_in, is_dicom, suffix_of
from prostateseg.io.roles import is_named_as_label_map
from prostateseg.io.scan_modality import modality_of
from prostateseg.io.volumes import read_volume
from prostateseg.masks import Mask
from prostateseg.modalities import CT
from prostateseg.result import Flag, Result, Roi
from prostateseg.scan import Scan
from prostateseg.structures import BY_NAME, STRUCTURES, TARGETS, Structure

_MOST_LISTED = 30


def read_contours(path: AnyPath, scan: Scan, names: Names | None = None, *, needs_organs: bool = True) -> Result:
    """Return every structure of a label map, a `.seg.nrrd`, an RTSTRUCT or a folder of masks, not yet measured.

    With `needs_organs`, a file is refused that has none, or has two structures with an equal claim to be one.
    Without, those two are kept under their own names.
    """
    names = names or Names()
    contents = read_contents(Path(path), scan, names)
    if needs_organs:
        chosen, _ = _choose_some(contents, names, path)
    else:
        found = {organ: candidates(contents.rois, organ, names) for organ in STRUCTURES}
        chosen = {organ: stored[0] for organ, stored in found.items() if len(stored) == 1}
    organ_of = {stored: organ for organ, stored in chosen.items()}
    rois: dict[str, Roi] = {}
    for stored in contents.rois:
        organ = organ_of.get(stored)
        rois[organ.name if organ else unused_name(stored.name, [*BY_NAME, *rois])] = replace(stored.roi, organ=organ)
    return Result(
        rois,
        Grid.of(scan.image),
        modality_of(scan),
        _flags(contents, rois, scan),
        axes=contents.axes,
        axes_given=bool(contents.axes),
        files=tuple({stored.file for stored in contents.rois}),
        made_on=scan_key(scan),
    )


def read_organs(path: Path, scan: Scan, names: Names) -> tuple[dict[Structure, Roi], list[str], list[Flag]]:
    """Return the organs that are fit to learn from, notes on those that are missing, and the flags."""
    contents = read_contents(path, scan, names)
    chosen, notes = _choose_some(contents, names, path)
    flags = _flags(contents, {organ.name: stored.roi for organ, stored in chosen.items()}, scan)
    misplaced = {flag.structure: flag.message for flag in flags if flag.code == plausibility.MISPLACED}
    notes += [f"No {name}: {message}" for name, message in misplaced.items()]
    return {organ: stored.roi for organ, stored in chosen.items() if organ.name not in misplaced}, notes, flags


def read_contents(path: Path, scan: Scan, names: Names) -> ContourSet:
    """Return all that a file or folder of contours offers, once it is known to belong to this scan."""
    parts = _read_folder(path, scan, names) if path.is_dir() else {path: _read_file(path, scan, names)}
    return ContourSet(
        [replace(roi, file=file) for file, part in parts.items() for roi in part.rois],
        [flag for part in parts.values() for flag in part.flags],
        next((part.axes for part in parts.values() if part.axes), None),
        all(part.is_ours for part in parts.values()),
    )


def _choose_some(contents: ContourSet, names: Names, source: AnyPath) -> tuple[dict[Structure, StoredRoi], list[str]]:
    organs, notes = choose(contents.rois, names, source)
    if organs:
        return organs, notes
    cause = f"{source} has no contour of {', '.join(BY_NAME)}."
    if offered := ", ".join(repr(roi.name) for roi in contents.rois[:_MOST_LISTED]):
        raise InputError(f"{cause} It offers {offered}.", Remedy.NAMES)
    raise InputError(cause)


def _flags(contents: ContourSet, rois: dict[str, Roi], scan: Scan) -> list[Flag]:
    """Return the file's own flags, and those for organs and targets that are not whole or not in their place."""
    flags = [*contents.flags]
    for key, roi in rois.items():
        if key in BY_NAME or (roi.kind in TARGETS and not roi.recipe):
            flags += _not_whole(key, roi)
    if not contents.is_ours and modality_of(scan) == CT.key:
        grid = Grid.of(scan.image)
        organs = {BY_NAME[key]: Mask.on(grid, roi.mask) for key, roi in rois.items() if key in BY_NAME}
        flags += plausibility.on_other_tissue(organs, scan)
        flags += plausibility.misplaced(organs, grid) if scan.orientation_known else []
    return list(dict.fromkeys(flags))


def _not_whole(key: str, roi: Roi) -> Iterator[Flag]:
    for loss in roi.original.losses if roi.original else ():
        yield Flag(loss.code, f"The voxels of {key} lack {loss.what}.", key)
    if count := plausibility.skipped_slices(roi.mask):
        message = f"{key} is not drawn on {count} of the slices between its ends, so its volume is too small."
        yield Flag("incomplete", f"{message} Interpolate it, and export it again.", key)


def _read_file(path: Path, scan: Scan, names: Names) -> ContourSet:
    if suffix_of(path) in VOLUME_SUFFIXES:
        volume = read_volume(path)
        if is_segmentation(volume):
            return read_segmentation(path, volume, scan)
        return read_label_map(path, volume, scan, names)
    if not is_dicom(path):
        raise InputError(f"{path} is not a label map (.nii.gz, .nrrd, .mha), a .seg.nrrd or an RTSTRUCT.")
    from prostateseg.io.contours.rtstruct_read import read_rtstruct  # here, so that only DICOM waits for pydicom

    return read_rtstruct(path, scan)


def _read_folder(folder: Path, scan: Scan, names: Names) -> dict[Path, ContourSet]:
    scan_files = {path.resolve() for path in scan.files}
    files = [path for path in files_in(folder, nested=True) if path.resolve() not in scan_files]
    parts = {
        path: _read_file(path, scan, names) if is_named_as_label_map(path) else ContourSet([stored_mask(path, scan)])
        for path in files
        if suffix_of(path) in VOLUME_SUFFIXES
    }
    if dicom_files := list(filter(is_dicom, files)):
        from prostateseg.io.contours.rtstruct_read import rtstructs_among

        parts |= {path: _read_file(path, scan, names) for path in rtstructs_among(dicom_files, scan)}
    return parts
