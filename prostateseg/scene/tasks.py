"""What a Job can run. Each task gets the job's folder and a progress callback, and returns plain JSON.

Tasks write only into that folder, so that a cancelled one leaves nothing behind.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from prostateseg import api
from prostateseg.errors import InputError
from prostateseg.io.images import scan_of
from prostateseg.io.results import save_result
from prostateseg.io.segmentation import segment_tags
from prostateseg.progress import Progress
from prostateseg.result import Flag
from prostateseg.scan import POSITION_TOLERANCE_MM, Scan, Series
from prostateseg.scene.stack import Stack, grey
from prostateseg.structures import STRUCTURES


def contour(
    folder: Path, progress: Progress, *, voxels: np.ndarray, source: dict[str, Any], modality: str, **options: Any
) -> dict[str, dict[str, str]]:
    """Leaves a Result in the folder, with its images in the volume's voxel indices. Returns each segment's tags."""
    scan, stack, flags = _scan(voxels, source)
    if options.pop("even_if_female", False):
        options["structures"] = [structure.name for structure in STRUCTURES]
    result = (api.contour_ct if modality == "ct" else api.contour_trus)(scan, progress=progress, **options)
    result.flags += flags
    progress("Showing the contours", 1)
    images = {
        name: image for name in ("labels", "uncertainty", "bones") if (image := getattr(result, name)) is not None
    }
    save_result(replace(result, **{name: stack.gather(image) for name, image in images.items()}), folder)
    return {organ.name: segment_tags(organ.name, organ, scan, result.flags) for organ in STRUCTURES}


def write_case(
    folder: Path,
    progress: Progress,
    *,
    voxels: np.ndarray,
    source: dict[str, Any],
    windows: dict[str, list[list[int]]],
    **cropped_masks: np.ndarray,
) -> str:
    """Returns the name of the case folder that it made, which is the same for the same scan."""
    from prostateseg.cohort.identity import scan_digest
    from prostateseg.io import cases

    progress("Copying the case", 0.3)
    scan, stack, _ = _scan(voxels, source)
    masks = {}
    for organ, cropped in cropped_masks.items():
        whole = np.zeros(stack.shape, bool)
        whole[tuple(slice(*span) for span in windows[organ])] = cropped
        masks[organ] = stack.mask_image(whole)
    name = f"case-{scan_digest(scan.image)[:12]}"
    cases.write_case(folder / name, scan.image, masks, patient=cases.patient_key(scan))
    return name


def train(folder: Path, progress: Progress, *, modality: str, library: str, names: str | None) -> str:
    from prostateseg.cohort import training

    return training.train(modality, library, folder / "model.npz", names=names, progress=progress).text()


def validate(folder: Path, progress: Progress, *, modality: str, library: str, names: str | None) -> str:
    from prostateseg.cohort.evaluation import evaluate

    output = folder / "validation"
    return evaluate(library, output, modality=modality, leave_one_out=True, names=names, progress=progress).text()


def _scan(voxels: np.ndarray, source: dict[str, Any]) -> tuple[Scan, Stack, list[Flag]]:
    """The volume as it lies in the world, with what is known of its series, and any doubts about where it lies."""
    stack = Stack(voxels.shape[:3], np.array(source["positions_mm"]), np.array(source["steps_mm"]), source["warped"])
    scan, header, flags = scan_of(stack.image(grey(voxels))), source["header"], []
    if source["files"]:
        from prostateseg.io.dicom import read_series_header

        with suppress(InputError):  # the files may have been moved since Slicer loaded them
            recorded = read_series_header(source["files"])
            header = recorded.header
            flags += _spacing_flags(stack, recorded)
    if stack.warped:
        message = "The scan is under a deforming transform. The contours follow it, but their volumes are approximate."
        flags.append(Flag("deformed", message))
    if header or not (stack.warped or stack.is_regular):
        even_mm = stack.grid.points_mm(np.outer(range(stack.shape[0]), (1, 0, 0)))
        positions_mm = even_mm if stack.warped else stack.positions_mm
        scan = replace(scan, series=Series(positions_mm[np.argsort(positions_mm @ scan.normal)], (), header))
    return scan, stack, flags


def _spacing_flags(stack: Stack, recorded: Series) -> list[Flag]:
    """Slicer spaces slices evenly if its geometry regularization is off, and misses an ultrasound sweep's step."""
    shown_mm, recorded_mm = (
        np.sort(np.linalg.norm(np.diff(slices.positions_mm, axis=0), axis=1)) for slices in (stack, recorded)
    )
    if not recorded.positioned and np.allclose(recorded_mm, 1):  # the files do not say
        return []
    ends_mm = [steps_mm[[0, -1]] for steps_mm in (shown_mm, recorded_mm)]
    if np.allclose(*ends_mm, rtol=0.01, atol=POSITION_TOLERANCE_MM):
        return []
    shown, true = (" to ".join(dict.fromkeys(f"{step_mm:.3g}" for step_mm in ends)) for ends in ends_mm)
    message = (
        f"Slicer has the slices {shown} mm apart, and their DICOM files {true} mm, so shapes and volumes may be "
        "wrong. Load the series again with acquisition geometry regularization on, or correct its spacing."
    )
    return [Flag("not_as_recorded", message)]
