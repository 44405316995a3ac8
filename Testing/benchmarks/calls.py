"""The Python interface's rows of timing.py. Prints one line of JSON: the seconds that each call took."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk

import prostateseg

seconds = {}


def timed(label, function, *arguments, **options):
    start = time.perf_counter()
    value = function(*arguments, **options)
    seconds[label] = time.perf_counter() - start
    return value


def floor(path, out):
    """What any program must do: read and check the scan, and write labels of its size."""
    image = timed("read", prostateseg.read_scan, path).image
    labels = sitk.Image(image.GetSize(), sitk.sitkUInt8)
    labels.CopyInformation(image)
    timed("write", sitk.WriteImage, labels, out / "labels.nii.gz")


def every_feature(modality, cohort, out):
    contour, train = {
        "ct": (prostateseg.contour_ct, prostateseg.train_ct),
        "trus": (prostateseg.contour_trus, prostateseg.build_atlas),
    }[modality]
    scan = prostateseg.read_scan(cohort / "scan")
    timed("contour, first call", contour, scan.image)
    result = timed("contour", contour, scan.image)
    gland = np.argwhere(sitk.GetArrayViewFromImage(result.labels) == 1)
    side_mm = np.add(scan.image.TransformIndexToPhysicalPoint(gland[gland[:, 2].argmax(), ::-1].tolist()), (3, 0, 0))
    timed("correct", prostateseg.correct_labels, scan, result, "prostate", [side_mm])
    timed("export .seg.nrrd", prostateseg.save, result, scan, out / "labels.seg.nrrd")
    two = sorted((cohort / "others").iterdir())[:2]
    model = timed("train on 2", train, two).model
    timed("evaluate 1", prostateseg.evaluate, cohort / "scan", model=model)
    timed("batch of 1", prostateseg.batch, modality, cohort / "scan", out / "batch")


def dicom(folder, out):
    scan = timed("read", prostateseg.read_scan, folder)
    result = timed("contour", prostateseg.contour_ct, scan)
    timed("export RTSTRUCT", prostateseg.save, result, scan, out / "rtstruct.dcm")


if __name__ == "__main__":
    job, source, out = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
    if job in ("ct", "trus"):
        every_feature(job, source, out)
    else:
        {"floor": floor, "dicom": dicom}[job](source, out)
    print(json.dumps(seconds))
