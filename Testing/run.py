"""Set up virtual environments in the checkout, then run the demo or every check.

python3 Testing/run.py demo
python3 Testing/run.py test
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SLICER_PYTHON = "3.12"
SLICER_5_10 = ["numpy==2.0.2", "scipy==1.13.1", "SimpleITK==2.5.2", "pydicom==2.4.4", "vtk==9.5.2"]
SLICER_5_12 = ["numpy==2.4.6", "scipy==1.17.1", "SimpleITK==2.5.5", "pydicom==3.0.2"]  # slicer-core brings its vtk
TORCH = "torch==2.16.0"  # the release that the tests of training are run on
# Two RTSTRUCT readers, a DICOM sender and receiver, CMake, and what Qt and VTK need to draw without a screen.
DEBIAN_PACKAGES = [
    "plastimatch", "dicom3tools", "dcmtk", "openssl", "cmake", "make", "libegl1", "libegl-mesa0",
    "libgl1", "libgl1-mesa-dri", "libglib2.0-0", "libxkbcommon0", "libdbus-1-3", "fontconfig", "fonts-dejavu-core",
]  # fmt: skip


def run(*command, **environment):
    print("+", *command, flush=True)
    if status := subprocess.run(command, cwd=ROOT, env=os.environ | environment, check=False).returncode:
        sys.exit(status)


def succeeds(*command):
    return shutil.which(command[0]) and subprocess.run(command, capture_output=True, check=False).returncode == 0


def python_in(name):
    return ROOT / name / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def python_with(name, *requirements):
    python = python_in(name)
    # The folder proves nothing: Debian without python3-venv leaves one with no pip, and a Python upgrade breaks one.
    if not succeeds(str(python), "-m", "pip", "--version"):
        run(sys.executable, "-m", "venv", "--clear", ROOT / name)
    run(python, "-m", "pip", "install", "--quiet", "--no-compile", *requirements)
    return python


def slicer_python_with(tools, name, *requirements):
    """Return an environment of Slicer's own Python, which uv finds or else downloads. `tools` is a Python with uv."""
    python = python_in(name)
    if not succeeds(str(python), "--version"):
        uv = [tools, "-m", "uv", "venv", "--quiet", "--clear", "--no-project", "--python", SLICER_PYTHON]
        run(*uv, ROOT / name, PYENV_VERSION=SLICER_PYTHON)  # pyenv hides the versions that are not chosen
    run(tools, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile", *requirements)
    return python


def install_debian_packages():
    if not shutil.which("apt-get"):
        print("Tests that need these programs may skip or fail:", *DEBIAN_PACKAGES)
    elif not succeeds("dpkg", "--status", *DEBIAN_PACKAGES):
        apt = ["apt-get", "-qq"] if os.geteuid() == 0 else ["sudo", "apt-get", "-qq"]
        run(*apt, "update")
        run(*apt, "install", "--no-install-recommends", *DEBIAN_PACKAGES, DEBIAN_FRONTEND="noninteractive")


def pytest(python, *arguments):
    # The two workers already fill an ordinary PC. Tests start many processes, and only the first should compile.
    environment = {"OPENBLAS_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": ""}
    run(python, "-m", "pytest", "--quiet", "--numprocesses=2", "--dist=loadfile", *arguments, **environment)


def demo(arguments):
    run(python_with(".venv", "--editable", "."), "-m", "prostateseg", "demo", *arguments)


def test(arguments):
    install_debian_packages()
    python = python_with(".venv", "--editable", ".[test]", TORCH)
    run(python, "-m", "ruff", "check")
    run(python, "-m", "ruff", "format", "--check")
    # The types are those of the libraries in Slicer. With numpy 2.6's, mypy takes several times as long.
    panels = slicer_python_with(python, ".venv-panels", "--editable", ".[panels,cluster,node]", *SLICER_5_12)
    run(python, "-m", "mypy", "--python-executable", panels, "--python-version", SLICER_PYTHON)
    pytest(python, "Testing", "--ignore=Testing/panels", *arguments)
    if os.name == "posix":
        pytest(panels, "Testing/panels", *arguments)
    oldest = slicer_python_with(python, ".venv-slicer-5.10", "--editable", ".", "pytest", "pytest-xdist", *SLICER_5_10)
    pytest(oldest, "Testing/engine", "--ignore-glob=*batch.py", *arguments)  # Slicer runs no batch


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["demo", "test"])
    options, rest = parser.parse_known_args()
    if sys.version_info < (3, 12):  # noqa: UP036  # an environment made now would outlast the remedy
        sys.exit(f"prostateseg needs Python 3.12 or later, and {sys.executable} is {sys.version.split()[0]}.")
    {"demo": demo, "test": test}[options.job](rest)
