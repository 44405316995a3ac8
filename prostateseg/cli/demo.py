"""Simulated patients, contoured end to end, so that a newcomer can see it work with no data of their own."""

import json
from argparse import Namespace
from collections.abc import Callable
from itertools import chain, count
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from prostateseg import api, metrics
from prostateseg.cli.terminal import progress_bar, show_result
from prostateseg.grid import Grid, bounds, signed_distance_mm
from prostateseg.io.volumes import write_volume
from prostateseg.io.writing import check_target, write_bytes
from prostateseg.modalities import CT, TRUS
from prostateseg.preview import picture
from prostateseg.simulate import SAMPLE_SEED, ct, trus
from prostateseg.structures import PROSTATE

PATIENTS: dict[str, tuple[str, Callable, Callable]] = {
    CT.key: ("planning CT", ct.patient, api.contour_ct),
    TRUS.key: ("ultrasound", trus.patient, api.contour_trus),
}
FOLDER = "prostateseg-demo"
FILES = ("{}-case/image.nii.gz", "{}-case/labels.nii.gz", "{}.seg.nrrd", "{}.json", "{}.png", "{}-points.mrk.json")


def demo(args: Namespace) -> int:
    """Simulate a patient for each modality, contour him, and write the scan, the result and a picture."""
    names = chain([FOLDER], (f"{FOLDER}-{number}" for number in count(2)))
    folder = args.output or next(path for path in map(Path, names) if not path.exists())
    paths = {modality: [folder / name.format(modality) for name in FILES] for modality in PATIENTS}
    for path in chain(*paths.values()):
        check_target(path, force=args.force)

    for modality, (kind, patient, contour) in PATIENTS.items():
        scan, reference, labels, report, preview, points = paths[modality]
        with progress_bar() as progress:
            progress(f"Simulating a patient's {kind}", 0.0)
            image, truth = patient(SAMPLE_SEED)
            write_volume(scan, image, force=args.force)
            write_volume(reference, truth, force=args.force)
            result = contour(scan, progress=progress)
            api.save(result, scan, labels, report=report, force=args.force)
            write_bytes(preview, picture(image, result, reference=truth, title=f"Simulated {kind}"), force=args.force)
            write_bytes(points, _border_points(truth, result.labels).encode(), force=args.force)
        print(f"prostateseg {modality} {scan} -o {labels}")
        show_result(result)
        scores = metrics.score(result.labels, truth)
        print("Dice against the simulation:", ", ".join(f"{name} {each['dice']:.2f}" for name, each in scores.items()))
        print(f"Picture: {preview}\n")
    print("Simulated patients show that it runs. They say nothing of its accuracy on real ones.")
    return 0


def _border_points(truth: sitk.Image, labels: sitk.Image) -> str:
    """Return a markups file to try `correct` with: on each side, where the true border is farthest from the result."""
    true, drawn = (sitk.GetArrayViewFromImage(image) == PROSTATE.label for image in (truth, labels))
    window = bounds(true | drawn, margin=1)
    true, drawn, grid = true[window], drawn[window], Grid.of(truth).crop(window)
    border = true & ~ndimage.binary_erosion(true)
    border_mm = grid.points_mm(np.argwhere(border))
    errors_mm = np.abs(signed_distance_mm(drawn, grid)[border])
    left = border_mm[:, 0] > border_mm[:, 0].mean()
    sides_mm = np.array([border_mm[side][errors_mm[side].argmax()] for side in (left, ~left)])
    controls = [{"position": point} for point in sides_mm.round(1).tolist()]
    return json.dumps({"markups": [{"type": "Fiducial", "coordinateSystem": "LPS", "controlPoints": controls}]})
