import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

from prostateseg import radii
from prostateseg.correct import apply, border, edits, least_certain, reshape
from prostateseg.errors import InputError
from prostateseg.grid import Grid, bounds
from prostateseg.metrics import dice
from prostateseg.model import Model
from prostateseg.result import Result
from prostateseg.scan import Scan

GRID = Grid.box((-50, -50, -45), (50, 50, 45), (1, 1, 3))


def places_mm(grid):
    return grid.points_mm(np.moveaxis(np.indices(grid.shape), 0, -1))


def ball(grid=GRID, centre_mm=(0, 0, 0), radii_mm=20.0):
    return np.linalg.norm((places_mm(grid) - centre_mm) / radii_mm, axis=-1) < 1


def corrected(labels, points_mm, grid=GRID, image=None, organ="Prostate", model=None):
    scan = Scan(grid.image(np.zeros(grid.shape, np.int16) if image is None else image))
    return sitk.GetArrayFromImage(clicked(scan, grid.image(labels.astype(np.uint8)), organ, points_mm, model))


def clicked(scan, labels, organ, points_mm, model=None):
    clicks = [edits.Click(organ, tuple(point_mm)) for point_mm in points_mm]
    return apply.corrected(Result.of_labels(labels, "ct"), scan.image, clicks, model).labels


def set_end(labels, organ, end, point_mm, axes=None):
    step = edits.End(organ, point_mm, *edits.end_direction(Grid.of(labels), end, axes))
    return apply.corrected(Result.of_labels(labels, "ct"), labels * 0, [step]).labels


def gaps_voxels(mask, points_mm, grid=GRID):
    faces = grid.indices_zyx(border.faces_mm(mask, grid))
    return np.array([np.linalg.norm(faces - index, axis=1).min() for index in grid.indices_zyx(points_mm)])


def directions(random, count):
    vectors = random.normal(size=(count, 3))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.mark.parametrize("seed", range(8))
def test_the_border_passes_through_every_click_from_8_mm_off_on_any_grid(seed):
    random = np.random.default_rng(seed)
    spacing_mm = random.permutation([(1, 1, 3), (0.8, 0.8, 0.8), (0.4, 0.5, 2), (1.3, 1.3, 5)][seed % 4])
    direction = Rotation.random(random_state=seed).as_matrix() * random.choice([-1, 1], 3)
    size = np.ceil(84 / spacing_mm).astype(int)
    grid = Grid(tuple(size[::-1].tolist()), direction @ np.full(3, -42.0), spacing_mm, direction)
    radii_mm = random.uniform(15, 26, 3)
    truth, start = ball(grid, radii_mm=radii_mm), ball(grid, 8 * directions(random, 1)[0], radii_mm)
    points_mm = directions(random, 12) * radii_mm
    after = corrected(start, points_mm, grid, random.normal(0, 20, grid.shape)) == 1
    assert gaps_voxels(after, points_mm, grid).max() <= 1
    assert dice(after, truth) > dice(start, truth) + 0.08
    assert ndimage.label(after)[1] == ndimage.label(~after)[1] == 1


@pytest.mark.parametrize("x_mm", [3, 12, 28, 45])
def test_one_click_leaves_one_solid_piece_and_the_far_side_as_it_was(x_mm):
    start = ball()
    after = corrected(start, [(x_mm, 0, 0)]) == 1
    assert gaps_voxels(after, [(x_mm, 0, 0)]) <= 1
    assert ndimage.label(after)[1] == ndimage.label(~after)[1] == 1
    assert not (after != start)[places_mm(GRID)[..., 0] < -10].any()


def test_clicks_that_disagree_by_a_few_millimetres_all_hold():
    points_mm = [(25, 0, 0), (18, 4, 0), (24, 8, 0)]
    assert gaps_voxels(corrected(ball(), points_mm) == 1, points_mm).max() <= 1


@pytest.mark.parametrize("point_mm", [(4, 1, 15), (3, 2, 18.9), (16, 0, 17), (0, 5, 21), (-14, 3, 0)])
def test_the_outline_in_the_slice_that_was_clicked_passes_through_the_click(point_mm):
    labels, level = ball().astype(np.uint8), round(GRID.indices_zyx(point_mm)[0])
    edits.apply_click(np.zeros(GRID.shape), labels, GRID, edits.Click("Prostate", point_mm, (0, 0, 1)))
    outline_mm = border.faces_mm(labels[level : level + 1] == 1, GRID, closed=False)
    assert np.linalg.norm((outline_mm - point_mm)[:, :2], axis=1).min() <= 1
    assert ndimage.label(labels)[1] == ndimage.label(labels == 0)[1] == 1


def test_a_very_fine_scan_is_corrected_to_within_one_of_its_own_voxels():
    grid = Grid.box((-20, -20, -20), (20, 20, 20), 0.25)
    points_mm = [(16.1, 1, 0), (0, -9.3, 2), (1, 2, 13.4)]
    assert gaps_voxels(corrected(ball(grid, radii_mm=13), points_mm, grid) == 1, points_mm, grid).max() <= 1


def test_far_hand_edits_are_kept_to_the_voxel():
    start = ball()
    start[15, 50, 20:31] = True
    start[15, 48, 34] = False
    after = corrected(start, [(26, 0, 0)]) == 1
    assert np.array_equal(after[..., :40], start[..., :40])


def test_a_click_leaves_no_crumb_of_what_it_cuts_off():
    start = ball() | ball(radii_mm=(34, 4, 4)) & (places_mm(GRID)[..., 0] > 0) | ball(centre_mm=(32, 0, 0), radii_mm=6)
    after = corrected(start, [(20, 0, 0)]) == 1
    assert ndimage.label(after)[1] == 1


def test_points_on_the_border_and_points_given_again_change_nothing():
    points_mm = [(26, 0, 0), (0, -15, 3), (3, 2, 27)]
    once = corrected(ball(), points_mm)
    assert np.array_equal(corrected(once, points_mm), once)
    assert np.array_equal(corrected(corrected(ball(), points_mm[:2]), points_mm), once)
    assert np.array_equal(corrected(ball(), np.empty((0, 3))), ball())


@pytest.mark.parametrize("axes", ["RAS", "SLP", "AIR"])
def test_the_order_of_the_axes_makes_no_difference(axes):
    image = GRID.image(100 * ball(radii_mm=(25, 20, 20)).astype(np.int16))
    labels, points_mm = GRID.image(ball()), [(25, 1.2, 0.4), (0.3, -15, 3.3)]
    expected = clicked(Scan(image), labels, "Prostate", points_mm)
    turned = clicked(Scan(sitk.DICOMOrient(image, axes)), sitk.DICOMOrient(labels, axes), "Prostate", points_mm)
    assert dice(*(sitk.GetArrayFromImage(sitk.DICOMOrient(each, "LPS")) == 1 for each in (turned, expected))) > 0.998


@pytest.mark.parametrize("contrast", [100, -100])
def test_the_border_follows_an_edge_in_the_image(contrast):
    truth = ball() | ball(centre_mm=(14, 0, 0), radii_mm=11)
    image = contrast * truth + np.random.default_rng(0).normal(0, 15, GRID.shape)
    blind, guided = (corrected(ball(), [(25, 0, 0)], image=each) == 1 for each in (None, image))
    assert np.sum(guided != truth) < 0.9 * np.sum(blind != truth)


def test_nothing_moves_beyond_a_clicks_reach():
    grid = Grid.box((-30, -30, -90), (30, 30, 90), (1, 1, 3))
    start = ball(grid, radii_mm=(15, 15, 400))
    moved = (corrected(start, [(24, 0, 0)], grid, np.random.default_rng(0).normal(size=grid.shape)) == 1) != start
    assert 12 < np.abs(places_mm(grid)[moved][:, 2]).max() <= reshape.REACH_MM


def test_the_border_takes_after_the_models_shapes_in_whatever_axis_order_they_were_stored():
    def pear(axis):
        places = np.roll(places_mm(GRID), axis, axis=-1)
        return np.linalg.norm(places / (24, 20, 20), axis=-1) < 1 - 0.25 * np.cos(3 * np.arctan2(*places.T[1::-1]).T)

    truth, start = pear(0), ball(radii_mm=(22, 19, 19))
    faces_mm = border.faces_mm(truth, GRID)
    points_mm = faces_mm[(faces_mm @ np.transpose([(-1, 0, 0), (1, 1.7, 0), (1, -1.7, 0)])).argmax(axis=0)]
    models = (Model("ct", {}, (radii.record({"Prostate": GRID.image(shape)}),) * 12) for shape in (pear(1), ball()))
    with_pears, with_balls = (dice(corrected(start, points_mm, model=model) == 1, truth) for model in models)
    assert with_pears > with_balls + 0.003


def test_growing_takes_from_a_neighbour_but_its_clicks_hold():
    labels = (ball() + 2 * ball(centre_mm=(0, 33, 0), radii_mm=(12, 12, 40))).astype(np.uint8)
    image, before = np.zeros(GRID.shape), labels.copy()
    clicks = [edits.Click("Rectum", (7, 23, 0)), edits.Click("Prostate", (-3, 27, 0))]
    for index, click in enumerate(clicks):
        edits.apply_click(image, labels, GRID, click, clicks[:index])
    assert ((before == 2) & (labels == 1)).any()
    assert all(edits.holds(labels, GRID, click) for click in clicks)


def test_a_gland_that_the_scan_cuts_off_is_corrected_on_the_last_slice_too():
    grid = Grid.box((-40, -40, -9), (40, 40, 9), 1)
    after = corrected(ball(grid), [(12, 0, 9)], grid) == 1
    assert np.flatnonzero(after[-1, 40]).max() - 40 == pytest.approx(12, abs=1)
    assert after[-1, 40, 40]


@pytest.mark.parametrize(
    ("organ", "point_mm", "why"),
    [
        ("Prostate", (0, 0, 80), "outside the scan"),
        ("Prostate", (50, 50, 45), "more than 60 mm"),
        ("Bladder", (0, 0, 0), "no contour of the Bladder"),
    ],
)
def test_a_click_that_cannot_be_meant_is_refused(organ, point_mm, why):
    with pytest.raises(InputError, match=why):
        corrected(ball(), [point_mm], organ=organ)


def test_a_refused_point_is_numbered_and_not_quoted():
    with pytest.raises(InputError, match=r"^Point 2 of 2: The point lies outside the scan"):
        corrected(ball(), [(26, 0, 0), (0, 0, 80)])


@pytest.mark.parametrize("axes", ["LPS", "RAI", "SLP"])
@pytest.mark.parametrize(("end", "z_mm"), [("top", 9), ("top", 30), ("bottom", -6), ("bottom", -27)])
def test_an_end_slice_is_set_and_the_other_end_stays(axes, end, z_mm):
    moved = set_end(sitk.DICOMOrient(GRID.image(ball()), axes), "Prostate", end, (5, 5, z_mm + 1))
    after, heights_mm = sitk.GetArrayFromImage(sitk.DICOMOrient(moved, "LPS")), places_mm(GRID)[..., 2]
    assert sorted({*heights_mm[after == 1]}) == list(range(-18, z_mm + 1, 3) if end == "top" else range(z_mm, 19, 3))
    other_half = heights_mm * z_mm <= 0
    assert np.array_equal(after[other_half], ball()[other_half])


def test_given_axes_say_which_end_is_the_top():
    after = sitk.GetArrayFromImage(set_end(GRID.image(ball()), "Prostate", "top", (-10, 0, 0), axes="IPL"))
    assert places_mm(GRID)[after == 1][:, 0].min() == -10


def test_drawing_an_end_out_spares_a_neighbour_unless_it_is_in_the_way():
    for centre_mm, spared in (((22, 0, 33), True), ((0, 0, 36), False)):
        bladder = ball(centre_mm=centre_mm, radii_mm=16) & ~ball()
        labels = GRID.image((ball() + 3 * bladder).astype(np.uint8))
        after = sitk.GetArrayFromImage(set_end(labels, "Prostate", "top", (0, 0, 33)))
        assert bounds(after == 1)[0].stop - 1 == (33 + 45) // 3
        assert np.array_equal(after == 3, bladder) == spared


def test_an_end_beyond_the_other_is_refused():
    with pytest.raises(InputError, match="beyond the other end"):
        set_end(GRID.image(ball()), "Prostate", "top", (0, 0, -30))


def test_the_least_certain_point_prefers_a_doubtful_area_on_the_border_to_a_speck_or_the_inside():
    grid = Grid.box((-30, -30, -30), (30, 30, 30), 1.5)
    doubts = 0.6 * ball(grid, (0, 20, 0), 6) + ball(grid, (-20, 0, 0), 3.5) + ball(grid, radii_mm=8)
    arguments = np.zeros(GRID.shape), ball(), GRID, grid.image(doubts.astype(np.float32))
    first = least_certain.least_certain_point(*arguments)
    assert first == pytest.approx((0, 20, 0), abs=4)
    assert least_certain.least_certain_point(*arguments, [first]) == pytest.approx((-20, 0, 0), abs=4)


def test_the_least_certain_point_is_where_the_image_has_no_edge_and_the_points_come_to_an_end():
    image = 100 * (ball() | ball(centre_mm=(0, -24, 0), radii_mm=12)) + np.random.default_rng(0).normal(
        0, 9, GRID.shape
    )
    seen, even = [], GRID.image(np.full(GRID.shape, 0.5, np.float32))
    while point := least_certain.least_certain_point(image, ball(), GRID, even, seen):
        seen.append(point)
    assert seen[0] == pytest.approx((0, -20, 0), abs=6)
    assert 8 < len(seen) < 30
    assert least_certain.least_certain_point(image, np.zeros(GRID.shape, bool), GRID, even) is None
    assert least_certain.least_certain_point(image, ball(), GRID, None) is None


def test_radii_are_those_of_the_shape():
    centre_mm, radii_mm = radii.measure(ball(centre_mm=(4, -3, 0), radii_mm=(25, 15, 20)), GRID)
    assert centre_mm == pytest.approx((4, -3, 0), abs=0.1)
    assert radii_mm == pytest.approx(1 / np.linalg.norm(radii.DIRECTIONS / (20, 15, 25), axis=1), abs=1.3)


def test_a_first_click_on_the_last_slice_is_not_taken_to_be_met_by_the_scans_edge():
    grid = Grid.box((-40, -40, -9), (40, 40, 9), 1)
    after = corrected(ball(grid), [(12, 0, 9), (0, -24, 0)], grid) == 1
    assert np.flatnonzero(after[-1, 40]).max() - 40 == pytest.approx(12, abs=1)


def with_end_in(image, labels, organ, z_mm):
    step = edits.End(organ, (0, 0, z_mm), *edits.end_direction(GRID, "top"))
    result = Result.of_labels(GRID.image(labels.astype(np.uint8)), "ct")
    noisy = image + np.random.default_rng(0).normal(0, 8, GRID.shape)
    return sitk.GetArrayFromImage(apply.corrected(result, GRID.image(noisy), [step]).labels)


def test_a_raised_end_follows_a_rectum_that_bends_away_through_fat():
    x, y, z = np.moveaxis(places_mm(GRID), -1, 0)
    rectum = np.hypot(x, y - 0.6 * np.maximum(z, 0)) < 12
    after = with_end_in(np.where(rectum, 30, -100), 2 * (rectum & (z <= 0)), "Rectum", 24) == 2
    assert dice(after[z == 24], rectum[z == 24]) > 0.85  # straight up, it would be 0.3


def test_a_raised_base_stays_out_of_the_urine():
    _, y, z = np.moveaxis(places_mm(GRID), -1, 0)
    gland, urine = ball(radii_mm=(22, 22, 30)), (z > 9) & (y < 0)
    image = np.where(urine, 0, np.where(gland, 40, -100))
    after = with_end_in(image, gland * (z <= 9) + 3 * (z > 9) * (y < 4), "Prostate", 18) == 1
    assert dice(after[z == 18], (gland & ~urine)[z == 18]) > 0.8
    assert np.mean(urine[after & (z > 9)]) < 0.1
