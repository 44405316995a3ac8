"""The DICOM module: its database, its choice between plugins, and Slicer's own two plugins for images."""

import sys
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import slicer
import vtk


def _read(path, **options):
    import pydicom

    return pydicom.dcmread(path, force=True, **options)


class DicomDatabase:
    __slots__ = ("_by_file", "databaseFilename", "isOpen")

    def __init__(self):
        self._by_file, self.databaseFilename, self.isOpen = defaultdict(dict), ":memory:", True

    @property
    def _headers(self):
        return self._by_file[self.databaseFilename] if self.isOpen else {}

    def openDatabase(self, file):
        """Like CTK's, it makes the file, but no folder."""
        self.databaseFilename, self.isOpen = file, Path(file).parent.is_dir()
        if self.isOpen and file != ":memory:":
            Path(file).touch()

    def closeDatabase(self):
        self.isOpen = False

    def fileForInstance(self, uid):
        return next((path for path, header in self._headers.items() if header.SOPInstanceUID == uid), "")

    def filesForSeries(self, uid, most=None):
        return tuple(path for path, header in self._headers.items() if header.SeriesInstanceUID == uid)[:most]

    def fileValue(self, path, tag):
        element = self._headers[path].get(int(tag.replace(",", ""), 16))
        return "" if element is None or element.value is None else str(element.value)


class DICOMLoadable:
    def __init__(self):
        self.files, self.name, self.tooltip, self.warning = [], "Unknown", "", ""
        self.selected, self.confidence = False, 0.5


class DICOMPlugin:
    def __init__(self):
        self.loadType, self.tags = "Generic DICOM", {}

    def defaultSeriesNodeName(self, uid):
        header = slicer.dicomDatabase._headers[slicer.dicomDatabase.filesForSeries(uid)[0]]
        return f"{header.get('SeriesNumber')}: {header.get('SeriesDescription') or 'Unnamed Series'}"

    def addSeriesInSubjectHierarchy(self, loadable, node):
        header, tree = slicer.dicomDatabase._headers[loadable.files[0]], slicer.mrmlScene.GetSubjectHierarchyNode()
        patient = tree.CreateSubjectItem(tree.GetSceneItemID(), "Patient")
        for keyword in ("PatientName", "PatientID", "PatientSex"):
            tree.SetItemAttribute(patient, f"DICOM.{keyword}", str(header.get(keyword, "")))
        series = tree.CreateItem(tree.CreateStudyItem(patient, "Study"), node)
        tree.SetItemUID(series, "DICOM", header.SeriesInstanceUID)
        tree.SetItemAttribute(series, "DICOM.Modality", header.Modality)


class _SlicersPlugin(DICOMPlugin):
    def _loadable(self, files, confidence):
        loadable = DICOMLoadable()
        loadable.files, loadable.confidence = list(files), confidence
        loadable.name = self.defaultSeriesNodeName(slicer.dicomDatabase.fileValue(files[0], "0020,000E"))
        return loadable

    def _finish(self, volume, loadable, datasets):
        volume.SetAttribute("DICOM.instanceUIDs", " ".join(dataset.SOPInstanceUID for dataset in datasets))
        self.addSeriesInSubjectHierarchy(loadable, volume)
        slicer.util.setSliceViewerLayers(background=volume, fit=True)
        return volume


class ImageSequencePlugin(_SlicersPlugin):
    """Outranks the scalar plugin on ultrasound, and makes a node of one frame from each file."""

    def examineForImport(self, file_lists):
        files = (file for files in file_lists for file in files)
        return [self._loadable([f], 0.7) for f in files if slicer.dicomDatabase.fileValue(f, "0008,0060") == "US"]

    def load(self, loadable):
        dataset = _read(loadable.files[0])
        frame = dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns)[:1]
        return self._finish(slicer.util.addVolumeFromArray(frame, name=loadable.name), loadable, [dataset])


class ScalarVolumePlugin(_SlicersPlugin):
    """Spaces slices evenly, under a grid transform if they are not. Those with no position go 1 mm apart, unsorted."""

    regularise = True

    def examineForImport(self, file_lists):
        return [self._loadable(files, 0.5) for files in file_lists]

    def load(self, loadable):
        slices, to_ras = [_read(file) for file in loadable.files], np.array([-1, -1, 1])
        for number, dataset in enumerate(slices):
            dataset.setdefault("ImageOrientationPatient", [1, 0, 0, 0, 1, 0])
            dataset.setdefault("ImagePositionPatient", [0, 0, number])
        row, column = np.reshape(slices[0].ImageOrientationPatient, (2, 3)).astype(float) * to_ras
        normal = np.cross(row, column)
        slices.sort(key=lambda dataset: np.array(dataset.ImagePositionPatient, float) * to_ras @ normal)
        positions = np.array([dataset.ImagePositionPatient for dataset in slices], float) * to_ras
        step = normal * ((positions[-1] - positions[0]) @ normal) / (len(slices) - 1)
        between_rows, between_columns = map(float, slices[0].get("PixelSpacing", (1, 1)))
        matrix = np.eye(4)
        matrix[:3] = np.column_stack([row * between_columns, column * between_rows, step, positions[0]])
        voxels = [s.pixel_array * float(s.get("RescaleSlope", 1)) + float(s.get("RescaleIntercept", 0)) for s in slices]
        volume = slicer.util.addVolumeFromArray(np.array(voxels, np.int32), matrix, loadable.name)
        shifts = positions - positions[0] - np.outer(range(len(slices)), step)
        if self.regularise and np.abs(shifts).max() > 1e-3:
            _add_acquisition_transform(volume, shifts)
        return self._finish(volume, loadable, slices)


def _add_acquisition_transform(volume, shifts):
    corners = vtk.vtkImageData()
    corners.SetOrigin(volume.GetOrigin())
    corners.SetDimensions(2, 2, len(shifts))
    corners.SetSpacing(np.multiply(volume.GetSpacing(), (*volume.GetImageData().GetDimensions()[:2], 1)))
    corners.AllocateScalars(vtk.VTK_DOUBLE, 3)
    directions, warp = vtk.vtkMatrix4x4(), slicer.vtkOrientedGridTransform()
    volume.GetIJKToRASDirectionMatrix(directions)
    warp.SetGridDirectionMatrix(directions)
    warp.SetDisplacementGridData(corners)
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLGridTransformNode", f"{volume.GetName()} acquisition transform")
    node.SetAndObserveTransformToParent(warp)
    slicer.util.arrayFromGridTransform(node)[:] = shifts[:, None, None]
    volume.SetAndObserveTransformNodeID(node.GetID())


def _index(files):
    headers = {str(file): _read(file, stop_before_pixels=True) for file in files}
    slicer.dicomDatabase._headers.update(headers)
    return list(dict.fromkeys(header.SeriesInstanceUID for header in headers.values()))


def importDicom(folder):
    return bool(_index(sorted(path for path in Path(folder).rglob("*") if path.is_file())))


def loadSeriesByUID(uids, plugins=None):
    """Of each series, what the most confident plugins offer is loaded."""
    plugins = plugins or [plugin() for plugin in slicer.modules.dicomPlugins.values()]
    nodes = []
    for uid in uids:
        files = slicer.dicomDatabase.filesForSeries(uid)
        offers = [(plugin, loadable) for plugin in plugins for loadable in plugin.examineForImport([files])]
        best = max(loadable.confidence for _, loadable in offers)
        nodes += [plugin.load(loadable) for plugin, loadable in offers if loadable.confidence == best]
    return [node.GetID() for node in nodes if node]


@contextmanager
def TemporaryDICOMDatabase(folder):
    """It ends by opening the folder in Slicer's settings, which under --testing is the current one."""
    Path(folder).mkdir(exist_ok=True)
    slicer.dicomDatabase.openDatabase(f"{folder}/ctkDICOM.sql")
    try:
        yield slicer.dicomDatabase
    finally:
        slicer.dicomDatabase.openDatabase("./ctkDICOM.sql")


def load(files, scalar=False, regularise=True):
    """Import files and press Load, or with `scalar` choose Slicer's Scalar Volume. Returns the nodes."""
    plugin = ScalarVolumePlugin()
    plugin.regularise = regularise
    ids = loadSeriesByUID(_index(files), [plugin] if scalar or not regularise else None)
    slicer.app.processEvents()
    return list(map(slicer.mrmlScene.GetNodeByID, ids))


def install(make_module):
    slicer.dicomDatabase = DicomDatabase()
    slicer.modules.dicomPlugins = {"Scalar": ScalarVolumePlugin, "Sequence": ImageSequencePlugin}
    make_module("DICOMLib", DICOMLoadable=DICOMLoadable, DICOMPlugin=DICOMPlugin, DICOMUtils=sys.modules[__name__])
