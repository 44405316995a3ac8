"""Panel tests run inside the stand-in for Slicer, each on an empty scene."""

import os
from pathlib import Path

import pytest

if os.name != "posix":
    pytest.skip("the stand-in for Slicer needs POSIX: its PythonSlicer is a shell script", allow_module_level=True)
pytest.importorskip("slicer_core", reason="needs slicer-core, from the panels extra, on Slicer's Python 3.12")

from standin import application, dialogs, faults

application.start()
application.load_modules()

import qt  # noqa: E402  (these exist only once the application has started)
import slicer  # noqa: E402
from standin import scripted  # noqa: E402


@pytest.fixture(autouse=True)
def clean_slicer():
    """Fails a test that leaves an error in Slicer's log, an unused answer or a temporary file."""
    yield
    slicer.util.selectModule("Data")
    slicer.mrmlScene.Clear()
    slicer.app.processEvents()
    for module in (slicer.modules.pelvicseg, slicer.modules.trusatlasseg):
        scripted.discard_widget(module)
    qt.QSettings().clear()
    left = [*faults, *dialogs.answers, *Path(slicer.app.temporaryPath).iterdir()]
    for record in (faults, dialogs.answers, dialogs.shown, dialogs.opened):
        record.clear()
    assert not left, os.linesep.join(map(str, left))


def _open(name):
    slicer.util.selectModule(name)
    return slicer.util.getModuleWidget(name).panel


@pytest.fixture
def ct_panel():
    return _open("PelvicSeg")


@pytest.fixture
def trus_panel():
    return _open("TRUSAtlasSeg")
