"""Reviewing and correcting in the panels, as a user would."""

import re

import numpy as np
import pytest
import qt
import SimpleITK as sitk
import slicer
import vtk
from panels import user
from standin import dialogs

from prostateseg import correct_labels
from prostateseg.correct import border
from prostateseg.grid import Grid
from prostateseg.result import Flag, Result
from prostateseg.scene.nodes import corrections, links, results, review_state, segments, volumes

GRID = Grid((40, 100, 100), np.array([-50.0, -50.0, -40.0]), np.array([1.0, 1.0, 2.0]), np.eye(3))
Z, Y, X = GRID.axes_mm()
GLAND = X**2 + Y**2 + Z**2 < 20.5**2
RECTUM = (X**2 + (Y - 32) ** 2 < 10.5**2) & (np.abs(Z) < 31)
LEFT, FRONT = (26, 0, 0), (0, -15, 0)  # LPS: outside the gland, and inside it


def contour(panel, transform=None, **fields):
    volume = user.load(GRID.image(np.zeros(GRID.shape, np.int16)))
    if transform is not None:
        volume.SetAndObserveTransformNodeID(transform.GetID())
    labels = volumes.grid_of(volume).image((GLAND + 2 * RECTUM).astype(np.uint8))
    user.contoured(panel, volume, labels, **fields)
    return panel


@pytest.fixture(params=["ct_panel", "trus_panel"])
def either_panel(request):
    return contour(request.getfixturevalue(request.param))


@pytest.fixture
def panel(ct_panel):
    return contour(ct_panel)


def world(panel, point_mm):
    return volumes.voxels_to_world_ras(panel.volume, GRID.indices_zyx(point_mm))


def place(panel, point_mm):
    """What Slicer does in place mode: a preview point follows the mouse, and the click fixes it."""
    logic = slicer.app.applicationLogic()
    interaction = logic.GetInteractionNode()
    assert interaction.GetCurrentInteractionMode() == interaction.Place
    node = slicer.mrmlScene.GetNodeByID(logic.GetSelectionNode().GetActivePlaceNodeID())
    with slicer.util.NodeModify(node):
        index = node.AddControlPoint(vtk.vtkVector3d(0, 0, 0))
        node.UnsetNthControlPointPosition(index)
    node.SetNthControlPointPositionWorld(index, *(world(panel, point_mm) + 3), node.PositionPreview)
    slicer.app.processEvents()
    node.SetNthControlPointPositionWorld(index, *world(panel, point_mm), node.PositionDefined)
    if not interaction.GetPlaceModePersistence():
        interaction.SetCurrentInteractionMode(interaction.ViewTransform)
    slicer.app.processEvents()


def click(panel, *points_mm):
    if not panel.review.ui.borderButton.checked:
        panel.review.ui.borderButton.click()
    for point_mm in points_mm:
        place(panel, point_mm)


def drag(panel, index, *path_mm):
    node = panel.review.points.node
    node.InvokeEvent(node.PointStartInteractionEvent)
    for point_mm in path_mm:
        node.SetNthControlPointPositionWorld(index, *world(panel, point_mm))
        user.settle()
    node.InvokeEvent(node.PointEndInteractionEvent)
    slicer.app.processEvents()


def remove(panel, index):
    panel.review.points.node.RemoveNthControlPoint(index)
    slicer.app.processEvents()


def paint(panel, where, value=True, organ="Prostate"):
    painted = np.where(where, value, mask(panel, organ)).astype(np.uint8)
    slicer.util.updateSegmentBinaryLabelmapFromArray(painted, panel.segmentation, organ, panel.volume)
    user.settle()


def mask(panel, organ="Prostate"):
    window, voxels = segments.read_mask(panel.segmentation, organ, panel.volume)
    whole = np.zeros(GRID.shape, bool)
    whole[window] = voxels
    return whole


def gap_mm(panel, point_mm, organ="Prostate"):
    return np.linalg.norm(border.faces_mm(mask(panel, organ), GRID) - point_mm, axis=1).min()


def point_count(panel):
    node = panel.review.points.node
    return node.GetNumberOfDefinedControlPoints() if node else 0


def state(panel, organ="Prostate"):
    return review_state.state_of(panel.segmentation, organ)


def scroll_axial_view_to(z_mm):
    slicer.mrmlScene.GetNodeByID("vtkMRMLSliceNodeRed").JumpSliceByOffsetting(0, 0, z_mm)


def test_the_panel_and_python_make_the_same_correction(panel):
    scan, labels = GRID.image(np.zeros(GRID.shape, np.int16)), GRID.image((GLAND + 2 * RECTUM).astype(np.uint8))
    in_python = correct_labels(scan, Result.of_labels(labels, "ct"), "prostate", [LEFT, FRONT]).labels
    click(panel, LEFT, FRONT)
    assert not np.array_equal(mask(panel), GLAND)
    assert np.array_equal(mask(panel), sitk.GetArrayViewFromImage(in_python) == 1)


def test_a_click_moves_the_border_and_the_table_follows(either_panel):
    panel = either_panel
    before_ml = float(user.table(panel)["Prostate"][0])
    click(panel, LEFT)
    user.settle()
    assert gap_mm(panel, LEFT) <= 1
    assert np.array_equal(user.mask(panel.segmentation, "Prostate"), mask(panel))
    assert float(user.table(panel)["Prostate"][0]) > before_ml + 1
    assert (state(panel), state(panel, "Rectum")) == ("edited", "automatic")
    assert panel.review.ui.borderButton.checked


def test_a_drag_ends_as_a_click_there_would_and_is_undone_at_once(panel):
    click(panel, (24, 6, 0))
    direct = mask(panel)
    panel.review.ui.undoButton.click()
    click(panel, LEFT)
    clicked = mask(panel)
    drag(panel, 0, (28, 2, 0), (25, 4, 0), (24, 6, 0))
    assert np.array_equal(mask(panel), direct)
    panel.review.ui.undoButton.click()
    assert np.array_equal(mask(panel), clicked)
    assert np.allclose(panel.review.points.node.GetNthControlPointPositionWorld(0), world(panel, LEFT))


def test_removing_a_point_takes_back_only_that_click(panel):
    click(panel, LEFT, FRONT)
    assert max(gap_mm(panel, LEFT), gap_mm(panel, FRONT)) <= 1
    remove(panel, 0)
    assert gap_mm(panel, FRONT) <= 1 < 4 < gap_mm(panel, LEFT)
    remove(panel, 0)
    assert state(panel) == "automatic"


def test_undo_and_redo_walk_through_clicks_and_brush_strokes(panel):
    ui, history = panel.review.ui, [mask(panel)]
    assert not ui.undoButton.enabled
    for edit in (lambda: click(panel, LEFT), lambda: paint(panel, Z > 15, False), lambda: click(panel, FRONT)):
        edit()
        history.append(mask(panel))
    for expected in history[-2::-1]:
        ui.undoButton.click()
        assert np.array_equal(mask(panel), expected)
    assert (state(panel), point_count(panel), ui.undoButton.enabled) == ("automatic", 0, False)
    for expected in history[1:]:
        ui.redoButton.click()
        assert np.array_equal(mask(panel), expected)
    assert (point_count(panel), ui.redoButton.enabled) == (2, False)


def test_hand_edits_outlast_later_clicks_and_removals(panel):
    click(panel, LEFT)
    paint(panel, X < -15, False)
    click(panel, (22, -12, 0))
    assert gap_mm(panel, LEFT) <= 1
    remove(panel, 0)
    assert not (mask(panel) & (X < -15)).any()
    assert "edited by hand" in user.status(panel)


def test_a_point_that_was_painted_over_is_dropped(panel):
    click(panel, LEFT)
    paint(panel, X > 18, False)
    assert point_count(panel) == 0


def test_a_click_takes_from_a_neighbour_and_undo_gives_it_back(panel):
    click(panel, (0, 26, 0))
    assert not (mask(panel) & mask(panel, "Rectum")).any()
    assert state(panel, "Rectum") == "edited"
    panel.review.ui.undoButton.click()
    assert state(panel, "Rectum") == "automatic"


def test_a_large_surface_waits_until_the_clicking_stops(panel, monkeypatch):
    def has_surface():
        return panel.segmentation.GetSegmentation().ContainsRepresentation("Closed surface")

    click(panel, LEFT)
    assert has_surface()
    monkeypatch.setattr(corrections, "QUICK_SURFACE_VOXELS", 1000)
    click(panel, FRONT)
    assert not has_surface()
    panel.review.ui.borderButton.click()
    user.wait_until(has_surface, seconds=60)
    assert point_count(panel) == 2


def test_an_emptied_neighbour_does_not_hinder_clicks_and_cannot_be_clicked(panel):
    paint(panel, RECTUM, False, "Rectum")
    click(panel, LEFT)
    assert gap_mm(panel, LEFT) <= 1
    user.choose(panel, "Rectum")
    click(panel, (0, 32, 0))
    assert "no contour of the Rectum" in user.status(panel)


def test_each_organ_has_its_own_points(panel):
    click(panel, LEFT)
    user.choose(panel, "Rectum")
    assert point_count(panel) == 0
    click(panel, (15, 34, 0))
    assert gap_mm(panel, (15, 34, 0), "Rectum") <= 1
    assert gap_mm(panel, LEFT) <= 1


def test_a_click_on_the_top_slice_moves_that_slices_outline(panel):
    user.choose(panel, "Rectum")
    scroll_axial_view_to(30)
    click(panel, (5.5, 33, 30))
    row = mask(panel, "Rectum")[35, 83]
    assert X.ravel()[row].max() == pytest.approx(5.5, abs=1)
    assert row[50]


def test_a_click_that_is_refused_says_why_and_leaves_no_point(panel):
    click(panel, (0, 0, 90))
    assert "outside the scan" in user.status(panel)
    assert (state(panel), point_count(panel), panel.review.ui.undoButton.enabled) == ("automatic", 0, False)


def test_end_slices_are_set_from_the_axial_view_and_hold(either_panel):
    panel = either_panel
    for z_mm, button in ((14, panel.review.ui.topButton), (-26, panel.review.ui.bottomButton)):
        scroll_axial_view_to(z_mm)
        button.click()
    click(panel, (22, 1, 12))
    slices_mm = Z.ravel()[mask(panel).any(axis=(1, 2))]
    assert (slices_mm.min(), slices_mm.max()) == (-26, 14)


def test_ct_offers_no_least_certain_place(ct_panel):
    assert contour(ct_panel).review.ui.doubtButton.isHidden()


def test_the_views_jump_to_each_doubtful_place_in_turn(trus_panel):
    doubt = sum(peak * np.exp(-((X - x) ** 2 + Y**2 + Z**2) / 50) for x, peak in ((20, 0.9), (-20, 0.5)))
    panel = contour(trus_panel, uncertainty=GRID.image(doubt.astype(np.float32)), confidence={"Prostate": 0.72})
    assert not panel.review.ui.doubtButton.isHidden()
    assert user.table(panel)["Prostate"][1] == "72%"
    for x_mm in (20, -20):
        panel.review.ui.doubtButton.click()
        shown = slicer.mrmlScene.GetNodeByID("vtkMRMLSliceNodeYellow").GetSliceToRAS()
        assert [shown.GetElement(row, 3) for row in range(3)] == pytest.approx([-x_mm, 0, 0], abs=2.5)
        (marker,) = links.companions(panel.segmentation, "marker")
        assert marker.GetNthControlPointPositionWorld(0)[0] == pytest.approx(-x_mm, abs=2.5)
        assert min(slicer.mrmlScene.GetNodeByID("vtkMRMLSliceNodeRed").GetFieldOfView()[:2]) <= 60


def test_any_edit_withdraws_the_review(panel):
    for edit in (lambda: click(panel, LEFT), lambda: paint(panel, Z > 15, False)):
        user.tick(panel, "Prostate")
        assert state(panel) == user.table(panel)["Prostate"][-1] == "reviewed"
        edit()
        assert (state(panel), panel.summary.ui.volumesTable.item(0, 3).checkState()) == ("edited", 0)


def test_the_table_and_the_editor_have_one_selection_which_reviewed_follows(panel):
    panel.review.brush.ui.editorSection.collapsed = False
    panel.review.brush.editor.setCurrentSegmentID("Rectum")
    user.press(panel, "D")
    assert (state(panel), state(panel, "Rectum")) == ("automatic", "reviewed")
    user.press(panel, "W")
    assert panel.review.brush.segment_id == panel.summary.segment_id == "Prostate"


def test_a_row_takes_the_views_to_its_structure_and_onto_slices(panel):
    for organ, inside in (("Rectum", RECTUM), ("Prostate", GLAND)):
        user.choose(panel, organ)
        offsets = [view.GetSliceOffset() for view in slicer.util.getNodesByClass("vtkMRMLSliceNode")]
        index_zyx = GRID.indices_zyx([offsets[2], -offsets[1], offsets[0]])  # red, green and yellow
        assert index_zyx == pytest.approx(index_zyx.round(), abs=1e-6)
        assert inside[tuple(index_zyx.round().astype(int))]
    assert min(slicer.mrmlScene.GetNodeByID("vtkMRMLSliceNodeRed").GetFieldOfView()[:2]) < 100


def test_keys_work_only_while_the_module_is_in_front_and_the_tooltips_name_them(panel):
    user.press(panel, "C")
    place(panel, LEFT)
    user.press(panel, "Ctrl+Z")
    assert state(panel) == "automatic"
    user.press(panel, "Ctrl+Y")
    user.press(panel, "Esc")
    assert (state(panel), panel.review.ui.borderButton.checked) == ("edited", False)
    slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLCrosshairNode").SetCursorPositionRAS(world(panel, LEFT) + 1)
    user.press(panel, "Del")
    assert state(panel) == "automatic"
    slicer.util.selectModule("Data")
    user.press(panel, "D")
    assert state(panel) == "automatic"

    tips = " ".join(child.toolTip for child in slicer.util.findChildren(panel.widget) if child.inherits("QWidget"))
    assert [key for key in panel.keys.shortcuts if not re.search(rf"\b{re.escape(key)}", tips)] == []


def test_the_users_own_structure_takes_clicks_and_undo_and_leaves_the_organs_alone(panel):
    panel.segmentation.GetSegmentation().AddEmptySegment("own", "Boost")
    slicer.util.updateSegmentBinaryLabelmapFromArray(GLAND.astype(np.uint8), panel.segmentation, "own", panel.volume)
    panel.segmentation.GetSegmentation().CollapseBinaryLabelmaps(False)  # as saving does
    user.settle()
    user.choose(panel, "Boost")
    click(panel, (0, 26, 0))
    assert gap_mm(panel, (0, 26, 0), "own") <= 1
    assert (state(panel), state(panel, "Rectum")) == ("automatic", "automatic")
    panel.review.ui.undoButton.click()
    assert np.array_equal(mask(panel, "own"), GLAND)


def test_an_end_is_not_set_on_a_guess_of_apex_and_base(trus_panel):
    panel = contour(trus_panel, axes="LPS", flags=[Flag("unclear_axes", "Unclear.")])
    scroll_axial_view_to(14)
    dialogs.answers += [False, "(LPI)"]
    panel.review.ui.topButton.click()
    assert state(panel) == "automatic"
    panel.review.ui.topButton.click()
    assert Z.ravel()[mask(panel).any(axis=(1, 2))].min() == 14
    assert not panel.summary.ui.flagsLabel.visible
    panel.advanced.ui.axes.textEdited.emit("lps")
    assert results.stored(panel.segmentation).axes == "LPS"


@pytest.mark.parametrize("key", ["C", "A"])
def test_no_tool_is_in_hand_when_a_scene_opens(panel, key, tmp_path):
    user.choose(panel, "Rectum")
    user.press(panel, key)
    assert panel.review.ui.borderButton.checked or panel.review.ui.paintButton.checked
    user.save_and_reopen(tmp_path)
    user.settle()
    interaction = slicer.app.applicationLogic().GetInteractionNode()
    assert interaction.GetCurrentInteractionMode() == interaction.ViewTransform
    assert all(node.GetSingletonTag() for node in slicer.util.getNodesByClass("vtkMRMLSegmentEditorNode"))  # not ours
    assert panel.summary.segment_id == "Rectum"


def test_no_control_moves_whatever_is_said_or_added(panel):
    def places():
        user.settle()
        buttons = panel.review.ui.undoButton, panel.export.ui.exportButton, panel.advanced.ui.advancedButton
        return [button.mapTo(panel.widget, qt.QPoint()).y() for button in buttons]

    before = places()
    click(panel, (0, 0, 90))
    assert user.status(panel) and places() == before
    panel.segmentation.GetSegmentation().AddEmptySegment("own", "Boost")
    assert places() == before


def test_points_and_states_survive_saving_and_reopening(either_panel, tmp_path):
    panel = either_panel
    click(panel, (0, 26, 0), FRONT)
    user.tick(panel, "Prostate")
    saved = mask(panel)
    user.save_and_reopen(tmp_path)
    user.settle()
    assert np.array_equal(mask(panel), saved)
    assert (state(panel), state(panel, "Rectum"), point_count(panel)) == ("reviewed", "edited", 2)
    assert len(slicer.util.getNodesByClass("vtkMRMLMarkupsFiducialNode")) == 1
    remove(panel, 1)
    remove(panel, 0)
    assert np.array_equal(mask(panel), GLAND)
    assert np.array_equal(mask(panel, "Rectum"), RECTUM)


def test_points_follow_a_transform_without_changing_the_contour(ct_panel):
    node, motion = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode"), vtk.vtkTransform()
    motion.RotateZ(30)
    node.SetMatrixTransformToParent(motion.GetMatrix())
    panel = contour(ct_panel, node)
    click(panel, LEFT)
    clicked = mask(panel)
    assert gap_mm(panel, LEFT) <= 1
    motion.Translate(5, 40, 7)
    node.SetMatrixTransformToParent(motion.GetMatrix())
    user.settle()
    assert np.allclose(panel.review.points.node.GetNthControlPointPositionWorld(0), world(panel, LEFT))
    assert np.array_equal(mask(panel), clicked)


def test_the_segment_editor_opens_on_the_chosen_organ_and_lets_go(panel):
    user.choose(panel, "Rectum")
    panel.review.brush.ui.editorSection.collapsed = False
    node = panel.review.brush.editor.mrmlSegmentEditorNode()
    assert (node.GetSegmentationNode(), node.GetSourceVolumeNode()) == (panel.segmentation, panel.volume)
    assert node.GetSelectedSegmentID() == "Rectum"
    node.SetActiveEffectName("Paint")
    panel.review.ui.borderButton.click()
    assert not node.GetActiveEffectName()


def test_leaving_the_module_ends_clicking_and_keeps_the_points(panel):
    click(panel, LEFT)
    slicer.util.selectModule("Data")
    interaction = slicer.app.applicationLogic().GetInteractionNode()
    assert interaction.GetCurrentInteractionMode() == interaction.ViewTransform
    assert not slicer.util.getNodesByClass("vtkMRMLMarkupsFiducialNode")
    slicer.util.selectModule("PelvicSeg")
    assert (point_count(panel), panel.review.ui.borderButton.checked) == (1, False)


def test_deleting_a_segment_or_the_segmentation_does_no_harm(panel):
    click(panel, LEFT)
    panel.segmentation.RemoveSegment("Prostate")
    user.settle()
    assert (panel.summary.segment_id, point_count(panel)) == ("Rectum", 0)
    panel.review.ui.undoButton.click()
    assert np.array_equal(mask(panel, "Rectum"), RECTUM)
    slicer.mrmlScene.RemoveNode(panel.segmentation)
    user.settle()
    assert not panel.review.ui.borderButton.enabled


def test_a_centre_click_contours_again_and_keeps_the_edited_contours(ct_panel):
    panel, (image, labels) = ct_panel, user.patient("ct")
    edited = user.contoured(panel, user.load(image), labels)
    truth = sitk.GetArrayViewFromImage(labels) == 1
    centre_mm = Grid.of(labels).points_mm(np.argwhere(truth).mean(axis=0))
    panel.ui.centreButton.click()
    panel.review.points.node.AddControlPointWorld(vtk.vtkVector3d(*centre_mm * volumes.FLIP))
    user.wait_until(lambda: panel.busy)
    user.wait_until(lambda: not panel.busy)
    found = user.mask(panel.segmentation, "Prostate")
    assert panel.segmentation is not edited, user.status(panel)
    assert np.linalg.norm(Grid.of(labels).points_mm(np.argwhere(found).mean(axis=0)) - centre_mm) < 8
    assert np.array_equal(user.mask(edited, "Prostate"), truth)
    assert not panel.ui.centreButton.checked
