"""Load a scan, press Apply, and get contours."""

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
import vtk
from panels import user

from prostateseg import api
from prostateseg.metrics import dice
from prostateseg.scene.nodes import bones, links, results, segments, views, volumes
from prostateseg.structures import BONES, BY_NAME
from prostateseg.trus.measure import in_words


def centre_ras(segmentation, segment_id):
    """In the world, by Slicer's own functions."""
    volume, matrix, world = links.volume_of(segmentation), vtk.vtkMatrix4x4(), [0.0] * 3
    volume.GetIJKToRASMatrix(matrix)
    index = np.argwhere(user.mask(segmentation, segment_id)).mean(axis=0)[::-1]
    volume.TransformPointToWorld(matrix.MultiplyPoint([*index, 1])[:3], world)
    return np.array(world)


def plane_corners_ras(name):
    model, corners = slicer.util.getNode(f"{name} plane"), np.zeros((4, 3))
    for local, world in zip(slicer.util.arrayFromModelPoints(model), corners, strict=True):
        model.TransformPointToWorld(local.tolist(), world)
    return corners


def assert_same_as_engine(segmentation, result):
    labels = sitk.GetArrayViewFromImage(result.labels)
    assert list(segments.all_segments(segmentation)) == list(result.measurements)
    for name in result.measurements:
        assert dice(user.mask(segmentation, name), labels == BY_NAME[name].label) > 0.99, name
    bones.show_bones(segmentation, True)
    for plane in result.planes:
        corners_mm = plane_corners_ras(plane.name) * (-1, -1, 1)
        assert np.abs((corners_mm - plane.centre_mm) @ plane.normal).max() < 0.5
    bones.show_bones(segmentation, False)


@pytest.fixture(scope="module")
def simulated_result():
    return api.contour_ct(user.patient("ct")[0])


def test_apply_alone_puts_a_whole_ct_result_in_the_scene(ct_panel, simulated_result, monkeypatch, tmp_path):
    monkeypatch.setenv("STANDIN_ABSENT", "sklearn joblib matplotlib threadpoolctl")  # CT needs no install
    assert not ct_panel.ui.applyButton.enabled
    assert "Load a scan" in ct_panel.ui.applyButton.toolTip
    volume = user.load(user.patient("ct")[0])
    told = []
    ct_panel.activity.ui.progressBar.connect("valueChanged(int)", lambda: told.append(user.status(ct_panel)))
    segmentation = user.apply(ct_panel)

    assert len({text for text in told if text.endswith("…")}) >= 3
    assert_same_as_engine(segmentation, simulated_result)
    for structure, segment in zip(
        map(BY_NAME.get, simulated_result.rois), segments.all_segments(segmentation).values(), strict=True
    ):
        assert segment.GetName() == structure.name
        assert np.multiply(segment.GetColor(), 255) == pytest.approx(structure.colour)
        assert f"SCT^{structure.code[0]}^" in segments.tag(segment, "TerminologyEntry")
        assert segment.GetRepresentation("Closed surface").GetNumberOfPolys() > 100
        engine_ml = simulated_result.measurements[structure.name]["volume_ml"]
        assert float(user.table(ct_panel)[structure.name][0]) == pytest.approx(engine_ml, abs=0.2)
    assert (volume.GetDisplayNode().GetWindow(), volume.GetDisplayNode().GetLevel()) == (400, 40)
    for view in slicer.util.getNodesByClass("vtkMRMLSliceNode"):
        shown_ras = slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS())[:3, 3]
        assert shown_ras == pytest.approx(centre_ras(segmentation, "Prostate"), abs=8)

    assert ct_panel.ui.resultComboBox.currentText == "1: by the built-in model"

    assert not bones.bone_nodes(segmentation)
    ct_panel.advanced.ui.show_bones.click()
    models = {model.GetName(): model for model in bones.bone_nodes(segmentation)}
    assert models.keys() == {bone.name for bone in BONES} | {f"{bone.name} plane" for bone in BONES[1:]}
    assert all(len(user.seen_in(model)) == 3 for model in models.values())
    cortex_ras = slicer.util.arrayFromModelPoints(models["Femurs"])[::50]
    cortex = np.rint([volumes.world_ras_to_voxel(volume, point) for point in cortex_ras]).astype(int)
    assert np.median(slicer.util.arrayFromVolume(volume)[*cortex.clip(0, None).T]) > 100

    table, stored = user.table(ct_panel), results.stored(segmentation)
    user.save_and_reopen(tmp_path)
    assert (user.table(ct_panel), results.stored(ct_panel.segmentation)) == (table, stored)
    assert len(bones.bone_nodes(ct_panel.segmentation)) == len(models)


def test_a_volume_turned_by_a_transform_is_contoured_as_it_lies_in_the_world(ct_panel, simulated_result):
    volume = user.load(user.patient("ct")[0])
    turn = vtk.vtkTransform()
    turn.Translate(40, -25, 300)
    turn.RotateWXYZ(160, 1, 0.2, 0.5)
    volume.ApplyTransformMatrix(turn.GetLinearInverse().GetMatrix())
    parent = user.put_under(volume, slicer.util.arrayFromVTKMatrix(turn.GetMatrix()))
    segmentation = user.apply(ct_panel)
    assert segmentation.GetParentTransformNode() is parent
    assert_same_as_engine(segmentation, simulated_result)
    assert not results.stored(segmentation).flags


def test_a_deforming_transform_is_followed_and_flagged(ct_panel):
    image, labels = user.patient("ct")
    volume, before, after = user.load(image), vtk.vtkPoints(), vtk.vtkPoints()
    random = np.random.default_rng(0)
    for point in volumes.voxels_to_world_ras(volume, random.uniform(0, image.GetSize()[::-1], (8, 3))):
        before.InsertNextPoint(point)
        after.InsertNextPoint(point + random.normal(10, 2, 3))
    warp = vtk.vtkThinPlateSplineTransform(source_landmarks=before, target_landmarks=after)
    warp.SetBasisToR()
    parent = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTransformNode")
    parent.SetAndObserveTransformToParent(warp)
    volume.SetAndObserveTransformNodeID(parent.GetID())
    ct_panel.advanced.ui.femurs.click()
    segmentation = user.apply(ct_panel)
    assert list(user.table(ct_panel)) == ["Prostate", "Rectum", "Bladder", "SeminalVes", "PenileBulb"]
    assert dice(user.mask(segmentation, "Prostate"), sitk.GetArrayViewFromImage(labels) == 1) > 0.7
    assert [flag.code for flag in results.stored(segmentation).flags if flag.structure is None] == ["deformed"]
    assert "deforming transform" in ct_panel.summary.ui.flagsLabel.text


def test_real_ct(ct_panel, data):
    path = min((data / "ct" / "cases").glob("*/ct.nii.gz"))
    slicer.util.loadVolume(str(path))
    user.settle()
    assert_same_as_engine(user.apply(ct_panel), api.contour_ct(path))


def test_real_ultrasound(trus_panel, data):
    scan = api.as_scan(min((data / "trus" / "cases").iterdir()))
    volume = slicer.util.loadVolume(str(scan.files[0]))
    user.settle()
    segmentation, result = user.apply(trus_panel), api.contour_trus(scan)
    assert_same_as_engine(segmentation, result)
    assert views.shown_volume() is volume
    assert trus_panel.summary.ui.dimensionsLabel.text == in_words(result.measurements["Prostate"])


def test_the_wrong_modality_gets_a_sentence_and_no_contours(trus_panel):
    user.load(user.patient("ct")[0])
    assert "Use the PelvicSeg module." in user.refusal(trus_panel)
    assert not slicer.util.getNodesByClass("vtkMRMLSegmentationNode")


def test_the_scene_remembers_the_modality_when_the_dicom_files_are_gone(trus_panel):
    volume, tree = user.load(user.patient("trus")[0]), slicer.mrmlScene.GetSubjectHierarchyNode()
    item = tree.GetItemByDataNode(volume) or tree.CreateItem(tree.GetSceneItemID(), volume)
    tree.SetItemAttribute(item, slicer.vtkMRMLSubjectHierarchyConstants.GetDICOMSeriesModalityAttributeName(), "MR")
    assert "This series is MR" in user.refusal(trus_panel)


def test_a_script_contours_with_no_panel_and_never_replaces_a_result():
    from PelvicSeg import PelvicSegLogic

    logic, volume, ended = PelvicSegLogic(), user.load(user.patient("ct")[0]), []
    with pytest.raises(TypeError, match="no setting 'refined'"):
        logic.process(volume, refined=False)
    first = logic.process(volume, refine=False, bladder=False)
    middle_ras = centre_ras(first, "Prostate")
    job = logic.start(volume, refine=False, centre_ras=middle_ras, finished=ended.append)
    assert not job.done
    user.wait_until(lambda: ended)
    assert links.results_of(volume, "ct") == [first, job.result]
    assert (first.GetDisplayVisibility(), job.result.GetDisplayVisibility()) == (False, True)
    assert "Bladder" not in segments.all_segments(first)
    settings = results.stored(job.result).provenance["settings"]
    assert settings["refine"] is False
    assert settings["centre_mm"] == pytest.approx(middle_ras * (-1, -1, 1))
