"""The self-test of both modules: a simulated patient goes from DICOM to a reviewed RTSTRUCT, through the panel."""

import tempfile
import time
import unittest
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import ctk
import numpy as np
import qt
import SimpleITK as sitk
import slicer
import vtk
from DICOMLib import DICOMUtils

from prostateseg import api
from prostateseg.io.contours.derived_series import write_series
from prostateseg.metrics import dice
from prostateseg.scan import Scan, Series
from prostateseg.scene.module import simulated_patient
from prostateseg.scene.nodes import review_state, views, volumes
from prostateseg.scene.panel import dialogs
from prostateseg.scene.panel.main import Panel
from prostateseg.structures import PROSTATE

_PATIENT = {"PatientName": "Simulated^Patient", "PatientID": "SELF-TEST", "PatientSex": "M"}
_LEAST_DICE = 0.8
_CLICK_OUTSIDE_MM = 5
_PATIENCE_S = 600


def run_self_test(test: unittest.TestCase, module_name: str) -> None:
    """Open a module, and Apply, click, undo, review and export. Any error in Slicer's log fails the test."""
    with tempfile.TemporaryDirectory(dir=slicer.app.temporaryPath, ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch)
        with _temporary_database(folder), _logged_errors() as errors:
            slicer.util.selectModule(module_name)
            panel = slicer.util.getModuleWidget(module_name).panel
            with _default_choices(panel):
                truth = _load_patient(test, panel, folder / "series")
                _apply(test, panel, truth)
                _click_and_undo(test, panel)
                _review_and_export(test, panel, folder)
            slicer.mrmlScene.Clear()
            slicer.app.processEvents()
    test.assertEqual(errors, [], "Slicer logged errors")


@contextmanager
def _temporary_database(folder: Path) -> Iterator[None]:
    """Use a new DICOM database in a folder, and then leave Slicer's as it was.

    Slicer's TemporaryDICOMDatabase ends by opening the folder in its settings: in testing mode, the current one.
    """
    database = slicer.dicomDatabase
    was_open, users_file = database.isOpen, database.databaseFilename
    database.closeDatabase()
    database.openDatabase(str(folder / "ctkDICOM.sql"))
    try:
        yield
    finally:
        database.closeDatabase()
        if was_open:
            database.openDatabase(users_file)


@contextmanager
def _logged_errors() -> Iterator[list[str]]:
    log, signal, errors = slicer.app.errorLogModel(), "entryAdded(ctkErrorLogLevel::LogLevel)", []

    def record(level: int) -> None:
        if level >= ctk.ctkErrorLogLevel.Error:
            errors.append(log.logEntryDescription(log.logEntryCount() - 1))

    log.connect(signal, record)
    try:
        yield errors
    finally:
        log.disconnect(signal, record)


@contextmanager
def _default_choices(panel: Panel) -> Iterator[None]:
    """Neither use nor change what the user has chosen, such as a clinic's model."""
    with mock.patch.multiple(panel.logic, remembered=lambda key: None, remember=lambda key, path: None):
        yield


def _wait_until(test: unittest.TestCase, condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + _PATIENCE_S
    while not condition():
        test.assertLess(time.monotonic(), deadline, f"Still waiting for {what}")
        slicer.app.processEvents()
        time.sleep(0.02)


def _prostate(panel: Panel) -> np.ndarray:
    return slicer.util.arrayFromSegmentBinaryLabelmap(panel.segmentation, PROSTATE.name, panel.volume) != 0


def _load_patient(test: unittest.TestCase, panel: Panel, folder: Path) -> np.ndarray:
    """Write the patient as DICOM, and load him as the DICOM module's Load button does. Return his true prostate."""
    image, labels = simulated_patient(panel.modality)
    folder.mkdir()
    written = write_series(folder, Scan(image, Series(np.empty((0, 3)), (), _PATIENT)), panel.modality)
    DICOMUtils.importDicom(str(folder))
    assert written.series is not None
    DICOMUtils.loadSeriesByUID([written.series.header["SeriesInstanceUID"]])
    test.assertEqual(len(slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")), 1, "The series is not one volume")
    _wait_until(test, lambda: panel.ui.applyButton.enabled, "the panel to take the scan")
    test.assertTrue(panel.ui.applyButton.visible, "The panel is blank")
    test.assertIn(_PATIENT["PatientID"], panel.ui.patientLabel.text)
    return sitk.GetArrayFromImage(sitk.DICOMOrient(labels, "LPS")) == PROSTATE.label


def _apply(test: unittest.TestCase, panel: Panel, truth: np.ndarray) -> None:
    panel.ui.applyButton.click()
    _wait_until(test, lambda: not panel.busy, "the contours")
    test.assertIsNotNone(panel.segmentation, panel.activity.text)
    test.assertGreaterEqual(dice(_prostate(panel), truth), _LEAST_DICE, "Dice of the prostate")
    test.assertEqual(panel.summary.ui.volumesTable.item(0, 0).text(), PROSTATE.name)
    test.assertTrue(views.fills_the_views(panel.volume))


def _click_and_undo(test: unittest.TestCase, panel: Panel) -> None:
    automatic = _prostate(panel)
    voxels_zyx = np.argwhere(automatic)
    outside_zyx = voxels_zyx[voxels_zyx[:, 2].argmax()] + [0, 0, _CLICK_OUTSIDE_MM / panel.volume.GetSpacing()[0]]
    panel.review.ui.borderButton.click()
    point_ras = volumes.voxels_to_world_ras(panel.volume, outside_zyx)
    panel.review.points.node.AddControlPointWorld(vtk.vtkVector3d(*point_ras))
    _wait_until(test, lambda: panel.review.ui.undoButton.enabled, "the click")
    clicked = _prostate(panel)
    test.assertGreater(clicked.sum(), automatic.sum(), "The click did not move the border")
    for button, expected in ((panel.review.ui.undoButton, automatic), (panel.review.ui.redoButton, clicked)):
        button.click()
        test.assertTrue(np.array_equal(_prostate(panel), expected), f"{button.text} gave other contours")
    panel.review.ui.borderButton.click()


def _review_and_export(test: unittest.TestCase, panel: Panel, folder: Path) -> None:
    table, path = panel.summary.ui.volumesTable, folder / "structures.dcm"
    table.item(0, table.columnCount - 1).setCheckState(qt.Qt.Checked)
    test.assertEqual(review_state.state_of(panel.segmentation, PROSTATE.name), "reviewed")
    with mock.patch.multiple(dialogs, confirm=lambda *_: True, ask_where_to_save=lambda *_: (path, False)):
        panel.export.ui.exportButton.click()
    test.assertTrue(path.is_file(), panel.activity.text)
    exported = sitk.GetArrayFromImage(api.read_result(folder / "series", path).labels) == PROSTATE.label
    test.assertGreater(dice(exported, _prostate(panel)), 0.99, "Dice of the export with the scene")
