"""Loading and saving: the IO manager behind slicer.util.loadVolume and its kin, Sample Data and the DICOM module."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import slicer
import vtk


class IOManager:
    __slots__ = ()

    def loadNodes(self, kind, properties, loaded, messages):
        path, scene = properties["fileName"], slicer.mrmlScene
        if kind == "SceneFile":
            return scene.ReadFromMRB(path, properties.get("clear", False))
        name = properties.get("name", Path(path).name.partition(".")[0])
        if kind == "SegmentationFile":
            node = slicer.modules.segmentations.logic().LoadSegmentationFromFile(path, True, name)
        else:
            node = slicer.modules.volumes.logic().AddArchetypeVolume(path, name, int(properties.get("labelmap", 0)))
            if node and properties.get("show", True):
                layer = "label" if properties.get("labelmap") else "background"
                slicer.util.setSliceViewerLayers(**{layer: node}, fit=True)
        if node:
            loaded.AddItem(node)
        return node is not None

    def fileWriterFileType(self, node):
        return node.GetNodeTagName() + "File"

    def saveNodes(self, kind, properties, messages):
        if kind == "SceneFile":
            return slicer.mrmlScene.WriteToMRB(properties["fileName"])
        node = slicer.mrmlScene.GetNodeByID(properties["nodeID"])
        node.AddDefaultStorageNode()
        node.GetStorageNode().SetFileName(properties["fileName"])
        return bool(node.GetStorageNode().WriteData(node))


class SampleDataLogic:
    @staticmethod
    def registerCustomSampleDataSource(
        category, sampleName, uris, fileNames, nodeNames, customDownloader, thumbnailFileName=None
    ):
        if not all(isinstance(text, str) for text in (uris, fileNames, nodeNames)):
            raise TypeError("Slicer needs a URI, a file name and a node name, even with a custom downloader")
        source = SimpleNamespace(
            sampleName=sampleName, customDownloader=customDownloader, thumbnailFileName=thumbnailFileName
        )
        slicer.modules.sampleDataSources.setdefault(category, []).append(source)


class DicomDatabase:
    __slots__ = ("_files",)
    isOpen = True

    def __init__(self):
        self._files = {}

    def fileForInstance(self, uid):
        return self._files.get(uid, "")


def link_to_dicom(volume, datasets):
    """Mark a volume as loaded from these files, in this order."""
    volume.SetAttribute("DICOM.instanceUIDs", " ".join(dataset.SOPInstanceUID for dataset in datasets))
    slicer.dicomDatabase._files.update({dataset.SOPInstanceUID: str(dataset.filename) for dataset in datasets})


def load_dicom(files, name="2: Pelvis", regularise=True):
    """One axial series, as the DICOM module loads it: evenly spaced, and under a grid transform if it is not."""
    import pydicom

    slices = [dataset for path in files if "PixelData" in (dataset := pydicom.dcmread(path, force=True))]
    to_ras = np.array([-1, -1, 1])
    row, column = np.reshape(slices[0].ImageOrientationPatient, (2, 3)).astype(float) * to_ras
    normal = np.cross(row, column)
    slices.sort(key=lambda dataset: np.array(dataset.ImagePositionPatient, float) * to_ras @ normal)
    positions = np.array([dataset.ImagePositionPatient for dataset in slices], float) * to_ras
    step = normal * ((positions[-1] - positions[0]) @ normal) / (len(slices) - 1)
    between_rows, between_columns = map(float, slices[0].PixelSpacing)
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([row * between_columns, column * between_rows, step, positions[0]])
    voxels = [s.pixel_array * float(s.get("RescaleSlope", 1)) + float(s.get("RescaleIntercept", 0)) for s in slices]
    volume = slicer.util.addVolumeFromArray(np.array(voxels, np.int32), matrix, name)
    link_to_dicom(volume, slices)

    shifts = positions - positions[0] - np.outer(range(len(slices)), step)
    if regularise and np.abs(shifts).max() > 1e-3:
        corners = vtk.vtkImageData()
        corners.SetOrigin(volume.GetOrigin())
        corners.SetDimensions(2, 2, len(slices))
        corners.SetSpacing(np.multiply(volume.GetSpacing(), (slices[0].Columns, slices[0].Rows, 1)))
        corners.AllocateScalars(vtk.VTK_DOUBLE, 3)
        directions, warp = vtk.vtkMatrix4x4(), slicer.vtkOrientedGridTransform()
        volume.GetIJKToRASDirectionMatrix(directions)
        warp.SetGridDirectionMatrix(directions)
        warp.SetDisplacementGridData(corners)
        node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLGridTransformNode", f"{name} acquisition transform")
        node.SetAndObserveTransformToParent(warp)
        slicer.util.arrayFromGridTransform(node)[:] = shifts[:, None, None]
        volume.SetAndObserveTransformNodeID(node.GetID())
    slicer.util.setSliceViewerLayers(background=volume, fit=True)
    return volume
