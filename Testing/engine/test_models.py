"""Model files: what they say of themselves, damage, and those that 0.1.0 wrote."""

import pickle
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from io_phantoms import refusal

from prostateseg.ct.bias import correct_bias
from prostateseg.ct.networks import bone_logits, organ_grid, organ_logits
from prostateseg.ct.surfaces import Surface
from prostateseg.errors import InputError
from prostateseg.io import model_description
from prostateseg.io.model_description import structures_of
from prostateseg.io.models import load_model, save_model
from prostateseg.model import Model, Network
from prostateseg.trus.atlas import AtlasCase
from prostateseg.trus.block import Block, centred_axes
from prostateseg.trus.estimate import estimate_gland
from prostateseg.trus.locate import find_gland
from prostateseg.trus.orientation import Orientation

# 0.1.0 wrote two models with tiny random networks, and what its own stages made of `waves` with them.
STORED = Path(__file__).parents[1] / "stored"
ANSWERS = dict(np.load(STORED / "models-0.1.0-answers.npz"))

WEIGHTS = np.random.default_rng(0).normal(size=(20, 10)).astype(np.float32)
NETWORK = Network(
    ("background", "Bladder", "Prostate"), ((40, 400),), (1, 1, 3), (4, 5, 6), (7, 8, 9), {"kernel": WEIGHTS}
)
MODEL = Model("ct", {"organs": NETWORK}, ({"shape": WEIGHTS[0]},), ({}, {"shape": WEIGHTS[1]}), {"by": "Zoë"})


def test_a_model_comes_back_and_can_be_sent_to_a_worker(tmp_path):
    save_model(MODEL, tmp_path / "模型.npz")
    model = pickle.loads(pickle.dumps(load_model(tmp_path / "模型.npz", "ct")))
    assert model.provenance == MODEL.provenance and [list(record) for record in model.site] == [[], ["shape"]]
    np.testing.assert_array_equal(model.networks["organs"].weights["kernel"], WEIGHTS)
    np.testing.assert_array_equal(model.site[1]["shape"], WEIGHTS[1])
    assert model.networks == MODEL.networks and model.identity == MODEL.identity
    with np.load(tmp_path / "模型.npz", allow_pickle=False) as plain:
        np.testing.assert_array_equal(plain["simulated0/shape"], WEIGHTS[0])


def test_a_damaged_model_is_refused_or_is_still_exact(tmp_path):
    path = tmp_path / "m.npz"
    save_model(MODEL, path)
    whole, refused = path.read_bytes(), 0
    for at in range(0, len(whole), 7):
        path.write_bytes(whole[:at])
        assert str(path) in refusal(load_model, path, "ct")
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x11]) + whole[at + 1 :])
        try:
            model = load_model(path, "ct")
        except InputError:
            refused += 1
        else:
            np.testing.assert_array_equal(model.networks["organs"].weights["kernel"], WEIGHTS)
            np.testing.assert_array_equal(model.site[1]["shape"], WEIGHTS[1])
    assert refused > len(whole) / 14


def test_a_file_that_is_not_this_kind_of_model_says_so(tmp_path, monkeypatch):
    path = tmp_path / "m.npz"
    np.savez(path, about=np.array({"format_version": 1}, object))
    assert "not a prostateseg model" in refusal(load_model, path, "ct")
    save_model(MODEL, path, force=True)
    assert "is a CT model, and an ultrasound atlas is needed" in refusal(load_model, path, "trus")
    monkeypatch.setattr(model_description, "FORMAT_VERSION", 0)
    assert "later version" in refusal(load_model, path, "ct")
    monkeypatch.setattr(model_description, "MAX_BYTES", 500)
    assert "too large" in refusal(load_model, path, "ct")


def test_weights_that_do_not_match_their_digest_are_refused(tmp_path):
    save_model(MODEL, tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as arrays:
        np.savez(tmp_path / "same.npz", **arrays)
        np.savez(tmp_path / "other.npz", **{**arrays, "shared/organs/kernel": WEIGHTS + 1})
    assert load_model(tmp_path / "same.npz", "ct").identity == MODEL.identity
    assert "damaged" in refusal(load_model, tmp_path / "other.npz", "ct")


def test_identity_follows_the_networks_and_the_cases_and_nothing_else():
    networks = [replace(NETWORK, weights={"kernel": -WEIGHTS}), replace(NETWORK, windows=((40, 300),))]
    retrained = [replace(MODEL, networks={"organs": network}) for network in networks]
    other_cases = [MODEL.with_cases([{}]), replace(MODEL, site=({}, {"shape": WEIGHTS[2]}))]
    assert len({model.identity for model in (MODEL, *retrained, *other_cases)}) == 5
    assert len({model.weights_id for model in (MODEL, *retrained, *other_cases)}) == 3
    assert replace(MODEL, provenance={}).identity == MODEL.identity


def test_a_models_structures_are_known_without_numpy(tmp_path):
    save_model(MODEL, tmp_path / "m.npz")
    assert structures_of("ct", tmp_path / "m.npz") == MODEL.structures == ("Prostate", "Bladder")
    program = "import sys, prostateseg.io.model_description as m; print(*m.structures_of('ct'), 'numpy' in sys.modules)"
    said = subprocess.check_output([sys.executable, "-c", program], cwd=STORED.parents[1], text=True)
    assert said.split() == [*load_model(None, "ct").structures, "False"]


def waves(shape):
    z, y, x = np.indices(shape)
    return np.sin(z / 3 + y / 5 + x / 7).astype(np.float32)


@pytest.fixture(params=["as it was written", "saved again"])
def load_format_1(request, tmp_path):
    def load(name, modality):
        with zipfile.ZipFile(STORED / name) as archive:
            assert model_description.describe(archive, STORED / name, modality)["format_version"] == 1
        model = load_model(STORED / name, modality)
        save_model(model, tmp_path / name)
        return load_model(tmp_path / name, modality) if request.param == "saved again" else model

    return load


def test_a_format_1_ct_model_answers_as_it_did(load_format_1):
    model = load_format_1("model-0.1.0.npz", "ct")
    assert model.structures == ("Prostate", "Rectum", "Bladder", "Femur_Head_L", "Femur_Head_R")
    assert model.provenance == {"site_id": "0123456789ab"}
    grid = organ_grid(model.networks["organs"])
    bones, organs = (
        bone_logits(model, 400 * waves((8, 8, 8))),
        organ_logits(model.networks["organs"], 200 * waves(grid.shape)),
    )
    np.testing.assert_allclose(bones[:, ::4, ::4, ::4], ANSWERS["bones"], atol=1e-5)
    np.testing.assert_allclose(organs[:, ::27, ::49, ::39], ANSWERS["organs"], atol=1e-5)
    z, y, x = grid.axes_mm()
    ball = correct_bias("Prostate", Surface(grid, np.sqrt(z * z + y * y + x * x) - 20), model)
    assert (ball.field < 0).sum() * ball.grid.voxel_ml == pytest.approx(ANSWERS["biased_ml"], rel=1e-3)


def test_a_format_1_atlas_answers_as_it_did(load_format_1):
    model = load_format_1("atlas-0.1.0.npz", "trus")
    assert model.structures == ("Prostate",) and model.method_version == 1
    image = Block(0.5 + waves((40, 50, 60)) / 2, centred_axes((40, 50, 60), 1))
    found = find_gland(image, model, Orientation.parse("LPS"))
    measured = [*found.location.centre_mm, found.location.radius_mm, found.base_above_apex_mm]
    np.testing.assert_allclose(measured, ANSWERS["location"], atol=1e-3)
    log_odds = estimate_gland(image, found.location, model).log_odds
    np.testing.assert_allclose(log_odds[::9, ::9, ::9], ANSWERS["log_odds"], atol=1e-4)
    case = AtlasCase.read(model.site[0])
    assert [array[-1, 0, 0] for array in (case.image, case.log_odds, case.estimate, case.reference)] == [1, -3, 1.5, 4]
