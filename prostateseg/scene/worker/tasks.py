"""What a Job can run. Each task gets the job's folder and a progress callback, and returns plain JSON.

Tasks write only into that folder, so that a cancelled one leaves nothing behind.
"""

import pickle
from contextlib import suppress
from pathlib import Path

import numpy as np

from prostateseg import api
from prostateseg.cohort.settings import Settings
from prostateseg.errors import InputError
from prostateseg.io.contours.segment_tags import roi_tags, scan_tags
from prostateseg.io.volumes import grey
from prostateseg.masks import Mask
from prostateseg.progress import Progress
from prostateseg.result import Flag
from prostateseg.scan import Scan
from prostateseg.scene.remedies import IN_THE_PANEL
from prostateseg.scene.worker import delivery
from prostateseg.scene.worker.recorded import Source, scan_from


def contour(
    folder: Path, progress: Progress, *, source: Source, model: str | None, model_name: str, settings: Settings
) -> None:
    """Contour the scan, and leave a Delivery in the folder."""
    scan = _scan(folder, source, settings.modality.key)
    result = settings.contour(scan, api.as_model(model, settings.modality.key), progress=progress)
    if source.stack.warped:
        message = "The scan is under a deforming transform. The contours follow it, but their volumes are approximate."
        result.flags.append(Flag("deformed", message))
    progress("Showing the contours", 1)
    shared_tags = scan_tags(scan, result.flags, result.given_axes)
    tags = {name: shared_tags | roi_tags(roi) for name, roi in result.rois.items()}
    delivered = delivery.Delivery.of(result, source.stack, tags, model_name)
    (folder / delivery.FILE_NAME).write_bytes(pickle.dumps(delivered))


def copy_case(folder: Path, progress: Progress, *, source: Source, modality: str, masks: dict[str, Mask]) -> str:
    """Write the scan and these organs as a case folder. Return its name, which is the same for the same scan."""
    from prostateseg.cohort.identity import scan_digest
    from prostateseg.io import cases

    progress("Copying the case", 0.3)
    scan = _scan(folder, source, modality)
    images = {organ: source.stack.whole_mask_image(mask) for organ, mask in masks.items()}
    name = f"case-{scan_digest(scan.image)[:12]}"
    cases.write_case(folder / name, scan.image, images, patient=cases.patient_pseudonym(scan))
    return name


def train(
    folder: Path,
    progress: Progress,
    *,
    modality: str,
    library: str,
    names: str | None,
    fine_tune: bool,
    model: str | None,
) -> str:
    """Learn from exactly the library's cases. Without fine-tuning, those that `model` has are not learned again."""
    from prostateseg.cohort import training
    from prostateseg.io.models import save_model

    earlier = None
    with suppress(InputError):  # a model that is gone only costs time
        earlier = api.as_model(model, modality)
    if earlier and earlier.weights_id != api.as_model(None, modality).weights_id:
        earlier = None  # training again is how a clinic takes up a new built-in model, or drops a tuned one
    done = training.train(
        modality, library, add_to=None if fine_tune else earlier, names=names, fine_tune=fine_tune, progress=progress
    )
    if len(done.model.site) > len(done.cases):  # it had cases that are not in the library
        done = training.train(modality, library, names=names, progress=progress)
    save_model(done.model, folder / "model.npz")
    return done.text(IN_THE_PANEL)


def validate(
    folder: Path,
    progress: Progress,
    *,
    modality: str,
    library: str,
    names: str | None,
    fine_tune: bool,
    limits: str | None,
) -> str:
    """Leave a report of a cross-validation by patient in the folder, and return its summary."""
    from prostateseg.cohort.evaluation import evaluate

    found = evaluate(
        library,
        folder / "validation",
        modality=modality,
        leave_one_out=not fine_tune,  # tuning once for each patient would take hours
        fine_tune=fine_tune,
        limits=limits,
        names=names,
        progress=progress,
    )
    return found.text(IN_THE_PANEL)


def _scan(folder: Path, source: Source, modality: str) -> Scan:
    """Read the voxels that the Job sent. They stay on disk no longer than they must."""
    voxels = np.load(folder / "voxels.npy")
    (folder / "voxels.npy").unlink()
    return scan_from(grey(voxels), source, modality)
