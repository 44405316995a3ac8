"""The commands with the real engines."""

import json
import os
import re
import subprocess
import sys
import zipfile

import pytest
import SimpleITK as sitk
from command_line import refuses, succeeds
from io_phantoms import assert_same

import prostateseg


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    return folder, succeeds("demo", "-o", folder)


def test_the_demo_contours_and_pictures_both_modalities(demo):
    folder, out = demo
    dices = re.findall(r"Dice against the simulation: Prostate ([\d.]+)", out)
    assert len(dices) == 2 and all(float(dice) > 0.7 for dice in dices)
    assert re.search(r"Width .*\d mm, height .*\d mm, length .*\d mm.\nVolume .* mL; by the ellipsoid", out)
    assert all(sitk.ReadImage(folder / name).GetWidth() > 1000 for name in ("ct.png", "trus.png"))
    assert "--force" in refuses("demo", "-o", folder)


@pytest.mark.parametrize("modality", ["ct", "trus"])
def test_the_demos_points_improve_its_result(demo, modality):
    case = demo[0] / f"{modality}-case"
    scan, truth = prostateseg.read_scan(case / "image.nii.gz"), sitk.ReadImage(case / "labels.nii.gz")
    automatic = prostateseg.read_result(scan, demo[0] / f"{modality}.seg.nrrd")
    fixed = prostateseg.correct_labels(scan, automatic, "prostate", demo[0] / f"{modality}-points.mrk.json")
    before, after = (prostateseg.score(each.labels, truth)["Prostate"]["dice"] for each in (automatic, fixed))
    assert after > before


@pytest.mark.parametrize(("modality", "needless"), [("ct", {"sklearn", "joblib"}), ("trus", set())])
def test_a_new_process_with_more_threads_agrees_and_loads_only_what_it_needs(demo, tmp_path, modality, needless):
    scan, output = demo[0] / f"{modality}-case" / "image.nii.gz", tmp_path / "labels.nii.gz"
    script = "import sys, prostateseg.cli as c; c.main(); print(*sys.modules)"
    threads = dict.fromkeys(["OPENBLAS_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"], "3")
    command = [sys.executable, "-c", script, modality, scan, "-o", output]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | threads, check=True)
    assert done.stderr == ""
    assert not (needless | {"matplotlib", "pydicom", "vtkmodules", "tqdm", "torch"}) & set(done.stdout.split())
    prostateseg.convert(scan, demo[0] / f"{modality}.seg.nrrd", tmp_path / "demo.nii.gz")
    assert_same(sitk.ReadImage(output), sitk.ReadImage(tmp_path / "demo.nii.gz"))


def test_finished_ultrasound_labels_are_measured_along_the_anatomy(demo, tmp_path):
    scan = prostateseg.read_scan(demo[0] / "trus-case")
    labels = prostateseg.read_result(scan, demo[0] / "trus.seg.nrrd", axes="LPS").labels
    for name, image in (("scan", scan.image), ("labels", labels)):  # stored on its side, and the header doesn't say
        turned = sitk.GetImageFromArray(sitk.GetArrayFromImage(image).transpose(1, 2, 0))
        turned.SetSpacing(image.GetSpacing())
        sitk.WriteImage(turned, tmp_path / f"{name}.nrrd")
    files = [tmp_path / "scan.nrrd", tmp_path / "labels.nrrd"]
    succeeds("convert", *files, "-o", tmp_path / "out.mha", "--report", tmp_path / "r.json")
    found, wanted = (
        json.loads(path.read_text())["measurements"] for path in (tmp_path / "r.json", demo[0] / "trus.json")
    )
    assert found["Prostate"] == pytest.approx(wanted["Prostate"])


def test_an_atlas_is_built_and_the_ultrasound_papers_table_printed(demo, tmp_path):
    case, atlas = demo[0] / "trus-case", tmp_path / "atlas.npz"
    assert "Cases learned: 1." in succeeds("build-atlas", case, "-o", atlas)
    out = succeeds("evaluate", case, "--atlas", atlas, "--paper-tables")
    assert "less what it learned" in out and "without SVMs" in out
    dice_percent = float(re.search(r"Table 1\n.*\ntrus-case +\S+ +\S+ +\S+ +(\S+)", out)[1])
    assert dice_percent / 100 == pytest.approx(float(re.findall(r"Prostate ([\d.]+)\n", demo[1])[-1]), abs=0.006)
    assert "ultrasound atlas" in refuses("ct", demo[0] / "ct-case", "--model", atlas, "-o", tmp_path / "out.nrrd")


def test_a_dicom_export_teaches_what_its_masks_do(data, tmp_path):
    with zipfile.ZipFile(data / "dicom" / "pelvicref_003.zip") as export:
        export.extractall(tmp_path)
    trained = [prostateseg.train_ct(case) for case in (tmp_path, data / "ct" / "cases" / "pelvicref_003")]
    assert trained[0].cases[0].chosen["Rectum"] == "RettoAno" and len(trained[0].cases[0].chosen) == 5
    scan = prostateseg.read_scan(data / "ct" / "cases" / "pelvicref_005")
    scores = prostateseg.score(*(prostateseg.contour_ct(scan, model=each.model).labels for each in trained))
    assert len(scores) == 7 and all(each["dice"] > 0.85 for each in scores.values())
