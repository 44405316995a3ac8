"""Building a library, training on it and validating, from the panel."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from panels import user
from standin import dialogs

from prostateseg.io.cases import read_case, write_case
from prostateseg.io.models import load_model
from prostateseg.scene import packages
from prostateseg.scene.nodes import results, review_state


def press(section, button, *answers):
    dialogs.answers += answers
    button.click()
    user.wait_until(lambda: section.activity.job is None)
    return user.status(section)


def test_a_reviewed_ct_teaches_the_model_that_apply_then_uses(ct_panel, tmp_path, monkeypatch):
    monkeypatch.setenv("STANDIN_ABSENT", "sklearn joblib matplotlib")
    clinic, ui, library = ct_panel.clinic, ct_panel.clinic.ui, tmp_path / "bibliothèque"
    assert not ui.trainButton.enabled
    ui.library.currentPath = str(library)
    ui.fineTune.click()
    image, labels = user.patient("ct")
    segmentation = user.contoured(ct_panel, user.load(image), labels)
    assert "marked as reviewed" in press(clinic, ui.addButton)
    review_state.set_reviewed(segmentation, "Prostate", True)
    assert press(clinic, ui.addButton).endswith("with Prostate.")
    (folder,) = library.iterdir()
    case = read_case(folder)
    assert list(case.masks) == ["Prostate"]
    assert np.array_equal(sitk.GetArrayViewFromImage(case.masks["Prostate"]), sitk.GetArrayViewFromImage(labels) == 1)
    assert case.scan.image.GetOrigin() == pytest.approx(image.GetOrigin(), abs=1e-3)

    assert "Apply now uses" in press(clinic, ui.trainButton, tmp_path / "clinic")
    assert "built-in" in ct_panel.ui.resultComboBox.currentText
    ct_panel.advanced.ui.refine.click()  # quicker
    assert results.stored(user.apply(ct_panel)).provenance["model"]["site_cases"] == 1
    assert ct_panel.ui.resultComboBox.currentText == "2: by clinic.npz"


def test_an_ultrasound_library_is_trained_on_as_it_changes_and_validated(trus_panel, tmp_path):
    clinic, ui, library, model = trus_panel.clinic, trus_panel.clinic.ui, tmp_path / "library", tmp_path / "clinic.npz"
    ui.library.currentPath = str(library)
    ui.fineTune.click()
    image, labels = user.patient("trus", 20_000_002)
    write_case(library / "<b>first", image, {"Prostate": labels == 1})
    (library / "broken").mkdir()
    (library / "broken" / "image.nii.gz").write_text("not an image")
    press(clinic, ui.trainButton, model)
    assert "<b>first" in ui.detailsText.plainText
    assert "Skipped broken" in ui.detailsText.plainText

    image, labels = user.patient("trus")
    review_state.set_reviewed(user.contoured(trus_panel, user.load(image), labels), "Prostate", True)
    press(clinic, ui.addButton)
    assert "in the library already" in press(clinic, ui.addButton)
    press(clinic, ui.trainButton, model)
    assert "Cases learned: 1." in ui.detailsText.plainText
    assert len(load_model(model, "trus").site) == 2

    assert not ui.reportButton.enabled
    assert "The report is in" in press(clinic, ui.validateButton, tmp_path)
    (report,) = tmp_path.glob("validation-*/report.html")
    assert "Leave-one-patient-out" in report.read_text(encoding="utf-8")
    ui.reportButton.click()
    assert dialogs.opened == [f"file://{report}"] * 2

    shutil.rmtree(library / "<b>first")
    press(clinic, ui.trainButton, model)
    assert len(load_model(model, "trus").site) == 1


def test_training_shows_progress_and_a_cancel_keeps_the_earlier_model(ct_panel, tmp_path):
    clinic, (image, labels) = ct_panel.clinic, user.patient("ct")
    write_case(tmp_path / "library" / "one", image, {"Prostate": labels == 1})
    (tmp_path / "clinic.npz").write_text("earlier")
    clinic.ui.fineTune.click()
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


def test_train_fine_tunes_by_default_and_asks_before_it_installs_pytorch(trus_panel, tmp_path, monkeypatch):
    clinic, (image, labels) = trus_panel.clinic, user.patient("trus")
    write_case(tmp_path / "library" / "one", image, {"Prostate": labels == 1})
    clinic.ui.library.currentPath = str(tmp_path / "library")
    monkeypatch.setattr(packages, "PYTORCH", packages.PYTORCH._replace(module="standin_absent"))
    assert "was not installed" in press(clinic, clinic.ui.trainButton, tmp_path / "clinic.npz", False)
    assert "to download" in str(dialogs.shown[-1]) and not (tmp_path / "clinic.npz").exists()
    # The stand-in's worker has no PyTorch, so its refusal shows that it was asked to fine-tune.
    monkeypatch.setattr(packages, "PYTORCH", packages.PYTORCH._replace(module="numpy"))
    assert "Fine-tuning needs PyTorch" in press(clinic, clinic.ui.trainButton, tmp_path / "clinic.npz")
