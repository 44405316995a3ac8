"""Running the command line in tests, and a stand-in CT engine for tests of what lies around the engine."""

import csv
import io
import shutil
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import io_phantoms
import numpy as np
import SimpleITK as sitk
from io_phantoms import GRID

from prostateseg.cli import main
from prostateseg.errors import InputError
from prostateseg.grid import Grid
from prostateseg.io.volumes import itk_name
from prostateseg.model import Model, Network
from prostateseg.result import Flag, Result
from prostateseg.structures import BY_NAME

ORGANS = {"prostate": 1, "rectum": 2, "bladder": 3}


@dataclass
class Run:
    status: int
    out: str
    err: str


def run(*words):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err, mock.patch("signal.signal"):
        try:
            status = main([str(word) for word in words])
        except SystemExit as ending:
            status = ending.code
    return Run(status, out.getvalue(), err.getvalue())


def succeeds(*words):
    done = run(*words)
    assert done.status == 0, done.err
    return done.out


def refuses(*words):
    done = run(*words)
    assert done.status in (1, 2)
    assert done.err.startswith("prostateseg") and "A fault in" not in done.err
    return done.err


def table(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


def numbered_scan(number):
    """A phantom that carries its number in its first voxel."""
    image = io_phantoms.ct(seed=number)
    image[0, 0, 0] = -1000 - number
    return image


def number_of(scan):
    return -1000 - scan.image[0, 0, 0]


def write_case(folder, number, organs=ORGANS, patient=None):
    folder.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(numbered_scan(number), folder / "ct.nii.gz")
    for name, label in organs.items():
        sitk.WriteImage(io_phantoms.labels() == label, itk_name(folder / f"{name}.nii.gz"))
    if patient:
        (folder / "patient.txt").write_text(patient)
    return folder


def hold_open(monkeypatch, name):
    """Make a file in `out` as Windows does while another program has it open: it cannot be replaced or moved."""
    move = Path.replace

    def replace_unless_held(source, target):
        if Path("out", name).absolute() in (source.absolute(), target.absolute()):
            raise PermissionError(13, "Access is denied", str(target))
        return move(source, target)

    monkeypatch.setattr(Path, "replace", replace_unless_held)
    monkeypatch.setattr("prostateseg.io.writing._RETRY_WAITS_S", ())


def unpack_0_1_0():
    """Unpack here what 0.1.0 wrote with the stand-in engine: two batches of `cohort`, and a library with its model."""
    shutil.unpack_archive(Path(__file__).parent / "stored" / "cohorts-0.1.0.zip")


class Engine:
    """Thresholds a phantom, and notes what it was asked."""

    def __init__(self):
        self.learned = []  # the number of each scan that a record was made of
        self.contoured = []  # for each call: the scan's number, those of the model's records, and the settings
        self.shift = 0  # voxels by which it misplaces the contours

    def make_record(self, scan, masks, model):
        self.learned.append(number_of(scan))
        return {"number": np.array(number_of(scan)), **{name: np.array(1) for name in masks}}

    def contour(self, scan, model, *, structures, progress, **settings):
        if scan.image.GetSize() != GRID.shape[::-1]:
            raise InputError("This scan shows no pelvis.")
        self.contoured.append((number_of(scan), {int(record["number"]) for record in model.site}, settings))
        progress("Thresholding", 0.5)
        labels = np.roll((sitk.GetArrayFromImage(scan.image) + 250).clip(0) // 300, self.shift, axis=2)
        labels *= np.isin(labels, [BY_NAME[name].label for name in structures])
        result = Result.of_labels(Grid.of(scan.image).image(labels.astype(np.uint8)), "ct")
        for name in structures:
            if count := np.count_nonzero(labels == BY_NAME[name].label):
                result.measurements[name], result.confidence[name] = {"volume_ml": count * GRID.voxel_ml}, 0.9
        result.flags = [Flag("hip_implant", "The left hip holds metal.")] * (number_of(scan) == 2)
        return result


@contextmanager
def stand_in_engine(folder=None):
    """With a folder, the built-in model is an empty one there, which is quick to copy."""
    from prostateseg.io import model_description, models

    if folder:
        models.save_model(Model("ct", {"organs": Network(("background", *BY_NAME))}, ()), folder / "ct.npz")
    engine = Engine()
    with (
        mock.patch("prostateseg.ct.pipeline.contour", engine.contour),
        mock.patch("prostateseg.ct.records.make_record", engine.make_record),
        mock.patch.object(model_description, "BUILT_IN", folder or model_description.BUILT_IN),
    ):
        yield engine
