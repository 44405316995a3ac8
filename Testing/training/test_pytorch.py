"""Training, which needs PyTorch: its networks are numpy's, and a tiny rebuild gives models that work."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from prostateseg import structures
from prostateseg.ct.networks import organ_logits
from prostateseg.io.models import load_model, save_model
from prostateseg.metrics import dice
from prostateseg.network import class_scores
from prostateseg.progress import silent
from prostateseg.scan import Scan
from prostateseg.simulate import ct, trus
from prostateseg.train import ct_builtin, ct_networks, trus_builtin, trus_networks
from prostateseg.train import unet as unet_module
from prostateseg.train.checkpoints import simulated
from prostateseg.train.unet import Minibatches, UNet, train
from prostateseg.trus.pipeline import contour


def pytorch_scores(unet, channels):
    with torch.no_grad():
        return unet.eval()(torch.from_numpy(channels).permute(3, 0, 1, 2)[None])[0].permute(1, 2, 3, 0).numpy()


def saved_and_loaded(model, folder):
    save_model(model, folder / "rebuilt.npz")
    return load_model(folder / "rebuilt.npz", model.modality)


@pytest.fixture(scope="module")
def examples():
    return [trus_networks.example(1)]


def test_numpy_runs_what_pytorch_trained():
    torch.manual_seed(0)
    x = np.random.default_rng(0).normal(size=(1, 8, 24, 24, 4)).astype("f")
    unet, truth = UNet(4, 2, (1, 2, 2), (16, 16)), x[..., 0] > 0
    train(
        unet, Minibatches(lambda _: (x[0], np.stack([~truth[0], truth[0]], axis=-1).astype("f"))), steps=120, rate=0.02
    )
    scores, expected = class_scores(unet.weights(), x[0]), pytorch_scores(unet, x[0])
    np.testing.assert_allclose(scores, expected, atol=0.01 * np.abs(expected).max())  # weights are stored as float16
    assert np.mean(scores.argmax(axis=-1) == truth) > 0.9


@pytest.mark.parametrize("modality", ["ct", "trus"])
def test_built_in_weights_load_into_pytorch_and_give_the_same_logits(modality):
    for network in load_model(None, modality).networks.values():
        unet = UNet.load(network.weights)
        x = np.random.default_rng(0).normal(0, 0.5, (16, 32, 16, unet.down[0][0].in_channels)).astype("f")
        scores = class_scores(network.weights, x)
        assert scores.shape[-1] == len(network.classes)
        np.testing.assert_allclose(pytorch_scores(unet, x), scores, atol=1e-4 * np.abs(scores).max())
        assert replace(network, weights=unet.weights()).digest == network.digest


@pytest.mark.parametrize(
    ("sampler", "network"),
    [
        (trus_networks.localisation_sample, trus_builtin.LOCALISATION),
        (trus_networks.segmentation_sample, trus_builtin.SEGMENTATION),
    ],
)
def test_training_batches_are_finite_and_their_shares_add_up(sampler, network, examples):
    inputs, shares = trus_networks.batches(sampler, network, examples, 12)[0]
    assert inputs.dtype == shares.dtype == np.float32
    assert np.isfinite(inputs).all()
    assert np.allclose(shares.sum(axis=-1), 1, atol=1e-4)
    assert 0.01 < shares[..., 1:].sum(axis=-1).mean() < 0.4


def test_training_from_nothing_is_seeded(examples):
    runs = [trus_networks.train_localisation(trus_builtin.LOCALISATION, examples, n, silent) for n in (2, 2, 3)]
    assert runs[0].digest == runs[1].digest != runs[2].digest


def test_training_that_is_stopped_goes_on_to_the_same_weights(tmp_path, monkeypatch):
    def stop_at_half(_stage, fraction):
        if fraction >= 0.5:
            raise KeyboardInterrupt

    monkeypatch.setattr(unet_module, "_STEPS_BETWEEN_CHECKPOINTS", 2)
    network, file = ct_builtin.ORGANS, tmp_path / "state.pt"
    drawn = simulated(lambda seed: ct_networks.organ_example(network, seed), 1, tmp_path / "drawn.npz", silent)
    kept = simulated(pytest.fail, 1, tmp_path / "drawn.npz", silent)
    with pytest.raises(KeyboardInterrupt):
        ct_networks.train_organs(network, drawn, 4, stop_at_half, file)
    fractions = []
    resumed = ct_networks.train_organs(network, kept, 4, lambda _stage, fraction: fractions.append(fraction), file)
    assert fractions == [0.5, 0.75]
    assert resumed.digest == ct_networks.train_organs(network, drawn, 4, silent).digest


def test_a_tiny_rebuild_of_the_atlas_contours_a_gland(tmp_path):
    # Two steps from nothing would find no gland to make a case of, so the networks start from the built-in ones.
    built_in = load_model(None, "trus")
    steps = {"localisation_steps": 2, "segmentation_steps": 2, "long_gland_steps": 2}
    recipe = trus_builtin.TrusRecipe(network_patients=1, atlas_patients=1, **built_in.networks, **steps)
    model = saved_and_loaded(trus_builtin.build(silent, recipe), tmp_path)
    assert all(model.networks[name].digest != network.digest for name, network in built_in.networks.items())
    image, truth = trus.patient(4, 1.2, end_fire=False)
    labels = contour(Scan(image), model, svm=False).labels
    assert dice(*(sitk.GetArrayFromImage(each) > 0 for each in (labels, truth))) > 0.8


def test_a_table_row_the_simulator_and_a_rebuild_add_a_ct_structure(tmp_path, monkeypatch):
    def with_a_ball(canvas, *args, paint_organs=ct.paint_organs):
        return {"Ball": canvas.tube([0, -60, -60, 10])} | paint_organs(canvas, *args)

    built_in = load_model(None, "ct")
    monkeypatch.setitem(structures.BY_NAME, "Ball", replace(structures.BLADDER, label=99, name="Ball"))
    monkeypatch.setattr(ct, "paint_organs", with_a_ball)
    patients = {"bone_patients": 1, "organ_patients": 1, "shape_patients": 1}
    recipe = ct_builtin.CtRecipe(bones=built_in.networks["bones"], bone_steps=2, organ_steps=2, **patients)
    model = saved_and_loaded(ct_builtin.build(silent, recipe), tmp_path)
    assert model.structures == (*built_in.structures, "Ball")
    assert set(model.simulated[0]) == set(built_in.simulated[0])
    organs = model.networks["organs"]
    logits = organ_logits(organs, np.zeros(organs.shape, np.float32))
    assert len(logits) == len(organs.classes) and np.isfinite(logits).all()


@pytest.mark.parametrize("package", ["train", "simulate"])
def test_the_rebuild_command_answers_to_both_its_names(package):
    command = [sys.executable, "-m", f"prostateseg.{package}.rebuild", "--help"]
    assert "--only {ct,trus}" in subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
