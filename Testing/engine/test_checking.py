"""Training's check of itself, with stand-ins for the engine and for PyTorch. Testing/training has the real ones."""

import re
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import io_phantoms
import numpy as np
import pytest
import SimpleITK as sitk
from command_line import number_of, refuses, run, stand_in_engine, succeeds, table, write_case

import prostateseg
from prostateseg.cohort.checking import _tuner_of
from prostateseg.cohort.verdicts import Score, calibration_power, is_better, outliers
from prostateseg.model import TUNED, Example
from prostateseg.result import Result
from prostateseg.structures import BY_NAME


class Tuner:
    """Its network holds the numbers of the scans that it saw. It mends the prostate, and spoils the rectum."""

    def __init__(self, engine):
        self.engine, self.agreements = engine, {}
        self.scored = []  # each scan that a tuned network contoured, and those that the network had seen

    def examine(self, scan, masks, model):
        agreement = dict.fromkeys(masks, self.agreements.get(number_of(scan), 0.85))
        return self.engine.make_record(scan, masks, model), Example(np.array(number_of(scan)), None, agreement)

    def tuned(self, runs, progress):
        network = prostateseg.load_model(None, "ct").networks["organs"]
        return [replace(network, weights={"seen": np.array([example.image for example in run])}) for run in runs]

    def averaged(self, networks):
        return replace(networks[0], weights={"seen": np.unique(np.hstack([n.weights["seen"] for n in networks]))})

    def contour(self, scan, model, **settings):
        result = self.engine.contour(scan, model, **settings)
        labels = sitk.GetArrayFromImage(result.labels)
        if model.tuned_structures:
            self.scored.append((number_of(scan), seen_by(model)))
        for name, shift in (("Prostate", -self.engine.shift), ("Rectum", 2)):
            if name in model.tuned_structures:
                mask = labels == BY_NAME[name].label
                labels[mask] = 0
                labels[np.roll(mask, shift, axis=2)] = BY_NAME[name].label
        return Result.of_labels(result.grid.image(labels), "ct", confidence=model.calibrated(result.confidence, {}))


def seen_by(model):
    return set(model.networks[TUNED].weights["seen"].tolist())


@pytest.fixture(autouse=True)
def tuner(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, patient in enumerate("ABACD", 1):
        write_case(Path(f"cases/{number}"), number, patient=patient)
    with stand_in_engine(tmp_path_factory.mktemp("models")) as engine, monkeypatch.context() as patch:
        engine.shift, tuner = 2, Tuner(engine)
        patch.setattr("prostateseg.ct.pipeline.contour", tuner.contour)
        patch.setattr("prostateseg.ct.records.make_record_and_example", tuner.examine)
        patch.setattr("prostateseg.cohort.checking._tuner_of", lambda _model: tuner)
        yield tuner


def line_of(start, out):
    return [line for line in out.splitlines() if line.startswith(start)][-1]


def test_the_tuned_network_is_kept_only_for_the_organs_that_gain_on_patients_it_has_not_seen(tuner):
    out = succeeds("train-ct", "cases", "--fine-tune", "-o", "m.npz")
    kept = [line_of(name, out).split()[-1] for name in ("Prostate", "Rectum", "Bladder")]
    assert kept == ["fine-tuned", "built-in", "built-in"] and "--fine-tune" not in out
    model = prostateseg.load_model("m.npz", "ct")
    assert model.tuned_structures == ("Prostate",) and seen_by(model) == {1, 2, 3, 4, 5}
    assert sorted(number for number, _ in tuner.scored) == [1, 2, 3, 4, 5]
    assert all(seen.isdisjoint({1, 3} if number in (1, 3) else {number}) for number, seen in tuner.scored)


def test_a_network_that_gains_nothing_is_dropped_and_so_is_one_that_cannot_be_checked(tuner):
    assert "at least two patients" in prostateseg.train_ct(["cases/1", "cases/3"], fine_tune=True).text()
    tuner.engine.shift = 0
    model = prostateseg.train_ct("cases", fine_tune=True).model
    assert TUNED not in model.networks and not model.tuned_on and len(model.site) == 5


def test_a_contour_unlike_the_others_is_named_and_not_tuned_on(tuner):
    tuner.agreements[4] = 0.5
    done = prostateseg.train_ct("cases", fine_tune=True)
    assert "4: Check its" in done.text() and seen_by(done.model) == {1, 2, 3, 5}


def test_each_fold_tunes_its_own_network_also_from_a_model_that_was_tuned_on_everyone(tuner):
    succeeds("train-ct", "cases", "--fine-tune", "-o", "m.npz")
    tuner.scored.clear()
    out = succeeds("evaluate", "cases", "--model", "m.npz", "--fine-tune")
    assert "4-fold cross-validation by patient, with fine-tuning" in out and "too good" not in out
    assert dict(tuner.scored[-5:]) == {1: {2, 4, 5}, 2: {1, 3, 4, 5}, 3: {2, 4, 5}, 4: {1, 2, 3, 5}, 5: {1, 2, 3, 4}}


def test_the_report_says_which_patients_the_weights_have_seen():
    succeeds("train-ct", "cases/1", "cases/2", "cases/4", "--fine-tune", "-o", "tuned.npz")
    succeeds("train-ct", "cases", "--add-to", "tuned.npz", "-o", "m.npz")  # which keeps the network
    succeeds("evaluate", "cases/2", "cases/5", "--model", "m.npz", "-o", "out")
    assert "patients of 1 of the 2 cases (2)" in Path("out/report.html").read_text(encoding="utf-8")
    out = succeeds("evaluate", "cases", "--model", "m.npz", "--leave-one-out")
    assert "too good: the network was fine-tuned on the patients of 4 of the 5 cases (1, 3, 2, 4)" in out
    assert "none of them is among these" in succeeds("evaluate", "cases/5", "--model", "m.npz")


def test_without_the_option_training_says_what_it_would_add_and_still_calibrates(tuner):
    tuner.engine.shift = 4
    assert "--fine-tune" in succeeds("train-ct", "cases", "-o", "m.npz")
    write_case(Path("new"), 6)
    for cases, options in (("new", {"model": "m.npz"}), ("cases", {"leave_one_out": True})):
        row = prostateseg.evaluate(cases, **options).select("Prostate")[0]
        assert 0 < row.confidence - row.scores["dice"] < (0.9 - row.scores["dice"]) / 2  # the engine says 0.9


def test_a_missing_pytorch_is_told_before_any_case_is_read(tuner):
    with (
        mock.patch("prostateseg.cohort.checking._tuner_of", _tuner_of),
        mock.patch.dict(sys.modules, {"prostateseg.train.tuning": None}),
    ):
        assert "pip install torch" in refuses("train-ct", "cases", "--fine-tune", "-o", "m.npz")
    assert not tuner.engine.learned


def scores(*dices, confidence=None):
    return [Score(dice, confidence) for dice in dices]


def test_a_gain_counts_only_if_it_is_large_or_steady():
    assert not is_better(scores(0.87, 0.86), scores(0.85, 0.84))
    assert is_better(scores(0.87, 0.86) * 6, scores(0.85, 0.84) * 6)
    assert is_better(scores(0.93, 0.94), scores(0.80, 0.82))
    assert not is_better(scores(0.95, 0.70, 0.95), scores(0.85, 0.85, 0.85))


@pytest.mark.parametrize("seed", range(5))
def test_calibration_brings_the_confidence_of_many_cases_to_their_dice(seed):
    rng = np.random.default_rng(seed)
    confidence = rng.uniform(0.88, 0.98, 200)
    dice = (confidence ** rng.uniform(0.5, 3) + rng.normal(0, 0.02, 200)).clip(0, 1)
    power = calibration_power([Score(*pair) for pair in zip(dice[:100], confidence[:100], strict=True)])
    assert np.mean(confidence[100:] ** power - dice[100:]) == pytest.approx(0, abs=0.01)
    assert calibration_power(scores(0.0)) == 1


def test_a_clinics_own_way_of_drawing_is_no_outlier():
    assert not outliers({str(n): {"Rectum": dice} for n, dice in enumerate([0.55, 0.62, 0.7, 0.48, 0.75])})


def test_the_report_says_what_passed_the_clinics_limits(tuner):
    tuner.engine.shift = 0
    sitk.WriteImage(sitk.BinaryErode(io_phantoms.labels() == 1, (2, 2, 0)), "cases/2/prostate.nii.gz")
    Path("limits.toml").write_bytes("\ufeff[prostata]\ndice = 0.9\r\n[Rectum]\nvolume_error_percent = 5\n".encode())
    done = run("evaluate", "cases", "--limits", "limits.toml", "-o", "out")
    assert done.status == 1 and "NOT PASSED" in done.out and len(table(Path("out/scores.csv"))) == 15
    assert re.search(r"Prostate +Dice +at least 0.9 +\S+ +4 of 5 +FAILED\nRectum .* 5 of 5 +passed", done.out)
    assert re.search(r"\n2 +Prostate +Dice +at least 0.9 +0\.[678]", done.out)
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert "Cases outside a limit" in page and "How much outline you would redraw" in page
    assert "Passed every limit" in succeeds("evaluate", "cases/1", "--limits", "limits.toml")


def test_a_limit_that_was_not_tried_or_a_case_that_was_not_scored_does_not_pass():
    Path("limits.toml").write_text("[PenileBulb]\ndice = 0.1\n")
    assert prostateseg.evaluate("cases/1", limits="limits.toml").passed is False
    Path("limits.toml").write_text("[Prostate]\ndice = 0.1\n")
    assert prostateseg.evaluate("cases", limits="limits.toml").passed
    Path("cases/3/ct.nii.gz").write_bytes(b"damaged")
    assert prostateseg.evaluate("cases", limits="limits.toml").passed is False


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no limit"),
        ("dice = 0.8", "belongs to no structure"),
        ("[Prostate]\ndice = 80", "from 0 to 1"),
        ("[Prostate]\ndice = 0,8", "not TOML"),
        ("[Prostate]\nmean_distance_mm = nan", "not negative"),
        ("[Prostate]\nvolume_ml = 3", "'volume_ml' is not one of dice"),
        ("[Liver]\ndice = 0.8", "'Liver' is not one of"),
    ],
)
def test_a_wrong_limit_is_refused_before_the_work(tuner, text, cause):
    Path("limits.toml").write_text(text)
    assert cause in refuses("evaluate", "cases", "--limits", "limits.toml") and not tuner.engine.contoured
