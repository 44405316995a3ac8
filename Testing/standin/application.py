"""slicer.app, slicer.mrmlScene, slicer.modules, qt, ctk and the PythonSlicer launcher."""

import atexit
import importlib
import os
import shlex
import shutil
import sys
import tempfile
import traceback
from pathlib import Path
from types import ModuleType, SimpleNamespace

import slicer
import vtk
from PySide6 import QtCore, QtGui, QtWidgets

from standin import dialogs, dicom, faults, files, widgets
from standin.pythonqt import to_python, wrap_class

REPOSITORY = Path(__file__).resolve().parents[2]
MODULE_FOLDERS = (REPOSITORY / "PelvicSeg", REPOSITORY / "TRUSAtlasSeg")

# Hides from PythonSlicer what Slicer does not bundle. A test can name more packages in STANDIN_ABSENT.
_SITECUSTOMIZE = """
import os
from importlib.machinery import PathFinder
absent, find = {"PySide6", "slicer", "torch", "tqdm", *os.getenv("STANDIN_ABSENT", "").split()}, PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name in absent else find(name, *rest)
"""


class ModuleManager(QtCore.QObject):
    moduleAboutToBeUnloaded = QtCore.Signal(str)

    def module(self, name):
        return getattr(slicer.modules, name.lower(), None)


class ErrorLogModel:
    ERROR, SIGNAL = 64, "entryAdded(ctkErrorLogLevel::LogLevel)"

    def __init__(self):
        self._callbacks = []
        faults.listeners.append(lambda: [callback(self.ERROR) for callback in self._callbacks])

    def connect(self, signal, callback):
        assert signal == self.SIGNAL
        self._callbacks.append(callback)

    def disconnect(self, signal, callback):
        self._callbacks.remove(callback)

    def logEntryCount(self):
        return len(faults)

    def logEntryDescription(self, row):
        return faults[row]


class LayoutManager:
    """Three slice views with their real logic, a 3D view's nodes, and no window."""

    __slots__ = ("_logics",)

    def __init__(self, application_logic):
        slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(slicer.mrmlScene)
        self._logics = vtk.vtkCollection()
        for name, orientation in (("Red", "Axial"), ("Green", "Coronal"), ("Yellow", "Sagittal")):
            logic = slicer.vtkMRMLSliceLogic()
            logic.SetMRMLApplicationLogic(application_logic)
            logic.SetMRMLScene(slicer.mrmlScene)
            node = logic.AddSliceNode(name)
            node.SetDefaultOrientation(orientation)
            node.SetOrientation(orientation)
            logic.ResizeSliceNode(400, 400)
            self._logics.AddItem(logic)
        application_logic.SetSliceLogics(self._logics)
        for node in (slicer.vtkMRMLViewNode(), slicer.vtkMRMLCameraNode(), slicer.vtkMRMLCrosshairNode()):
            node.SetSingletonTag("1")
            slicer.mrmlScene.AddNode(node)

    def mrmlSliceLogics(self):
        return self._logics


class MainWindow(QtWidgets.QMainWindow):
    _current = None

    def moduleSelector(self):
        return SimpleNamespace(selectModule=self._select)

    def _select(self, name):
        """Leave the current module, and enter the named one if there is one."""
        if self._current is not None:
            getattr(self._current.self(), "exit", lambda: None)()
            self._current.hide()
        module = slicer.app.moduleManager().module(name)
        self._current = module.widgetRepresentation() if hasattr(module, "widgetRepresentation") else None
        if self._current is not None:
            self._current.show()
            getattr(self._current.self(), "enter", lambda: None)()


class Application(QtWidgets.QApplication):
    startupCompleted = QtCore.Signal()
    temporaryPath = QtCore.Property(str, lambda self: self._temporary)
    _status = None  # set by exit()

    def applicationLogic(self):
        return self._logic

    def commandOptions(self):
        return SimpleNamespace()

    def coreIOManager(self):
        return files.IOManager()

    def errorLogModel(self):
        return self._log

    def exit(self, status=0):
        self._status = status

    def layoutManager(self):
        return self._layout

    def moduleManager(self):
        return self._modules

    def pauseRender(self):
        pass

    def resumeRender(self):
        pass

    def testingEnabled(self):
        return False


def _module(name, **members):
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(members)
    return module


def _qt_member(name):
    own = {"QUiLoader": widgets, "QFileDialog": dialogs, "QInputDialog": dialogs, "QDesktopServices": dialogs}
    for library in (own[name],) if name in own else (QtCore, QtGui, QtWidgets):
        if name.startswith("Q") and hasattr(library, name):
            return to_python(getattr(library, name))
    raise AttributeError(f"module 'qt' has no attribute '{name}'")


def _install_launcher(home):
    """Like the real launcher, it runs Python as its child: killing it leaves the child alive."""
    (home / "sitecustomize.py").write_text(_SITECUSTOMIZE)
    launcher = home / "PythonSlicer"
    launcher.write_text(f'#!/bin/sh\nPYTHONPATH={shlex.quote(str(home))} {shlex.quote(sys.executable)} "$@"\nexit $?\n')
    launcher.chmod(0o755)
    os.environ["PATH"] = f"{home}{os.pathsep}{os.environ['PATH']}"


def _record_faults():
    def report(*exception):
        faults.append("".join(traceback.format_exception(*exception)))
        sys.__excepthook__(*exception)

    @vtk.calldata_type(vtk.VTK_STRING)
    def vtk_error(window, event, text):
        faults.append(text)

    sys.excepthook = report
    vtk.vtkOutputWindow.GetInstance().AddObserver(vtk.vtkCommand.ErrorEvent, vtk_error)


def _print_qt_message(kind, context, text):
    if "propagateSizeHints" not in text:  # the offscreen platform says so of every window
        print(text, file=sys.stderr)


@vtk.calldata_type(vtk.VTK_OBJECT)
def _check_listed(scene, event, node):
    if node.IsA("vtkMRMLSegmentationNode") and node.GetHideFromEditors():
        faults.append(f"Unable to find subject hierarchy item for segmentation node {node.GetName()}")


@vtk.calldata_type(vtk.VTK_OBJECT)
def _check_closing(scene, event, node):
    """The slice views' menus move on to the next segmentation, and touch it."""
    has = scene.GetFirstNodeByClass
    if (
        node.IsA("vtkMRMLSegmentationNode")
        and has("vtkMRMLSegmentationNode")
        and not has("vtkMRMLSubjectHierarchyNode")
    ):
        faults.append("Unable to find subject hierarchy item for a segmentation node, as the scene closes")


def _make_scene(home):
    scene = slicer.mrmlScene = slicer.vtkMRMLScene()
    scene.AddObserver(scene.NodeAddedEvent, _check_listed)
    scene.AddObserver(scene.NodeRemovedEvent, _check_closing)
    cache, io_manager = slicer.vtkCacheManager(), slicer.vtkDataIOManager()
    (home / ".slicer-cache").touch()
    cache.SetRemoteCacheDirectory(str(home))
    io_manager.SetCacheManager(cache)
    scene.SetDataIOManager(io_manager)
    application_logic = slicer.vtkSlicerApplicationLogic()
    application_logic.SetMRMLScene(scene)
    slicer.modules = SimpleNamespace(sampleDataSources={})
    for name, logic in {
        "Colors": slicer.vtkMRMLColorLogic(),
        "Volumes": slicer.vtkSlicerVolumesLogic(),
        "Segmentations": slicer.vtkSlicerSegmentationsModuleLogic(),
        "Markups": slicer.vtkSlicerMarkupsLogic(),
    }.items():
        logic.SetMRMLApplicationLogic(application_logic)
        logic.SetMRMLScene(scene)
        application_logic.SetModuleLogic(name, logic)
        setattr(slicer.modules, name.lower(), SimpleNamespace(logic=lambda logic=logic: logic))
    return application_logic


def start():
    """Make this process look like Slicer before it loads scripted modules. Settings and files last for one run."""
    home = Path(tempfile.mkdtemp(prefix="slicer-standin-"))
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    _install_launcher(home)
    _record_faults()

    QtCore.qInstallMessageHandler(_print_qt_message)
    app = Application(["Slicer", "-platform", "offscreen"])
    app.setOrganizationName("slicer.org")
    QtCore.QSettings.setPath(QtCore.QSettings.NativeFormat, QtCore.QSettings.UserScope, str(home))
    app._temporary = tempfile.mkdtemp(prefix="temporär ", dir=home)
    app._logic, app._modules, app._window = _make_scene(home), ModuleManager(), MainWindow()
    app._window.setObjectName("qSlicerMainWindow")
    app._layout, app._log = LayoutManager(app._logic), ErrorLogModel()
    slicer.app, slicer.selfTests = to_python(app), {}
    dicom.install(_module)
    slicer.util.pip_install = lambda arguments: slicer.util.executePythonModule("pip", ["install", *arguments])

    _module("qt", __getattr__=_qt_member, Signal=QtCore.Signal)
    _module("SampleData", SampleDataLogic=files.SampleDataLogic)
    ctk = _module("ctk", ctkErrorLogLevel=SimpleNamespace(Error=ErrorLogModel.ERROR))
    scripted = importlib.import_module("standin.scripted")
    bases = {name: getattr(scripted, name) for name in scripted.__all__}
    slicer.ScriptedLoadableModule = _module("slicer.ScriptedLoadableModule", **bases)
    importlib.import_module("standin.review_widgets")
    for name, cls in widgets.classes.items():
        setattr(ctk if name.startswith("ctk") else slicer, name, wrap_class(cls))


def load_modules(folders=MODULE_FOLDERS):
    importlib.import_module("standin.scripted").load_modules(folders)
    slicer.app.startupCompleted.emit()


def quit_application():
    """What Slicer does on its way out."""
    slicer.util.selectModule("Data")
    QtCore.QMetaObject.invokeMethod(QtWidgets.QApplication.instance(), "aboutToQuit")
    for module in list(vars(slicer.modules).values()):
        if isinstance(module, slicer.qSlicerScriptedLoadableModule):
            importlib.import_module("standin.scripted").discard_widget(module)
