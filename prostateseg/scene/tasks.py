"""What a Job can run. Each task gets the job's folder and a progress callback, and returns plain JSON."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from prostateseg.io.results import save_result
from prostateseg.progress import Progress
from prostateseg.scan import Scan
from prostateseg.scene.stack import Stack, grey


def _scan(voxels: np.ndarray, source: dict[str, Any]) -> tuple[Scan, Stack]:
    stack = Stack(voxels.shape[:3], np.array(source["positions_mm"]), np.array(source["steps_mm"]))
    return Scan(stack.image(grey(voxels))), stack


def contour(
    folder: Path, progress: Progress, *, voxels: np.ndarray, source: dict[str, Any], modality: str, **options: Any
) -> None:
    """Leaves a Result in the folder, with its images in the volume's voxel indices."""
    from prostateseg import api

    scan, stack = _scan(voxels, source)
    result = (api.contour_ct if modality == "ct" else api.contour_trus)(scan, progress=progress, **options)
    progress("Showing the contours", 1)
    images = {name: getattr(result, name) for name in ("labels", "uncertainty", "bones")}
    save_result(replace(result, **{name: stack.gather(image) for name, image in images.items() if image}), folder)
