"""Scripted modules: how Slicer loads them, and the base classes of slicer.ScriptedLoadableModule."""

import importlib.util
import sys
import unittest
from pathlib import Path

import qt
import slicer
from PySide6 import QtCore, QtGui, QtWidgets

from standin.pythonqt import to_python, to_qt
from standin.widgets import qMRMLWidget, slicer_class, stored_property

__all__ = [
    "ScriptedLoadableModule",
    "ScriptedLoadableModuleLogic",
    "ScriptedLoadableModuleTest",
    "ScriptedLoadableModuleWidget",
]


@slicer_class
class qSlicerScriptedLoadableModuleWidget(qMRMLWidget):
    def self(self):
        return self._python


@slicer_class
class qSlicerScriptedLoadableModule(QtCore.QObject):
    title = stored_property(str, "title")
    categories = stored_property("QStringList", "categories")
    dependencies = stored_property("QStringList", "dependencies")
    contributors = stored_property("QStringList", "contributors")
    helpText = stored_property(str, "helpText")
    acknowledgementText = stored_property(str, "acknowledgementText")
    icon = stored_property(QtGui.QIcon, "icon")
    path = QtCore.Property(str, lambda self: self._source.__file__)
    _title = _helpText = _acknowledgementText = ""
    _categories = _dependencies = _contributors = ()
    _icon = _widget = None

    def widgetRepresentation(self):
        if self._widget is None:
            self._widget = qSlicerScriptedLoadableModuleWidget()
            QtWidgets.QVBoxLayout(self._widget)
            self._widget.setMRMLScene(slicer.mrmlScene)
            name = self.objectName() + "Widget"
            self._widget._python = getattr(self._source, name)(to_python(self._widget))
            setattr(slicer.modules, name, self._widget._python)
            self._widget._python.setup()
        return self._widget


def load_modules(folders):
    """Every folder joins sys.path first; then each top-level .py file in them must be a module."""
    sys.path[:0] = map(str, folders)
    for path in (path for folder in folders for path in sorted(Path(folder).glob("*.py"))):
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = qSlicerScriptedLoadableModule()
        module.setObjectName(path.stem)
        module._source = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module._source)
        setattr(slicer.modules, path.stem + "Instance", getattr(module._source, path.stem)(to_python(module)))
        setattr(slicer.modules, path.stem.lower(), to_python(module))


def discard_widget(module):
    """Clean up a module's panel and destroy it, as when Slicer quits or reloads the module."""
    module = to_qt(module)
    if module._widget is not None:
        slicer.app.moduleManager().moduleAboutToBeUnloaded.emit(module.objectName())
        to_python(module._widget).delete()
        module._widget = None


class ScriptedLoadableModule:
    def __init__(self, parent):
        super().__init__()
        self.parent, self.moduleName = parent, type(self).__name__
        slicer.selfTests[self.moduleName] = self.runTest

    def runTest(self, msec=100):
        test = getattr(sys.modules[self.__module__], self.moduleName + "Test")()
        test.messageDelay = msec
        test.runTest()


class ScriptedLoadableModuleWidget:
    def __init__(self, parent=None):
        super().__init__()
        self.moduleName = type(self).__name__.removesuffix("Widget")
        self.parent = parent or slicer.qMRMLWidget()
        if not parent:
            self.parent.setLayout(qt.QVBoxLayout())
            self.parent.setMRMLScene(slicer.mrmlScene)
        self.layout = self.parent.layout()
        if not parent:
            self.setup()
            self.parent.show()
        slicer.app.moduleManager().connect("moduleAboutToBeUnloaded(QString)", self._unloading)

    def _unloading(self, name):
        if name == self.moduleName:
            self.cleanup()
            slicer.app.moduleManager().disconnect("moduleAboutToBeUnloaded(QString)", self._unloading)

    def resourcePath(self, filename):
        return str(Path(slicer.util.modulePath(self.moduleName)).parent / "Resources" / filename)

    def setup(self):
        pass

    def cleanup(self):
        pass


class ScriptedLoadableModuleLogic:
    def __init__(self, parent=None):
        super().__init__()
        self.moduleName = type(self).__name__.removesuffix("Logic")

    def getParameterNode(self):
        node = slicer.mrmlScene.GetSingletonNode(self.moduleName, "vtkMRMLScriptedModuleNode")
        if node is None:
            node = slicer.vtkMRMLScriptedModuleNode()
            node.SetSingletonTag(self.moduleName)
            node.SetName(self.moduleName)
            node = slicer.mrmlScene.AddNode(node)
        if node.GetAttribute("ModuleName") != self.moduleName:
            node.SetAttribute("ModuleName", self.moduleName)
        return node


class ScriptedLoadableModuleTest(unittest.TestCase):
    def delayDisplay(self, message):
        slicer.util.delayDisplay(message, getattr(self, "messageDelay", 100))

    def runTest(self):
        for name in dir(self):
            if name.startswith("test"):
                self.setUp()
                getattr(self, name)()
                self.tearDown()
