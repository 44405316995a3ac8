"""Installing what Slicer does not bundle."""

import importlib
import importlib.metadata
import importlib.util
import subprocess
import tempfile
from pathlib import Path

import slicer

from prostateseg.errors import InputError

SCIKIT_LEARN = ("scikit-learn", "sklearn")  # as pip and as Python name it
MATPLOTLIB = ("matplotlib", "matplotlib")


def require(package: tuple[str, str], purpose: str) -> None:
    """Return once the package is there. It is installed only if the user agrees, and nothing else is changed."""
    name, module = package
    importlib.invalidate_caches()
    if importlib.util.find_spec(module):
        return
    question = (
        f"{purpose} needs the Python package {name}. Download it and install it in Slicer now?\n\n"
        "This is needed only once. Nothing that Slicer already has is changed, and no patient data is sent."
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
