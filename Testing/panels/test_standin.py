"""The stand-in is as strict as Slicer."""

import ast
import json
import os
import sys
from pathlib import Path

import pytest
import qt
import slicer
from panels import user
from standin import faults

TABLE = Path(
    os.environ.get("PYTHONQT_BEHAVIOUR", Path(__file__).parents[3] / "shared" / "reference" / "pythonqt-behaviour.json")
)


def outcome(setup, code, ini):
    names = {"qt": qt, "PYTHON": sys.executable, "INI": str(ini)}
    exec(setup, names)
    *statements, last = ast.parse(code).body
    try:
        exec(ast.unparse(statements), names)
        return repr(eval(ast.unparse(last), names)) if isinstance(last, ast.Expr) else exec(ast.unparse(last), names)
    except Exception as error:
        return f"raises {type(error).__name__}"


@pytest.mark.skipif(not TABLE.exists(), reason="needs the table of real PythonQt's behaviour; set PYTHONQT_BEHAVIOUR")
def test_every_probe_gives_what_real_pythonqt_gave(tmp_path):
    table = json.loads(TABLE.read_text(encoding="utf-8"))
    ini, setup = tmp_path / "settings.ini", "\n".join(table["header"]["setup"])
    ini.write_text(table["header"]["ini_text"])
    got = {probe["code"]: outcome(setup, probe["code"], ini) for probe in table["probes"]}
    faults.clear()  # some probes fail on purpose
    assert got == {probe["code"]: probe["result"] for probe in table["probes"]}


def test_what_slicer_only_logs_is_a_fault():
    button = qt.QPushButton()
    button.connect("clickd()", print)
    button.connect("clicked()", lambda: 1 / 0)
    button.click()
    slicer.vtkMRMLSegmentationNode().GetBinaryLabelmapInternalRepresentation("no such segment")
    recorded = "\n".join(faults)
    faults.clear()
    assert "clickd()" in recorded
    assert "ZeroDivisionError" in recorded
    assert "vtkMRMLSegmentationNode" in recorded


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("qt.QPushButton().text()", 1),
        ("qt.QPushButton().connect('clickd()', print)", 1),
        ("slicer.util.exit(3)", 3),
    ],
)
def test_the_host_exits_with_the_scripts_outcome(script, status, tmp_path):
    assert user.run_in_host(script, tmp_path).returncode == status
