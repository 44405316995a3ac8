"""The whole CT engine on a simulated patient."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from ct_cases import CONTOURED
from ct_perturbations import cut_below_prostate, metal_hip, resliced, shaded
from scipy import ndimage
from scipy.spatial.transform import Rotation

from prostateseg import InputError, Scan, contour_ct, load_model
from prostateseg.ct import pipeline
from prostateseg.ct.calibration import calibrated
from prostateseg.ct.fit import fit_shapes
from prostateseg.ct.records import make_record
from prostateseg.grid import Grid, bounds
from prostateseg.metrics import dice, masks_of
from prostateseg.scan import Series
from prostateseg.simulate.ct import patient
from prostateseg.simulate.ct.layout import Anatomy
from prostateseg.structures import BLADDER, FEMUR_LEFT, FEMUR_RIGHT, PENILE_BULB, PROSTATE, RECTUM, SEMINAL_VESICLES

voxels = sitk.GetArrayFromImage


@pytest.fixture(scope="module")
def case():
    return patient(2)


@pytest.fixture(scope="module")
def result(case):
    return contour_ct(case[0])


def agreement(labels, reference):
    found = Grid.of(reference).sample(labels, interpolator=sitk.sitkNearestNeighbor)
    return {s.name: dice(found == s.label, voxels(reference) == s.label) for s in CONTOURED}


def codes(result):
    return {flag.code for flag in result.flags}


def cut_off(result):
    return {flag.structure for flag in result.flags if flag.code == "cut_off"}


def middle_mm(labels, structure):
    return Grid.of(labels).points_mm(np.argwhere(voxels(labels) == structure.label).mean(axis=0))


def test_every_structure_is_one_solid_piece_near_the_truth(case, result):
    scores = agreement(result.labels, case[1])
    assert scores.pop(SEMINAL_VESICLES.name) > 0.6 and min(scores.values()) > 0.8
    for structure in CONTOURED:
        mask = voxels(result.labels) == structure.label
        assert ndimage.label(mask)[1] <= 1 + structure.paired and ndimage.label(~mask)[1] == 1
        assert result.measurements[structure.name]["volume_ml"] == pytest.approx(mask.sum() * Grid.of(case[0]).voxel_ml)
    assert "poor_fit" not in codes(result)


def test_the_fit_is_the_networks_prior(case, result, monkeypatch):
    def misplaced(*args):
        fit = fit_shapes(*args)
        return replace(fit, landmarks=fit.landmarks + np.array([0, -15, 0]))

    monkeypatch.setattr(pipeline, "fit_shapes", misplaced)
    moved_mm = middle_mm(contour_ct(case[0]).labels, PROSTATE) - middle_mm(result.labels, PROSTATE)
    assert -5 < moved_mm[1] < -0.2


def test_a_model_is_run_on_the_classes_that_it_names(case, result):
    model = load_model(None, "ct")
    organs = model.networks["organs"]
    unknown = replace(organs, classes=tuple("Kidney" if name == BLADDER.name else name for name in organs.classes))
    model = replace(model, networks={**model.networks, "organs": unknown})
    assert set(pipeline.contour(Scan(case[0]), model).measurements) == set(result.measurements) - {BLADDER.name}
    with pytest.raises(InputError, match="does not contour Bladder"):
        pipeline.contour(Scan(case[0]), model, structures=[BLADDER.name])


def test_the_planes_enclose_the_gland(case, result):
    assert len(result.planes) == 4
    for plane in result.planes:
        assert 10 < (middle_mm(case[1], PROSTATE) - plane.centre_mm) @ plane.normal < 110


def test_another_axis_order_gives_the_same_voxels(case, result):
    stored = sitk.Flip(sitk.PermuteAxes(case[0], (2, 0, 1)), (True, True, False))
    assert min(agreement(contour_ct(stored).labels, result.labels).values()) > 0.995


def test_a_mirrored_patient_gives_mirrored_contours_with_the_femurs_exchanged(case, result):
    grid = Grid.of(case[0])
    assert grid.axes[0] in "LR"
    mirrored = contour_ct(grid.image(voxels(case[0])[:, :, ::-1])).labels
    exchanged = {FEMUR_LEFT.label: FEMUR_RIGHT.label, FEMUR_RIGHT.label: FEMUR_LEFT.label}
    expected = sitk.ChangeLabel(grid.image(voxels(result.labels)[:, :, ::-1]), exchanged)
    assert min(agreement(mirrored, expected).values()) > 0.94
    assert middle_mm(mirrored, FEMUR_LEFT)[0] > middle_mm(mirrored, FEMUR_RIGHT)[0]


def test_an_oblique_grid_gives_the_same_anatomy(case, result):
    axes = Rotation.from_euler("xyz", (20, -15, 30), degrees=True).as_matrix()
    grid = Grid((170, 190, 230), -axes @ (230, 190, 170), np.full(3, 2.0), axes)
    assert min(agreement(contour_ct(grid.image(grid.sample(case[0], -1000))).labels, result.labels).values()) > 0.88


@pytest.mark.parametrize("decoy", [False, True], ids=["plain", "with more bone elsewhere"])
def test_a_long_scan_gives_the_same_anatomy(case, result, decoy):
    long = sitk.ZeroFluxNeumannPad(case[0], (0, 0, 30), (0, 0, 110))
    if decoy:
        long[50:200, 60:100, 195:215] = 600
    assert min(agreement(contour_ct(long).labels, result.labels).values()) > 0.9


def test_a_scan_that_ends_inside_organs_is_flagged(case):
    flagged = cut_off(contour_ct(cut_below_prostate(*case)[0]))
    assert RECTUM.name in flagged and BLADDER.name not in flagged


@pytest.mark.parametrize("extra_slices", [0, 1, 2])
def test_thin_slices_that_end_inside_the_bladder_are_flagged(case, extra_slices):
    ct, truth = resliced(1)(*case)
    levels = bounds(voxels(truth) == BLADDER.label)[0]
    flags = contour_ct(ct[:, :, 30 : (levels.start + levels.stop) // 2 + extra_slices]).flags
    assert BLADDER.name in {flag.structure for flag in flags if flag.code == "cut_off"}


@pytest.mark.parametrize("padding_hu", [-3024, -1000])
def test_a_field_of_view_that_cuts_the_femurs_is_flagged(case, result, padding_hu):
    grid = Grid.of(case[0])
    _, y, x = grid.axes_mm()
    cut = contour_ct(grid.image(np.where(np.hypot(x, y) < 122, voxels(case[0]), np.int16(padding_hu))))
    assert cut_off(cut) == {FEMUR_LEFT.name, FEMUR_RIGHT.name}
    assert not cut_off(result) and "unusual_hu" not in codes(cut)


def test_padding_that_looks_like_water_is_not_taken_for_muscle_and_the_femurs_that_it_cuts_are_flagged(case):
    grid = Grid.of(case[0])
    _, y, x = grid.axes_mm()
    cut = contour_ct(grid.image(voxels(case[0]) * (np.hypot(x, y) < 122)))
    assert "cut_off" in codes(cut) and "unusual_hu" not in codes(cut)
    assert {flag.structure for flag in cut.flags} == {FEMUR_LEFT.name, FEMUR_RIGHT.name}


@pytest.mark.parametrize(("organ", "axis"), [(RECTUM, 1), (BLADDER, 0)], ids=["behind", "above"])
def test_padding_that_cuts_a_soft_organ_is_flagged(case, organ, axis):
    hu, span = voxels(case[0]), bounds(voxels(case[1]) == organ.label)[axis]
    np.moveaxis(hu, axis, 0)[span.stop - (span.stop - span.start) // 4 :] = -1000
    flagged = cut_off(contour_ct(Grid.of(case[0]).image(hu)))
    assert organ.name in flagged and PROSTATE.name not in flagged


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda hu: hu - 100, "off by -"),
        (lambda hu: np.where(hu > -900, hu + 70, np.int16(-32768)), "off by +"),
        (lambda hu: hu.clip(-250, 500), "clipped at -250, which was taken for air. The Hounsfield values are clipped"),
    ],
    ids=["low", "high", "clipped"],
)
def test_shifted_or_clipped_values_give_the_same_organs_and_a_flag(case, result, change, said):
    changed = contour_ct(Grid.of(case[0]).image(change(voxels(case[0]))))
    assert min(agreement(changed.labels, result.labels).values()) > 0.95
    assert [said in flag.message for flag in changed.flags if flag.code == "unusual_hu"] == [True]
    assert "unusual_hu" not in codes(result)


def test_a_cone_beams_shading_gives_the_same_organs_and_a_flag(case, result):
    changed = contour_ct(shaded(*case)[0])
    assert min(agreement(changed.labels, result.labels).values()) > 0.85
    assert "unusual_hu" in codes(changed)


def test_rescaled_values_are_flagged_and_a_display_window_is_refused(case):
    grid, hu = Grid.of(case[0]), voxels(case[0])
    assert [flag.code for flag in calibrated(Scan(grid.image(hu * 2.0)))[1]] == ["unusual_hu"]
    with pytest.raises(InputError, match="Hounsfield values are clipped at -160"):
        contour_ct(grid.image(hu.clip(-160, 240)))


def test_a_click_is_flagged_only_if_the_image_contradicts_it(case):
    good, bad = (contour_ct(case[0], centre_mm=middle_mm(case[1], PROSTATE) + np.array([0, 0, mm])) for mm in (3, 35))
    assert "poor_fit" in codes(bad) - codes(good)


def test_metal_seeds_and_contrast_are_flagged(case, result):
    hu, truth = voxels(metal_hip(*case)[0]), voxels(case[1])
    lattice = np.zeros(hu.shape, bool)
    lattice[::2, ::5, ::5] = True
    hu[lattice & (truth == PROSTATE.label)] = 3000
    hu[ndimage.binary_erosion(truth == BLADDER.label)] = 300
    assert codes(contour_ct(Grid.of(case[0]).image(hu))) >= {"hip_implant", "seeds", "contrast"}
    assert not codes(result) & {"hip_implant", "seeds"}


@pytest.mark.parametrize("filling", ["fat", "urine"])
def test_no_prostate_is_drawn_in_an_empty_bed_unless_its_centre_is_given(case, filling):
    hu, truth = voxels(case[0]), voxels(case[1])
    gland = truth == PROSTATE.label
    if filling == "fat":
        hu[ndimage.binary_dilation(gland, iterations=2)] = -100
    else:
        inside_wall = ndimage.minimum_filter(gland | (truth == BLADDER.label), (1, 5, 5))
        hu[gland & inside_wall] -= int(np.median(hu[gland]) - np.median(hu[truth == BLADDER.label]))
    image = Grid.of(case[0]).image(hu)
    operated = contour_ct(image)
    assert "no_prostate" in codes(operated) and PROSTATE.name not in operated.measurements
    assert {BLADDER.name, RECTUM.name} <= set(operated.measurements)
    assert PROSTATE.name in contour_ct(image, centre_mm=middle_mm(case[1], PROSTATE)).measurements


@pytest.mark.parametrize("anatomy", [Anatomy.PROSTATECTOMY, Anatomy.FEMALE], ids=lambda anatomy: anatomy.name)
def test_the_image_alone_says_which_male_organs_are_absent(anatomy):
    ct, truth = patient(1, anatomy)
    found = contour_ct(ct)
    assert set(found.measurements) == set(masks_of(truth))
    (reason,) = (flag.message for flag in found.flags if flag.code == "no_prostate")
    assert ("looks like a woman" in reason) == (anatomy is Anatomy.FEMALE)
    assert min(agreement(found.labels, truth)[organ.name] for organ in (RECTUM, BLADDER)) > 0.75


def test_a_woman_gets_no_prostate_unless_it_is_asked_for(case):
    grid = Grid.of(case[0])
    positions_mm = grid.points_mm([(k, 0, 0) for k in range(grid.shape[0])])
    scan = Scan(case[0], Series(positions_mm, (), {"PatientSex": "F"}))
    unasked = contour_ct(scan)
    assert not {PROSTATE.name, SEMINAL_VESICLES.name, PENILE_BULB.name} & set(unasked.measurements)
    assert "female" in codes(unasked)
    assert set(contour_ct(scan, structures=["prostate"]).measurements) == {PROSTATE.name}


def test_a_click_stands_in_for_hips_that_are_out_of_view(case):
    narrow, truth = (image[95:156] for image in case)
    with pytest.raises(InputError, match="No pelvis"):
        contour_ct(narrow)
    clicked = contour_ct(narrow, centre_mm=middle_mm(truth, PROSTATE))
    assert agreement(clicked.labels, truth)[PROSTATE.name] > 0.7 and "hip_missing" in codes(clicked)


@pytest.mark.parametrize(
    ("offset_mm", "cause"), [((0, 0, 500), "outside the scan"), ((140, 0, 0), "outside the pelvis")]
)
def test_a_click_far_from_the_gland_is_refused(case, offset_mm, cause):
    with pytest.raises(InputError, match=cause):
        contour_ct(case[0], centre_mm=middle_mm(case[1], PROSTATE) + offset_mm)


def test_values_that_are_not_hounsfield_units_are_refused(case):
    with pytest.raises(InputError, match="Hounsfield"):
        contour_ct(case[0] + 1024)


@pytest.mark.parametrize("direction", [(1, -1, 1), (1, 1, -1), (-1, -1, 1), (-1, 1, -1)], ids=str)
def test_a_header_that_turns_the_patient_over_is_refused(case, direction):
    turned = sitk.Image(case[0])
    turned.SetDirection(np.diag(direction).ravel().tolist())
    with pytest.raises(InputError, match="orientation"):
        contour_ct(turned)


def test_a_site_model_learns_a_shorter_rectum_from_cases_that_lack_the_rest(case, result):
    def short_rectum(truth):
        labels = voxels(truth)
        labels[bounds(labels == RECTUM.label)[0].stop - 10 :] = 0
        return Grid.of(truth).image(labels == RECTUM.label)

    built_in = load_model(None, "ct")
    records = [
        make_record(Scan(ct), {RECTUM.name: short_rectum(truth)}, built_in) for ct, truth in map(patient, (3, 4, 5))
    ]
    learned, wanted = contour_ct(case[0], model=built_in.with_cases(records)).labels, voxels(short_rectum(case[1])) > 0
    assert dice(voxels(learned) == RECTUM.label, wanted) > dice(voxels(result.labels) == RECTUM.label, wanted) + 0.03
    assert agreement(learned, result.labels)[PROSTATE.name] > 0.95


@pytest.mark.parametrize(("drawn", "named"), [(FEMUR_LEFT, FEMUR_RIGHT), (BLADDER, PROSTATE)], ids=lambda s: s.name)
def test_training_refuses_a_contour_under_another_name(case, drawn, named):
    with pytest.raises(InputError, match=f"{named.name} contour is not where"):
        make_record(Scan(case[0]), {named.name: masks_of(case[1])[drawn.name]}, load_model(None, "ct"))
