"""Ultrasound from volume to gland, on simulated patients and, where they are present, real ones."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from threadpoolctl import threadpool_limits

from prostateseg import metrics, threads
from prostateseg.errors import InputError
from prostateseg.grid import Grid
from prostateseg.io.model_description import BUILT_IN
from prostateseg.io.models import load_model, save_model
from prostateseg.scan import Scan, Series
from prostateseg.simulate import trus
from prostateseg.trus import pipeline
from prostateseg.trus.draw import draw
from prostateseg.trus.finished import measure_labels, measured
from prostateseg.trus.orientation import Orientation
from prostateseg.trus.preprocess import preprocess
from prostateseg.trus.records import make_record
from prostateseg.trus.settings import VERSIONS

MODEL = load_model(None, "trus")
voxels_of = sitk.GetArrayFromImage


def contour(image, model=MODEL, **settings):
    return pipeline.contour(Scan(image), model, **settings)


def dice(a, b):
    return metrics.dice(voxels_of(a) > 0, voxels_of(b) > 0)


def codes(result):
    return [flag.code for flag in result.flags]


def like(image, voxels):
    return Grid.of(image).image(voxels)


def centre_of(labels):
    return Grid.of(labels).points_mm(np.argwhere(voxels_of(labels)).mean(axis=0))


@pytest.fixture(scope="module")
def patient():
    return trus.patient(2, 0.8, end_fire=False)


@pytest.fixture(scope="module")
def result(patient):
    return contour(patient[0])


def test_one_gland_is_found_and_measured(patient, result):
    assert dice(result.labels, patient[1]) > 0.85
    assert voxels_of(sitk.ConnectedComponent(result.labels)).max() == 1
    assert result.flags == []
    assert result.axes == "LPS"
    assert 0.85 < result.confidence["Prostate"] < 1
    wanted = measure_labels(Scan(patient[0]), patient[1], MODEL).measurements["Prostate"]
    assert result.measurements["Prostate"] == pytest.approx(wanted, rel=0.25)
    assert MODEL.method_version == max(VERSIONS)
    assert MODEL.site == () and (BUILT_IN / "trus.npz").stat().st_size < 10e6


@pytest.mark.parametrize("switch", [{"texture": False}, {"network_only": True}])
def test_each_switch_changes_the_contour_a_little(patient, result, switch):
    assert 0.93 < dice(contour(patient[0], **switch).labels, result.labels) < 0.9995


def test_only_an_atlas_that_was_built_for_it_adds_detail_to_a_fine_scan(patient, tmp_path, monkeypatch):
    save_model(replace(MODEL, simulated=MODEL.simulated[:1]), tmp_path / "atlas.npz")
    new = load_model(tmp_path / "atlas.npz", "trus")
    fine = sitk.Expand(patient[0][:, :, ::2], (2, 2, 1))
    asked = []
    monkeypatch.setattr(pipeline, "draw", lambda *args: asked.append(args[-1]) or draw(*args))
    old, detailed = (contour(fine, model, svm=False).labels for model in (replace(new, method_version=1), new))
    assert asked == [False, True] and dice(old, detailed) > 0.85


def test_an_end_fire_scan_is_contoured():
    image, labels = trus.patient(5, 0.8, end_fire=True)
    assert dice(contour(image, svm=False).labels, labels) > 0.83


def test_padding_and_another_side_and_type_change_nothing(patient, result):
    def stored(image):
        padded = np.pad(voxels_of(image), ((30, 2), (4, 40), (25, 0)))[::-1, ::-1].transpose(1, 2, 0)
        return Grid(padded.shape, np.array([5, -70, 9]), np.full(3, 0.8), np.diag([-1.0, -1, 1])).image(padded)

    image = stored(patient[0])
    other = contour(like(image, 256 * voxels_of(image).astype(np.uint16)))
    assert dice(other.labels, stored(result.labels)) > 0.998
    assert other.axes in ("ILA", "IRA")
    assert other.measurements["Prostate"] == pytest.approx(result.measurements["Prostate"], rel=0.02)
    on_gland = [Grid.of(r.labels).sample(r.uncertainty, -1)[voxels_of(r.labels) > 0] for r in (result, other)]
    assert 0 < on_gland[0].min() < on_gland[0].max() <= 1
    assert np.quantile(on_gland[1], [0.1, 0.5, 0.9]) == pytest.approx(
        np.quantile(on_gland[0], [0.1, 0.5, 0.9]), abs=0.01
    )


def test_the_number_of_threads_changes_nothing(patient, result, monkeypatch):
    monkeypatch.setattr(threads, "THREADS", 1)
    monkeypatch.setattr(threads, "one_blas_thread", lambda: threadpool_limits(2))
    again = contour(patient[0])
    assert np.array_equal(voxels_of(again.labels), voxels_of(result.labels))


def test_thick_slices_of_floats_with_gaps_in_them(patient):
    image, labels = (each[:, :, ::6] for each in patient)
    voxels = np.where(voxels_of(image) > 0, voxels_of(image) / 255, np.nan)
    assert dice(contour(like(image, voxels), svm=False).labels, labels) > 0.85


def test_a_gland_that_the_stack_cuts_off_is_flagged_even_when_padded(patient):
    last = round(Grid.of(patient[1]).indices_zyx(centre_of(patient[1]))[0]) + 8
    image, labels = (sitk.ConstantPad(each[:, :, :last], (0, 0, 0), (0, 0, 15)) for each in patient)
    cut = contour(image, svm=False)
    assert codes(cut) == ["cut_off"] and "cuts off the base of" in cut.flags[0].message
    assert cut.measurements["Prostate"]["length_cut_off"] == 1
    assert np.flatnonzero(voxels_of(cut.labels).any(axis=(1, 2)))[-1] == last - 1
    assert dice(cut.labels, labels) > 0.85


def test_a_centre_chooses_between_two_glands(patient):
    image, labels = patient
    both = like(image, np.concatenate([voxels_of(image)] * 2))
    for halves in ((1, 0), (0, 1)):
        wanted = like(labels, np.concatenate([half * voxels_of(labels) for half in halves]))
        assert dice(contour(both, svm=False, centre_mm=centre_of(wanted) + 3).labels, wanted) > 0.85
    with pytest.raises(InputError, match="outside the scan"):
        contour(image, centre_mm=(500, 0, 0))


def test_given_axes_are_kept_and_flagged_if_the_image_disagrees(patient):
    reversed_ends = contour(patient[0], svm=False, axes="rpi")
    assert reversed_ends.axes == "RPI"
    assert "unclear_axes" in codes(reversed_ends)


def test_a_files_true_orientation_is_believed(patient):
    scan = Scan(patient[0], patient_axes="RPI")
    for believed in (pipeline.contour(scan, MODEL, svm=False), measure_labels(scan, patient[1], MODEL)):
        assert believed.axes == "RPI" and "unclear_axes" not in codes(believed)
    assert pipeline.contour(scan, MODEL, svm=False, axes="LPS").axes == "LPS"


def test_a_gland_whose_ends_look_alike_is_flagged_and_its_cut_end_is_not_named(patient):
    middle = round(Grid.of(patient[1]).indices_zyx(centre_of(patient[1]))[0])
    image, labels = (
        like(each, np.pad(voxels_of(each)[:middle], ((0, middle), (0, 0), (0, 0)), "symmetric")) for each in patient
    )
    assert "unclear_axes" in codes(contour(image, svm=False))
    assert codes(measure_labels(Scan(image), labels, MODEL)) == ["unclear_axes"]
    cut = measured(
        labels[:, :, : middle + 5], preprocess(Scan(image[:, :, : middle + 5])), Orientation.parse("LPS"), False
    )
    assert "cuts off one end of" in cut.flags[0].message


def test_ultrasound_that_is_labelled_as_ct_is_contoured(patient, result):
    series = Series(np.zeros((patient[0].GetDepth(), 3)), (), {"Modality": "CT"})
    scan = Scan(like(patient[0], voxels_of(patient[0]).astype(np.int16) - 1024), series)
    assert dice(pipeline.contour(scan, MODEL).labels, result.labels) > 0.99


def test_a_gland_that_cannot_be_seen_is_flagged_when_the_user_insists(patient):
    image, labels = patient
    drowned = 0.05 * voxels_of(image) + np.random.default_rng(0).normal(100, 50, voxels_of(image).shape)
    assert "poor_fit" in codes(contour(like(image, drowned), svm=False, axes="LPS", centre_mm=centre_of(labels)))


@pytest.mark.parametrize("spacing_mm", [0.08, 0.2, 1.7, 8.0])
def test_an_impossible_spacing_asks_for_the_true_one(patient, spacing_mm):
    image = sitk.Image(patient[0])
    image.SetSpacing([spacing_mm] * 3)
    with pytest.raises(InputError, match="spacing_mm"):
        contour(image, svm=False)


def test_a_missing_spacing_is_refused(patient):
    with pytest.raises(InputError, match="spacing_mm"):
        pipeline.contour(replace(Scan(patient[0]), spacing_known=False), MODEL)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda rng, shape: np.zeros(shape), "empty"),
        (lambda rng, shape: np.full(shape, np.nan), "empty"),
        (lambda rng, shape: rng.random(shape), "No prostate"),
        (lambda rng, shape: rng.random((1, *shape[1:])), "3D volume"),
        (lambda rng, shape: rng.choice([-1000, -100, 40, 40, 40, 700], shape), "CT"),
    ],
)
def test_what_is_not_a_prostate_ultrasound_is_refused(patient, make, message):
    with pytest.raises(InputError, match=message):
        contour(like(patient[0], make(np.random.default_rng(0), (60, 80, 90)).astype(np.float32)), svm=False)


def test_an_atlas_teaches_its_way_of_drawing(patient, result):
    cases = (trus.patient(seed, 1.0, end_fire=False) for seed in (6, 7))
    records = [make_record(Scan(image), {"Prostate": sitk.BinaryDilate(mask, [3] * 3)}, MODEL) for image, mask in cases]
    assert all(array.dtype.kind in "biuf" for array in records[0].values())
    two, eight = (contour(patient[0], MODEL.with_cases(records * copies)) for copies in (1, 4))
    volumes_ml = [each.measurements["Prostate"]["volume_ml"] for each in (result, two, eight)]
    assert volumes_ml[0] < volumes_ml[1] < volumes_ml[2]
    assert volumes_ml[2] > 1.15 * volumes_ml[0]


def test_a_contour_that_is_not_the_glands_is_kept_out_of_the_atlas(patient):
    image, labels = patient
    corner = np.zeros_like(voxels_of(labels))
    corner[:26, :26, :26] = 1
    with pytest.raises(InputError, match=r"not where the gland|No prostate"):
        make_record(Scan(image), {"Prostate": like(labels, corner)}, MODEL)
    with pytest.raises(InputError, match="mL"):
        make_record(Scan(image), {"Prostate": labels * 0}, MODEL)


@pytest.mark.parametrize("case", ["cases/regpro_02", "cases/regpro_06", "uncut/regpro_10", "other_scanner/pellicer_01"])
def test_real_scans_with_the_built_in_atlas(data, case):
    image, reference = (sitk.ReadImage(data / "trus" / case / name) for name in ("us.nii.gz", "prostate.nii.gz"))
    real = contour(image)
    assert dice(real.labels, reference) > 0.86
    assert real.axes == "LPS"
    assert set(codes(real)) <= {"cut_off"}


def test_the_real_scan_whose_ends_are_hard_to_tell_is_right_or_flagged(data):
    real = contour(sitk.ReadImage(data / "trus/cases/regpro_03/us.nii.gz"), svm=False)
    assert real.axes == "LPS" or "unclear_axes" in codes(real)


def test_a_long_real_gland_is_followed_to_its_apex(data):
    # This stack has no reference. Its gland is plainly over 20 mm across on slice 40, some 60 mm from the base.
    labels = contour(sitk.ReadImage(data / "trus/unlabelled/stepper_1.nii.gz")).labels
    assert voxels_of(labels)[40].any(axis=0).sum() * labels.GetSpacing()[0] > 20
