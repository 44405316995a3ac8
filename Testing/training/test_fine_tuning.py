"""Real fine-tuning, kept short, on simulated clinics that draw in their own way."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from command_line import succeeds

import prostateseg
from prostateseg.ct.networks import UNKNOWN_LABEL
from prostateseg.ct.records import make_record_and_example
from prostateseg.io.cases import write_case
from prostateseg.metrics import masks_of
from prostateseg.progress import silent
from prostateseg.scan import Scan
from prostateseg.simulate import ct, trus
from prostateseg.train import ct_networks, tuning
from prostateseg.train.unet import Minibatches, UNet, train

WITHOUT_PYTORCH = "import sys; from prostateseg.cli import main; sys.exit(main() or 'torch' in sys.modules)"


def shorten(monkeypatch, modality, steps, **changes):
    monkeypatch.setitem(tuning.RECIPES, modality, replace(tuning.RECIPES[modality], steps=(steps, steps), **changes))
    monkeypatch.setattr(tuning, "_SIMULATED_PATIENTS", 1)
    monkeypatch.setattr(tuning, "_SIMULATED_WORTH_CASES", 0.2)


def test_an_ultrasound_clinic_that_draws_wider_gets_a_network_that_does(tmp_path, monkeypatch):
    shorten(monkeypatch, "trus", 60, rate=3e-3)
    for seed in range(4):
        image, labels = trus.patient(seed + 30, 1.0, end_fire=False)
        folder = tmp_path / ("new" if seed == 3 else f"cases/{seed}")
        write_case(folder, image, {"Prostate": sitk.BinaryDilate(labels, (4, 0, 4))})
    atlas, drawn = tmp_path / "atlas.npz", tmp_path / "drawn.nrrd"
    assert "fine-tuned\n" in succeeds("build-atlas", tmp_path / "cases", "--fine-tune", "-o", atlas)

    command = [sys.executable, "-c", WITHOUT_PYTORCH, "trus", tmp_path / "new", "--atlas", atlas, "-o", drawn]
    said = subprocess.check_output(command, cwd=Path(__file__).parents[2], encoding="utf-8")
    before, after = (prostateseg.evaluate(tmp_path / "new", labels=its).values("Prostate")[0] for its in (None, drawn))
    assert after > before + 0.03 and "unclear. Check" not in said


@pytest.fixture(scope="module")
def ct_case():
    """A scan, and its example: the bladder is drawn small, and the rectum not at all."""
    image, labels = ct.patient(41)
    masks = masks_of(labels)
    drawn = {"Prostate": masks["Prostate"], "Bladder": sitk.BinaryErode(masks["Bladder"], (4, 4, 1))}
    return image, make_record_and_example(Scan(image), drawn, prostateseg.load_model(None, "ct"))[1]


def test_an_organ_that_a_case_lacks_is_not_taught_as_background(ct_case):
    example, network = ct_case[1], prostateseg.load_model(None, "ct").networks["organs"]
    assert set(np.unique(example.labels)) == {0, 1, 3, UNKNOWN_LABEL}
    assert example.agreement.keys() == {"Prostate", "Bladder"}
    pair = example.image.astype(np.float32), example.labels
    channels, shares = ct_networks.organ_sample(network, np.random.default_rng(0), pair)
    assert 0.01 < np.mean(shares.sum(axis=-1) == 0) < 0.5
    unet, channels = UNet.load(network.weights), channels[:8, :32, :32]
    train(unet, Minibatches(lambda _: (channels, 0 * shares[:8, :32, :32])), steps=2)
    assert np.array_equal(unet.weights()["head.bias"], network.weights["head.bias"])


def test_a_tuned_ct_network_changes_only_the_organs_that_it_is_kept_for(ct_case, monkeypatch):
    shorten(monkeypatch, "ct", 20, rate=2e-3)
    (image, example), built_in = ct_case, prostateseg.load_model(None, "ct")
    model = built_in.with_tuned(tuning.Tuner(built_in).tuned([[example]], silent)[0], ["Bladder"])
    before, after = (prostateseg.contour_ct(image, model=its) for its in (built_in, model))
    assert after.measurements["Bladder"]["volume_ml"] < 0.95 * before.measurements["Bladder"]["volume_ml"]
    assert all(after.measurements[name] == before.measurements[name] for name in ("Prostate", "Rectum"))


def test_fine_tuning_is_seeded_and_can_be_cancelled(ct_case, monkeypatch):
    def cancel(_stage, fraction):
        if fraction > 0:
            raise KeyboardInterrupt

    shorten(monkeypatch, "ct", 2)
    built_in, run = prostateseg.load_model(None, "ct"), [ct_case[1]]
    tuner = tuning.Tuner(built_in)
    first, second = tuner.tuned([run, run], silent)
    assert first.digest == second.digest != built_in.networks["organs"].digest
    mean = tuner.averaged([first, built_in.networks["organs"]]).weights["head.bias"]
    assert mean == pytest.approx((first.weights["head.bias"] + built_in.networks["organs"].weights["head.bias"]) / 2)
    shorten(monkeypatch, "ct", 10**6)  # it would take a day
    with pytest.raises(KeyboardInterrupt):
        tuning.Tuner(built_in).tuned([run, run], cancel)
