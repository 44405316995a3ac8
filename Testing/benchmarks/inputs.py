"""The inputs of timing.py. `inputs.py WORK NAME` makes one, unless WORK has it, and prints its path.

The usual cases are real, from PROSTATESEG_DATA, or simulated where that folder is absent. The large are made from them.
A cohort of 20 or more repeats scans, each changed in a corner so that it counts as another.
"""

import json
import os
import shutil
import sys
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk

import prostateseg
from prostateseg.grid import Grid
from prostateseg.io.cases import read_case
from prostateseg.io.model_description import BUILT_IN
from prostateseg.metrics import corners_mm, masks_of
from prostateseg.simulate import ct, trus

DATA = Path(os.environ.get("PROSTATESEG_DATA", Path(__file__).parents[3] / "shared" / "data"))
WORK = Path(sys.argv[1]).absolute()
FIRST_SEED = 7_000_000  # of patients that no model has seen
IMAGE = {"ct": "ct.nii.gz", "trus": "us.nii.gz"}


def need(name):
    suffix, make = INPUTS[name]
    path, partial_path = WORK / f"{name}{suffix}", WORK / f"partial-{name}{suffix}"
    newest_model = max(model.stat().st_mtime for model in BUILT_IN.glob("*.npz"))
    if not path.exists() or (suffix == ".npz" and path.stat().st_mtime < newest_model):
        WORK.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(partial_path) if partial_path.is_dir() else partial_path.unlink(missing_ok=True)
        make(partial_path)
        partial_path.replace(path)
    return path


def simulated(modality, number):
    image, labels = {"ct": ct, "trus": trus}[modality].patient(FIRST_SEED + number)
    if modality == "ct":  # on a planning scan's full matrix, since reading is much of the time
        margin = [max(512 - size, 0) // 2 for size in image.GetSize()[:2]] + [0]
        image, labels = sitk.ConstantPad(image, margin, margin, -1000), sitk.ConstantPad(labels, margin, margin)
    return image, labels


def write_case(folder, modality, image, labels):
    folder.mkdir(parents=True)
    sitk.WriteImage(image, folder / IMAGE[modality])
    for name, mask in masks_of(labels).items():
        sitk.WriteImage(mask, folder / f"{name.lower()}.nii.gz")


def usual(modality, count, path):
    """`scan`, which is the second case, and the `others` to learn from."""
    real = sorted((DATA / modality / "cases").glob("*"))
    for number in range(len(real) or count):
        folder = path / ("scan" if number == 1 else f"others/{number}")
        if real:
            shutil.copytree(real[number], folder, copy_function=shutil.copyfile)
            folder.chmod(0o755)
        else:
            write_case(folder, modality, *simulated(modality, number))


def many_trus(count, distinct, path):
    for first in range(distinct):
        image, labels = simulated("trus", 100 + first)
        for number in range(first, count, distinct):
            image[0, 0, 0] = number
            write_case(path / f"{number:03}", "trus", image, labels)


def many_ct(count, path):
    """Planning-system exports: a full series and its RTSTRUCT each, with all files but one slice linked."""
    series = need("dicom") / "series"
    first = next(file for file in sorted(series.iterdir()) if "PixelData" in pydicom.dcmread(file))
    for number in range(count):
        folder = path / f"{number:03}"
        shutil.copytree(series, folder, copy_function=os.link, ignore=shutil.ignore_patterns(first.name))
        changed = pydicom.dcmread(first)
        changed.PixelData = (number + 1).to_bytes(2, "little") + changed.PixelData[2:]
        changed.save_as(folder / first.name)
        (folder / "patient.txt").write_text(str(number))


def dicom(path):
    """`series`: a CT of 512 × 512 pixels, and its RTSTRUCT."""
    if (archive := DATA / "dicom" / "pelvicref_003.zip").is_file():
        with zipfile.ZipFile(archive) as export:
            export.extractall(path)
        (path / archive.stem).rename(path / "series")
    else:
        sys.path.append(str(Path(__file__).parents[1]))
        from dicom_files import write_series

        image, labels = simulated("ct", 0)
        write_series(path / "series", image)
        prostateseg.save(prostateseg.Result.of_labels(labels, "ct"), path, path / "series" / "rtstruct.dcm")


def resampled(modality, size, spacing_mm, path):
    """The usual scan on another grid about its gland, with noise so that the file packs as badly as a real one."""
    case = read_case(need(modality) / "scan")
    low_mm = corners_mm(case.masks["Prostate"]).mean(axis=0) - np.multiply(size, spacing_mm) / 2
    grid = Grid(size[::-1], low_mm, np.array(spacing_mm), np.eye(3))
    empty, kind = (-1000, np.int16) if modality == "ct" else (0, np.uint8)
    voxels, rng = grid.sample(case.scan.image, empty), np.random.default_rng(0)
    for plane in voxels:
        plane += rng.normal(0, 6, plane.shape) * (plane > empty + 20)
    sitk.WriteImage(grid.image(voxels.clip(empty, np.iinfo(kind).max).astype(kind)), path)


def whole_body(path):
    """512 × 512 × 1500 at 1 mm: the usual CT, with its end slices carried on as a trunk and legs."""
    image = prostateseg.read_scan(need("ct") / "scan").image
    size = np.array([512, 512, 1500])
    grid = Grid(tuple(size[::-1].tolist()), Grid.of(image).corners_mm().mean(axis=0) - size / 2, np.ones(3), np.eye(3))
    low_mm, high_mm = np.sort(Grid.of(image).corners_mm()[[0, -1], 2])
    voxels = np.empty(grid.shape, np.int16)
    for index, level_mm in enumerate(np.clip(grid.origin_mm[2] + np.arange(size[2]), low_mm, high_mm)):
        plane = Grid((1, 512, 512), np.array([*grid.origin_mm[:2], level_mm]), np.ones(3), np.eye(3))
        voxels[index] = plane.sample(image, -1000)[0]
    sitk.WriteImage(grid.image(voxels), path)


def labels_of(scan, path, contour=prostateseg.contour_ct):
    scan = prostateseg.read_scan(scan)
    prostateseg.save(contour(scan), scan, path)


def points(modality, path):
    """Three clicks, on the reference gland's border."""
    mask = read_case(need(modality) / "scan").masks["Prostate"]
    gland = np.argwhere(sitk.GetArrayViewFromImage(mask))
    clicks = [{"position": point} for point in Grid.of(mask).points_mm(gland[gland.argmax(axis=0)]).tolist()]
    path.write_text(json.dumps({"markups": [{"coordinateSystem": "LPS", "controlPoints": clicks}]}))


INPUTS = {
    "ct": ("", partial(usual, "ct", 3)),
    "trus": ("", partial(usual, "trus", 9)),
    "dicom": ("", dicom),
    "ct_20": ("", partial(many_ct, 20)),
    "ct_185": ("", partial(many_ct, 185)),
    "trus_7": ("", partial(many_trus, 7, 7)),
    "trus_12": ("", partial(many_trus, 12, 12)),
    "trus_200": ("", partial(many_trus, 200, 10)),
    "ct_body": (".nii.gz", whole_body),
    "ct_fine": (".nii.gz", partial(resampled, "ct", (768, 768, 500), (0.5, 0.5, 0.5))),
    "trus_paper": (".nii.gz", partial(resampled, "trus", (448, 448, 350), (0.19, 0.19, 0.195))),
    "ct_points": (".mrk.json", partial(points, "ct")),
    "trus_points": (".mrk.json", partial(points, "trus")),
    "trus_labels": (".nii.gz", lambda path: labels_of(need("trus") / "scan", path, prostateseg.contour_trus)),
    "ct_labels": (".nii.gz", lambda path: labels_of(need("ct") / "scan", path)),
    "ct_body_labels": (".nii.gz", lambda path: labels_of(need("ct_body"), path)),
    "dicom_labels": (".seg.nrrd", lambda path: labels_of(need("dicom"), path)),
    "ct_model": (".npz", lambda path: prostateseg.train_ct(need("ct") / "others", path)),
    "ct_model_185": (".npz", lambda path: prostateseg.train_ct(need("ct_185"), path)),
    "trus_atlas": (".npz", lambda path: prostateseg.build_atlas(need("trus") / "others", path)),
    "trus_atlas_15": (".npz", lambda path: prostateseg.build_atlas([need("trus") / "others", need("trus_7")], path)),
    "trus_atlas_200": (".npz", lambda path: prostateseg.build_atlas(need("trus_200"), path)),
}

if __name__ == "__main__":
    print(need(sys.argv[2]))
