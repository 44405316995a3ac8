"""Writing a segmentation, as it now stands, as an RTSTRUCT: on its DICOM series, or with a series of its own."""

import hashlib
import re
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from prostateseg import api
from prostateseg.api.with_images import true_axes
from prostateseg.errors import InputError
from prostateseg.grid import Grid
from prostateseg.io.contours.belonging import check_keys, scan_key
from prostateseg.io.contours.rois import digest, is_referable, referable_series
from prostateseg.io.contours.segment_tags import key_in
from prostateseg.io.dicom.series import read_series
from prostateseg.io.volumes import grey
from prostateseg.result import Algorithm, Roi
from prostateseg.scan import POSITION_TOLERANCE_MM, Scan
from prostateseg.scene.nodes import derived, links, results, segments, volumes
from prostateseg.scene.nodes.contents import tags_of
from prostateseg.scene.nodes.corrections import corrections_of
from prostateseg.scene.nodes.review_state import state_of
from prostateseg.scene.worker.recorded import scan_from
from prostateseg.scene.worker.stack import Stack

_COMPARED_STEP, _LEAST_ALIKE = 4, 0.9  # our reader blanks an ultrasound's margins, which Slicer's keeps
_LONGEST_PATIENT = 60  # characters of a file's name


class Export:
    """Reads the scan, and refuses contours that do not belong on it, before anything is asked or written."""

    def __init__(self, segmentation: Any, names: str | None = None) -> None:
        self._segmentation, self._names = segmentation, api.as_names(names)
        self._volume = links.volume_of(segmentation)
        segments.check_together(segmentation, self._volume)
        self._scan, self.needs_images = _scan_of(self._volume, results.modality_key(segmentation))
        for segment in segments.all_segments(segmentation).values():
            check_keys(f"“{segment.GetName()}”", [key_in(tags_of(segment))], self._scan)
        corrections = corrections_of(segmentation)
        corrections.catch_up()  # the last edit may have been made a moment ago
        self._result = replace(corrections.derivation.contents.result(), grid=Grid.of(self._scan.image))
        if all(roi.is_empty for roi in self._result.rois.values()):
            raise InputError("Every segment is empty, so there is nothing to export.")
        if self.needs_images:
            true_axes(self._result, self._scan)

    def summary(self) -> str:
        """Return whose contours these are and in what state, for the user to check."""
        header = self._scan.header
        date = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", header.get("SeriesDate") or header.get("StudyDate", ""))
        facts = {
            "Patient": links.name_in_words(header.get("PatientName", "")),
            "Patient ID": header.get("PatientID"),
            "Series date" if header.get("SeriesDate") else "Study date": date,
            "Series": " ".join(header.get(key, "") for key in ("SeriesNumber", "SeriesDescription")).strip(),
        }
        lines = [f"{name}: {value or 'not recorded'}" for name, value in facts.items()]
        rois = [f"{roi.name}: {_state_in_words(roi)}" for roi in self._result.rois.values()]
        notes = [f"⚠ {flag.message}" for flag in self._result.flags]
        if self.needs_images:
            lines += [f"Axes: {self._result.axes} (Advanced changes them)"] if self._result.axes_given else []
            notes.append("No RTSTRUCT can refer to the scan's own files, so a folder of new images is written too.")
        return "\n\n".join("\n".join(paragraph) for paragraph in (lines, rois, notes) if paragraph)

    def file_name(self) -> str:
        """Return a name with the patient's, that differs between scans so that no other export is replaced."""
        patient = " ".join(links.patient_of(self._volume)).strip() or self._volume.GetName()
        words = "_".join(re.findall(r"\w+", patient))[:_LONGEST_PATIENT]
        return f"RS.{words}.{digest(''.join(scan_key(self._scan)))[:6]}.dcm"

    def write(self, path: str | Path, force: bool = False, add_to: Path | None = None) -> list[str]:
        """Write the file, record in the scene what it holds, and return what there is to say about it."""
        images = _new_folder_beside(Path(path)) if self.needs_images else None
        result = derived.to_be_made_again(self._result) if volumes.stack_of(self._volume).is_regridded else self._result
        outputs = api.Outputs(path, force=force, add_to=add_to, with_images=images)
        written = outputs.write(result, self._scan, self._names)
        results.set_note(self._segmentation, "exported", _digest(self._segmentation))
        remarks = [f"Import its images with it, from {images}."] if images else []
        remarks += [f"The structure set has its own {name}, so ours is {new}." for name, new in written.renamed.items()]
        return remarks + [f"Left out: {what}." for what in written.left_out]


def is_up_to_date(segmentation: Any) -> bool | None:
    """Tell whether the last export still holds these contours. None stands for no export yet."""
    exported = results.note(segmentation, "exported")
    return exported == _digest(segmentation) if exported else None


def _digest(segmentation: Any) -> str:
    """Return a text that changes with each segment's name, colour, voxels and review, and with where they all lie."""
    facts = [
        (
            segment.GetName(),
            segments.colour_of(segment),
            segments.fingerprint(segmentation, segment_id),
            str(state_of(segmentation, segment_id)),
        )
        for segment_id, segment in segments.all_segments(segmentation).items()
    ]
    volume = links.volume_of(segmentation)
    corners_mm = np.sort(volumes.stack_of(volume).grid.corners_mm(), axis=0).round(1) + 0
    place = corners_mm.tolist(), results.stored(segmentation).axes
    return hashlib.sha256(repr((facts, place)).encode()).hexdigest()[:32]


def _state_in_words(roi: Roi) -> str:
    if roi.is_empty:
        return "EMPTY, so it is left out"
    by_hand = roi.recipe and roi.algorithm != Algorithm.AUTOMATIC
    return f"{roi.state}, and no longer follows its sources" if by_hand else roi.state


def _new_folder_beside(path: Path) -> Path:
    """Return a name for the images that no earlier export has, since their UIDs are new each time."""
    names = (f"{path.stem} images {number}" for number in count(1))
    return next(folder for folder in map(path.with_name, names) if not folder.exists())


def _scan_of(volume: Any, modality: str) -> tuple[Scan, bool]:
    """Return the scan to export on, and whether an RTSTRUCT needs new images of it to refer to."""
    if volumes.instance_uids(volume):
        files = volumes.dicom_files(volume)
        if not files or not all(Path(file).is_file() for file in files):
            raise InputError(
                f"The DICOM files of “{volume.GetName()}” cannot be found. Import them again in the DICOM module; the "
                "contours are kept."
            )
        scan = read_series(files)
        if is_referable(scan) and not _has_other_spacing(volume, scan):
            _check_place(volume, scan)
            _check_voxels(volume, scan)
            return scan, False
    return scan_from(grey(volumes.voxels_of(volume)), volumes.source_of(volume), modality), True


def _has_other_spacing(volume: Any, scan: Scan) -> bool:
    return volumes.spacing_was_set(volume) and not np.allclose(volume.GetSpacing(), scan.image.GetSpacing(), rtol=1e-3)


def _check_place(volume: Any, scan: Scan) -> None:
    """Refuse a volume that is not where its files say: slice by slice, or as our reader evens them out."""
    shown, grid = volumes.stack_of(volume), Grid.of(scan.image)
    for positions_mm in (referable_series(scan).positions_mm, grid.slice_origins_mm):
        shape = (len(positions_mm), *shown.shape[1:])
        recorded = [Stack(shape, in_order_mm, grid.steps_mm[:2]) for in_order_mm in (positions_mm, positions_mm[::-1])]
        if not shown.warped and any(shown.lies_at(stack, POSITION_TOLERANCE_MM) for stack in recorded):
            return
    raise InputError(
        f"“{volume.GetName()}” is not where its DICOM files say: it has been moved, resampled or given another "
        "spacing, so the contours could land in the wrong place. Undo that, or load the series again (with "
        "acquisition geometry regularization set to apply a transform) and Apply."
    )


def _check_voxels(volume: Any, scan: Scan) -> None:
    """Refuse a volume that lies where its files say but shows something else, as after a flip."""
    recorded = scan.image[::_COMPARED_STEP, ::_COMPARED_STEP, ::_COMPARED_STEP]
    in_scene = volumes.stack_of(volume).image(grey(volumes.voxels_of(volume)))
    shown = Grid.of(recorded).sample(in_scene, interpolator=sitk.sitkNearestNeighbor).astype(np.float32)
    voxels = sitk.GetArrayViewFromImage(recorded).astype(np.float32)
    tissue = voxels > voxels.min()
    if np.count_nonzero(np.abs(shown - voxels)[tissue] <= 1) < _LEAST_ALIKE * np.count_nonzero(tissue):
        raise InputError(
            f"“{volume.GetName()}” does not show what its DICOM files hold: it has been flipped, filtered or replaced. "
            "Load the series again, and Apply."
        )
