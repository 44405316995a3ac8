"""Building a library, training on it and validating, from the panel."""

from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from panels import user
from standin import dialogs

from prostateseg.io.cases import read_case, write_case
from prostateseg.io.models import load_model
from prostateseg.scene import results, review_state


def press(section, button, *answers):
    dialogs.answers += answers
    button.click()
    user.wait_until(lambda: section.activity.job is None)
    return user.status(section)


@pytest.mark.parametrize("modality", ["ct", "trus"])
def test_from_a_reviewed_case_to_a_validated_model(modality, request, tmp_path):
    panel = request.getfixturevalue(f"{modality}_panel")
    clinic, ui, library = panel.clinic, panel.clinic.ui, tmp_path / "bibliothèque"
    assert not ui.trainButton.enabled
    ui.library.currentPath = str(library)
    image, labels = user.patient(modality)
    segmentation = user.contoured(panel, user.load(image), labels)
    assert "marked as reviewed" in press(clinic, ui.addButton)
    review_state.set_reviewed(segmentation, "Prostate", True)
    assert press(clinic, ui.addButton).endswith("with Prostate.")
    assert "in the library already" in press(clinic, ui.addButton)
    (folder,) = library.iterdir()
    case = read_case(folder)
    assert list(case.masks) == ["Prostate"]
    assert np.array_equal(sitk.GetArrayViewFromImage(case.masks["Prostate"]), sitk.GetArrayViewFromImage(labels) == 1)
    assert case.scan.image.GetOrigin() == pytest.approx(image.GetOrigin(), abs=1e-3)

    image, labels = user.patient(modality, 20_000_002)
    write_case(library / "<b>second", image, {"Prostate": labels == 1})
    (library / "broken").mkdir()
    (library / "broken" / "image.nii.gz").write_text("not an image")
    assert "Apply now uses" in press(clinic, ui.trainButton, tmp_path / "clinic")
    assert "<b>second" in ui.detailsText.plainText
    assert "Skipped broken" in ui.detailsText.plainText
    assert len(load_model(tmp_path / "clinic.npz", modality).site) == 2
    assert results.stored(user.apply(panel)).provenance["model"]["site_cases"] == 2

    assert not ui.reportButton.enabled
    assert "The report is in" in press(clinic, ui.validateButton, tmp_path)
    (report,) = tmp_path.glob("validation-*/report.html")
    assert "Leave-one-patient-out" in report.read_text(encoding="utf-8")
    ui.reportButton.click()
    assert dialogs.opened == [f"file://{report}"] * 2


def test_training_shows_progress_and_a_cancel_keeps_the_earlier_model(ct_panel, tmp_path):
    clinic, (image, labels) = ct_panel.clinic, user.patient("ct")
    write_case(tmp_path / "library" / "one", image, {"Prostate": labels == 1})
    (tmp_path / "clinic.npz").write_text("earlier")
    clinic.ui.library.currentPath = str(tmp_path / "library")
    dialogs.answers.append(tmp_path / "clinic.npz")
    clinic.ui.trainButton.click()
    user.wait_until(lambda: "Learning case" in user.status(clinic))
    slicer.mrmlScene.Clear()  # the next patient is no reason to stop
    assert not clinic.ui.trainButton.enabled
    clinic.activity.ui.cancelButton.click()
    assert user.status(clinic) == "Cancelled."
    assert sorted(path.name for path in tmp_path.iterdir()) == ["clinic.npz", "library"]
    assert (tmp_path / "clinic.npz").read_text() == "earlier"
    assert ct_panel.logic.model_path() is None
    assert not list(Path(slicer.app.temporaryPath).iterdir())
