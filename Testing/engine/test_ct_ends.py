"""How CT contours end, on probabilities and masks whose answer is known."""

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from prostateseg.ct.ends import at_full_section, below_mm, without_specks
from prostateseg.ct.frame import PelvicFrame
from prostateseg.ct.soft_organs import SoftOrgans, prefers_tuned
from prostateseg.ct.surfaces import Surface, label_map
from prostateseg.grid import Grid

GRID = Grid.box((-45, -30, -30), (45, 30, 30), (1.5, 1.5, 3))
Z, Y, X = GRID.axes_mm()
UPRIGHT = PelvicFrame(np.zeros(3), np.eye(3))


def areas(mask):
    counts = mask.sum(axis=(1, 2))
    return counts[counts > 0]


def test_a_tube_that_fades_out_ends_at_full_section():
    probability = np.exp(-((np.hypot(X, Y) / 14) ** 3)) * np.clip((30 - Z) / 40, 0, 1)
    tapered, squared = areas(probability > 0.5), areas(at_full_section(probability, GRID) > 0.5)
    assert tapered[-1] < 0.5 * tapered[0]
    assert squared.min() > 0.9 * squared.max() and len(squared) == len(tapered)


@pytest.mark.parametrize("level_mm", [-10, -9.2, -8.4])
def test_a_cut_follows_the_scans_slices_when_the_hips_are_tilted(level_mm):
    frame = PelvicFrame.through(np.array([85.0, 0, 12]), np.array([-85.0, 0, -12]))
    tube = np.broadcast_to(np.hypot(X, Y) - 20, GRID.shape)
    surface = Surface(GRID, np.maximum(tube, below_mm(level_mm, tube < 0, GRID, frame)))
    scan = Grid.box((-45, -30, -18), (45, 30, 15), (1, 1, 3))
    found = areas(label_map({"Rectum": surface}, frame, scan, square_ends=True) > 0)
    assert found[0] > 0.85 * found[3]


@pytest.mark.parametrize("stored", ["LPS", "SLA", "PIR"])
def test_specks_go_from_axial_slices_however_those_are_stored(stored):
    body = (np.hypot(X, Y) < 25) & (np.abs(Z) < 10)
    on_dome, beside = (np.hypot(X, Y) < 6) & (Z == 12), (np.hypot(X - 36, Y) < 2) & (Z == 0)
    image = sitk.DICOMOrient(GRID.image(body | on_dome | beside), stored)
    tidy = without_specks(sitk.GetArrayFromImage(image) > 0, Grid.of(image), 0.12)
    assert np.array_equal(GRID.sample(Grid.of(image).image(tidy)) > 0.5, body)


@pytest.mark.parametrize(("name", "pieces"), [("SeminalVes", 2), ("Bladder", 1)])
def test_only_a_paired_organ_keeps_two_pieces(name, pieces):
    balls = [np.sqrt((X - x) ** 2 + Y**2 + Z**2) - radius for x, radius in ((-25, 12), (25, 9), (0, 3.5))]
    labels = label_map({name: Surface(GRID, np.minimum.reduce(balls))}, UPRIGHT, GRID, square_ends=True)
    assert ndimage.label(labels)[1] == pieces


def test_a_tuned_contour_that_is_nothing_like_the_untuned_one_must_be_the_surer():
    def bladder(radius_mm, confidence):
        ball = Surface(GRID, np.sqrt(X**2 + Y**2 + Z**2) - radius_mm)
        return SoftOrgans({"Bladder": ball}, {"Bladder": confidence}, 0)

    untuned, nothing = bladder(25, 0.9), SoftOrgans({}, {}, 0)
    tuned = (bladder(20, 0.8), bladder(8, 0.8), bladder(8, 0.95), nothing)
    assert [prefers_tuned("Bladder", each, untuned, GRID) for each in tuned] == [True, False, True, False]
    assert prefers_tuned("Bladder", untuned, nothing, GRID)
