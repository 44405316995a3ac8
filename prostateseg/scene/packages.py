"""Installing what Slicer does not bundle."""

import importlib
import importlib.metadata
import importlib.util
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import slicer

from prostateseg.errors import InputError


class Package(NamedTuple):
    """A library that is installed when it is first needed."""

    name: str  # as pip names it
    module: str
    size: str = ""  # a sentence, where it is large


SCIKIT_LEARN = Package("scikit-learn", "sklearn")
MATPLOTLIB = Package("matplotlib", "matplotlib")
PYTORCH = Package(
    "torch",
    "torch",
    "It is PyTorch: about 3 GB to download with its GPU libraries, and 5 GB on disk. "
    if sys.platform == "linux"
    else "It is PyTorch: about 130 MB to download, and 600 MB on disk. ",
)


def require(package: Package, purpose: str) -> None:
    """Return once the package is there. It is installed only if the user agrees, and nothing else is changed."""
    name, module, size = package
    importlib.invalidate_caches()
    if importlib.util.find_spec(module):
        return
    question = (
        f"{purpose} needs the Python package {name}. Download it and install it in Slicer now?\n\n"
        f"{size}This is needed only once. Nothing that Slicer already has is changed, and no patient data is sent."
    )
    if not slicer.util.confirmOkCancelDisplay(question):
        raise InputError(f"{purpose} needs the Python package {name}, which was not installed.")
    # With every installed package pinned, pip picks a version that suits them, or fails before it changes anything.
    installed = {found.name: found.version for found in reversed(list(importlib.metadata.distributions()))}
    with tempfile.TemporaryDirectory(dir=slicer.app.temporaryPath) as folder:
        pins = Path(folder, "pins.txt")
        pins.write_text("".join(f"{key}==={version}\n" for key, version in installed.items() if key), encoding="utf-8")
        promptly = ["--retries", "1", "--timeout", "10", "--disable-pip-version-check"]
        try:
            slicer.util.pip_install([name, "--only-binary", ":all:", "--constraint", str(pins), *promptly])
        except subprocess.CalledProcessError as error:
            raise InputError(
                f"{name} could not be installed; the Python console shows why. If this computer is offline, run "
                f"“PythonSlicer -m pip download {name} -d wheels” on one that is online and has the same Slicer, copy "
                f"the folder here, and run “PythonSlicer -m pip install --no-index --find-links wheels {name}”. "
                "PythonSlicer is in Slicer's bin folder."
            ) from error
