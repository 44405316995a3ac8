"""Plain label maps, and masks that are named after their structure."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from prostateseg.errors import InputError, Remedy
from prostateseg.grid import Grid
from prostateseg.io.contours import plausibility
from prostateseg.io.contours.belonging import check_grid, check_keys, scan_key
from prostateseg.io.contours.names import Names, suggests_another
from prostateseg.io.contours.rois import ContourSet, StoredRoi
from prostateseg.io.formats import AnyPath, stem_of, suffix_of
from prostateseg.io.roles import mask_name
from prostateseg.io.scan_modality import modality_of
from prostateseg.io.volumes import Volume, read_volume, write_volume
from prostateseg.masks import EMPTY, Mask, cropped
from prostateseg.modalities import MODALITIES
from prostateseg.result import Flag, Original, Roi, ScanKey, organ_masks
from prostateseg.scan import Scan
from prostateseg.structures import PROSTATE, Structure

# These formats have little room, so a note of ours holds only the series' key and the flags' codes.
_NOTE_KEY, _NIFTI_NOTE_KEY, _NIFTI_NOTE_LENGTH = "prostateseg", "ITK_FileNotes", 79
_NOTE = re.compile(r"prostateseg/(\w*) ?(\S*)")
_VOXELS_KEY = "aux_file"  # NIfTI's only other free text, of 23 characters
_NAME_THEM = "Give a folder of masks instead, each named after its organ."


def write_label_map(
    path: AnyPath, scan: Scan, labels: sitk.Image, *, flags: Sequence[Flag] = (), force: bool = False
) -> None:
    """Write the label values, with the scan's key and as many of the flags' codes as the format has room for."""
    key, is_nifti = scan_key(scan), ".nii" in suffix_of(path)
    note = f"prostateseg/{key.series} {','.join(dict.fromkeys(flag.code for flag in flags))}".strip()
    if is_nifti and len(note) > _NIFTI_NOTE_LENGTH:
        note = note[: _NIFTI_NOTE_LENGTH - len("others")].rpartition(",")[0] + ",others"
    keys = {_NIFTI_NOTE_KEY if is_nifti else _NOTE_KEY: note, _VOXELS_KEY: key.voxels}
    write_volume(path, labels, keys, force=force, inputs=scan.files)


def read_label_map(path: Path, volume: Volume, scan: Scan, names: Names) -> ContourSet:
    """Read a map of our label values; or one organ's mask, if the file has that organ's name and a single value."""
    note = _note(volume)
    part = _labelled_part(path, volume, scan)
    if part is None:
        return ContourSet([])
    values = _values(part)
    organ = names.structure(mask_name(path))
    is_cut_from_ours = values == [1] and organ != PROSTATE  # a script's mask keeps the header, with our note
    if organ and len(values) == 1 and (not note or is_cut_from_ours):
        return ContourSet([_stored(organ, part)])
    masks = organ_masks(part, path)
    if note:
        codes = filter(None, note[2].split(","))
        flags = [Flag(code, f"Flagged when it was contoured: {code.replace('_', ' ')}.") for code in codes]
    else:
        flags = _check_values(path, masks, scan)
    return ContourSet([_stored(organ, mask) for organ, mask in masks.items()], flags, is_ours=bool(note))


def stored_mask(path: Path, scan: Scan) -> StoredRoi:
    """Offer one file of a folder of masks. It may turn out to be a dose or another image, so it is read on demand."""

    def load() -> Roi:
        nothing = EMPTY.image(Grid.of(scan.image))
        try:
            part = _labelled_part(path, read_volume(path), scan)
            if part is not None and len(values := _values(part)) > 1:
                raise InputError(f"{path} is not a mask of one structure: it holds the values {_some(values)}.")
        except InputError as error:  # which matters only if it is named as an organ
            return Roi(mask_name(path), nothing, original=Original(nothing, refusal=error.cause))
        return Roi(mask_name(path), nothing if part is None else part)

    return StoredRoi(mask_name(path), load)


def _stored(organ: Structure, mask: sitk.Image) -> StoredRoi:
    return StoredRoi(organ.name, partial(Roi.of_organ, organ, mask), organ)


def _check_values(path: Path, masks: dict[Structure, sitk.Image], scan: Scan) -> list[Flag]:
    """Refuse another program's label map whose values cannot mean what ours do, and flag one whose values may not."""
    if len(masks) == 1 and suggests_another(stem_of(path), only := next(iter(masks))):
        raise InputError(
            f"{path} holds only the value {only.label}, which stands for the {only.name}, but its name suggests "
            "another structure. Name the file after its organ.",
            Remedy.NAMES,
        )
    if not MODALITIES[modality_of(scan)].trusts_geometry:
        if masks.keys() != {PROSTATE}:
            raise InputError(
                f"{path} holds the values {_some([organ.label for organ in masks])}, which may be zones of the gland. "
                f"On ultrasound a label map has only {PROSTATE.label}, the whole prostate. {_NAME_THEM}"
            )
        return []
    grid = Grid.of(scan.image)
    placed = {organ: Mask.on(grid, mask) for organ, mask in masks.items()}
    if scan.orientation_known and (flag := next(plausibility.misplaced(placed, grid), None)):
        meanings = ", ".join(f"{organ.label} {organ.name}" for organ in masks)
        raise InputError(
            f"The values in {path} do not seem to mean {meanings}. {flag.message} One may be another organ, or only a "
            f"zone of the gland. {_NAME_THEM}"
        )
    return list(plausibility.of_another_size(placed, grid))


def _note(volume: Volume) -> re.Match[str] | None:
    return _NOTE.fullmatch(volume.keys.get(_NOTE_KEY) or volume.keys.get(_NIFTI_NOTE_KEY, ""))


def _labelled_part(path: Path, volume: Volume, scan: Scan) -> sitk.Image | None:
    if volume.image.GetNumberOfComponentsPerPixel() > 1:
        raise InputError(f"{path} is not a label map: it has several values in each voxel.")
    if note := _note(volume):
        check_keys(path, [ScanKey(note[1], volume.keys.get(_VOXELS_KEY, ""))], scan)
    check_grid(path, Grid.of(volume.image), scan)
    return cropped(sitk.GetArrayViewFromImage(volume.image), Grid.of(volume.image))


def _values(image: sitk.Image) -> list[float]:
    voxels = sitk.GetArrayViewFromImage(image)
    return np.unique(voxels[voxels != 0]).tolist()


def _some(values: Sequence[float]) -> str:
    return ", ".join(f"{value:g}" for value in values[:8]) + (" and more" if values[8:] else "")
