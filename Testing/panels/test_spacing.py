"""Slicer makes up the spacing that it does not find in an ultrasound's files. No contour may rest on that."""

import dicom_files
import pydicom
import pytest
import SimpleITK as sitk
import slicer
from panels import user
from standin import files

from prostateseg.grid import Grid
from prostateseg.metrics import dice


def stepper_series(folder, **attributes):
    """Slices with no positions, which Slicer puts 1 mm apart."""
    image = user.patient("trus")[0]
    unplaced = dict.fromkeys(("ImagePositionPatient", "ImageOrientationPatient"))
    paths = dicom_files.write_series(folder, image, Modality="US", **unplaced, **attributes)
    volume = user.load(sitk.Compose(image, image, image))  # and saved in colour
    volume.SetSpacing(*image.GetSpacing()[:2], 1)
    files.link_to_dicom(volume, [pydicom.dcmread(path) for path in paths])
    return volume


def assert_finds_the_gland(panel):
    panel.advanced.ui.svm.click()  # quicker
    labels = user.patient("trus")[1]
    truth = sitk.GetArrayViewFromImage(labels) == 1
    assert dice(user.mask(user.apply(panel), "Prostate"), truth) > 0.7
    assert panel.volume.GetSpacing() == pytest.approx(labels.GetSpacing(), abs=1e-3)
    assert float(user.table(panel)["Prostate"][0]) == pytest.approx(truth.sum() * Grid.of(labels).voxel_ml, rel=0.35)


def test_a_step_that_slicer_missed_is_taken_from_the_files(trus_panel, tmp_path):
    stepper_series(tmp_path)
    assert_finds_the_gland(trus_panel)
    assert "as the DICOM files say" in trus_panel.summary.ui.flagsLabel.text


def test_a_step_that_the_files_lack_is_asked_for(trus_panel, tmp_path):
    stepper_series(tmp_path, SliceThickness=None)
    assert "voxel size in mm under Advanced, and press Set" in user.refusal(trus_panel)
    trus_panel.advanced.ui.spacingK.value = user.patient("trus")[0].GetSpacing()[2]
    trus_panel.advanced.ui.spacingButton.click()
    assert_finds_the_gland(trus_panel)


def test_slices_that_slicer_shuffled_are_refused(trus_panel, tmp_path):
    volume = stepper_series(tmp_path)
    first, second, *rest = volume.GetAttribute("DICOM.instanceUIDs").split()
    volume.SetAttribute("DICOM.instanceUIDs", " ".join([second, first, *rest]))
    assert "wrong order" in user.refusal(trus_panel)


def test_a_file_with_no_spacing_is_refused(trus_panel, tmp_path):
    voxels = sitk.GetArrayViewFromImage(user.patient("trus")[0])
    sizes = " ".join(map(str, voxels.shape[::-1]))
    header = f"NRRD0004\ntype: uchar\ndimension: 3\nsizes: {sizes}\nencoding: raw\n\n"
    (tmp_path / "scan.nrrd").write_bytes(header.encode() + voxels.tobytes())
    volume = slicer.util.loadVolume(str(tmp_path / "scan.nrrd"))
    assert "does not say how large its voxels are" in user.refusal(trus_panel)

    (tmp_path / "slice001.png").touch()  # as if it had been a stack of pictures, and only its pixels were measured
    volume.GetStorageNode().SetFileName(str(tmp_path / "slice001.png"))
    volume.SetSpacing(0.6, 0.6, 1)
    assert "does not say how large its voxels are" in user.refusal(trus_panel)
