"""Draws the pictures in docs/slicer.md: each panel beside the slice views, after Apply on its simulated patient.

    Testing/host Testing/screenshots.py [FOLDER]

The views are drawn by Slicer's own slice logic and displayable managers. The widgets are the stand-in's.
"""

import sys
from pathlib import Path

import numpy as np
import slicer
import vtk
from panels import user
from PIL import Image
from standin import pythonqt
from vtk.util import numpy_support

from prostateseg.scene.module import load_sample
from prostateseg.scene.resources import RESOURCES

VIEW_PIXELS, PANEL_PIXELS = 400, 440


def pixels_of(window):
    window.Render()
    capture = vtk.vtkWindowToImageFilter(input=window)
    capture.Update()
    rows = numpy_support.vtk_to_numpy(capture.GetOutput().GetPointData().GetScalars())
    return Image.fromarray(rows.reshape(VIEW_PIXELS, VIEW_PIXELS, 3)[::-1].copy())


def new_view():
    renderer, window = vtk.vtkRenderer(), vtk.vtkRenderWindow(off_screen_rendering=True)
    window.SetSize(VIEW_PIXELS, VIEW_PIXELS)
    window.AddRenderer(renderer)
    interactor = vtk.vtkRenderWindowInteractor(render_window=window)
    return renderer, window, interactor


def slice_view(logic):
    renderer, window, _interactor = new_view()
    mapper = vtk.vtkImageMapper(color_window=255, color_level=127.5)
    mapper.SetInputConnection(logic.GetImageDataConnection())
    renderer.AddViewProp(vtk.vtkActor2D(mapper=mapper))
    factory = slicer.vtkMRMLSliceViewDisplayableManagerFactory.GetInstance()
    factory.SetMRMLApplicationLogic(slicer.app.applicationLogic())
    for manager in ("vtkMRMLSegmentationsDisplayableManager2D", "vtkMRMLModelSliceDisplayableManager"):
        if not factory.IsDisplayableManagerRegistered(manager):
            factory.RegisterDisplayableManager(manager)
    managers = factory.InstantiateDisplayableManagers(renderer)
    managers.SetMRMLDisplayableNode(logic.GetSliceNode())
    picture = pixels_of(window)
    managers.SetMRMLDisplayableNode(None)
    return picture


def surface_view(segmentation):
    renderer, window, _interactor = new_view()
    renderer.SetBackground(0.6, 0.62, 0.8)
    for segment_id in segmentation.GetSegmentation().GetSegmentIDs():
        mapper = vtk.vtkPolyDataMapper(scalar_visibility=False)
        mapper.SetInputData(segmentation.GetClosedSurfaceInternalRepresentation(segment_id))
        actor = vtk.vtkActor(mapper=mapper)
        actor.GetProperty().SetColor(segmentation.GetSegmentation().GetSegment(segment_id).GetColor())
        renderer.AddActor(actor)
    camera = renderer.GetActiveCamera()
    camera.SetPosition(-0.35, 1, -0.55)
    camera.SetViewUp(0, 0, 1)
    renderer.ResetCameraScreenSpace()
    return pixels_of(window)


def panel_picture(panel):
    widget = pythonqt.to_qt(panel.widget).window()
    widget.resize(PANEL_PIXELS, 2 * VIEW_PIXELS)
    user.settle()
    image = widget.grab().toImage()
    blue_first = np.frombuffer(image.constBits(), np.uint8).reshape(image.height(), image.width(), 4)
    return Image.fromarray(blue_first[..., 2::-1].copy())


folder = Path(sys.argv[1]) if sys.argv[1:] else RESOURCES / "Screenshots"
folder.mkdir(exist_ok=True)
for name in ("PelvicSeg", "TRUSAtlasSeg"):
    slicer.mrmlScene.Clear()
    slicer.util.selectModule(name)
    panel = slicer.util.getModuleWidget(name).panel
    load_sample(panel.modality)
    user.settle()
    segmentation = user.apply(panel)
    axial, coronal, sagittal = map(slice_view, slicer.app.layoutManager().mrmlSliceLogics())
    left = panel_picture(panel)
    page = Image.new("RGB", (left.width + 2 * VIEW_PIXELS, left.height), "black")
    page.paste(left)
    for index, view in enumerate((axial, surface_view(segmentation), coronal, sagittal)):
        page.paste(view, (left.width + index % 2 * VIEW_PIXELS, index // 2 * VIEW_PIXELS))
    page.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1).save(folder / f"{name}.png", optimize=True)
