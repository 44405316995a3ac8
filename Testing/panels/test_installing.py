"""The modules load from what CMake installs, and from a copy of the repository anywhere."""

import ast
import shutil
import subprocess
from pathlib import Path

import pytest
from panels import user
from standin.application import MODULE_FOLDERS, REPOSITORY


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(folder) for path in files}


@pytest.fixture
def checkout(tmp_path):
    copy = tmp_path / "prostateseg main é"
    shutil.copytree(REPOSITORY, copy, ignore=shutil.ignore_patterns(".*", "__pycache__", "build", "Testing", "*-demo"))
    return copy


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
def test_both_self_tests_pass_on_what_cmake_installs(checkout, tmp_path):
    build, prefix = tmp_path / "build", tmp_path / "installed"
    macros = REPOSITORY / "Testing" / "standin" / "cmake"
    subprocess.run(["cmake", "-S", checkout, "-B", build, f"-DSlicer_DIR={macros}"], check=True)
    (checkout / "prostateseg" / "ct" / "added_after_configuring.py").touch()
    subprocess.run(["cmake", "--build", build], check=True)
    subprocess.run(["cmake", "--install", build, "--prefix", prefix], check=True)
    (modules,) = prefix.glob("lib/*/qt-scripted-modules")
    assert contents(modules / "prostateseg") == contents(checkout / "prostateseg")
    shutil.rmtree(checkout)

    script = (REPOSITORY / "Testing" / "self_tests.py").read_text() + (
        "for name in slicer.selfTests: slicer.util.selectModule(name)\n"
        "assert not slicer.modules.pelvicseg.icon.pixmap(16).isNull()\n"
        "import prostateseg; print(prostateseg.__file__)\n"
    )
    ran = user.run_in_host(script, tmp_path, "--module-path", modules)
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.splitlines() == ["PelvicSeg passed", "TRUSAtlasSeg passed", f"{modules}/prostateseg/__init__.py"]


@pytest.mark.parametrize("name", ["PelvicSeg", "TRUSAtlasSeg"])
def test_either_module_loads_alone_from_an_unpacked_zip_and_without_the_engine(name, checkout, tmp_path):
    script = (
        "import sys, prostateseg; print(prostateseg.__file__)\n"
        "assert not {'SimpleITK', 'scipy', 'pydicom', 'sklearn'} & sys.modules.keys()\n"
        f"slicer.util.selectModule({name!r})\n"
        "assert 'sklearn' not in sys.modules\n"
    )
    ran = user.run_in_host(script, tmp_path, "--module-path", checkout / name)
    assert ran.returncode == 0, ran.stderr
    assert Path(ran.stdout.strip()).is_relative_to(checkout)


@pytest.mark.parametrize("folder", MODULE_FOLDERS, ids=lambda folder: folder.name)
def test_slicer_knows_the_module_when_its_folder_is_dropped_on_the_window(folder):
    """It parses the file, in the system's encoding, for a class of that name with this direct base."""
    tree = ast.parse((folder / f"{folder.name}.py").read_text(encoding="ascii"))
    (module,) = (node for node in tree.body if isinstance(node, ast.ClassDef) and node.name == folder.name)
    assert [base.id for base in module.bases] == ["ScriptedLoadableModule"]
