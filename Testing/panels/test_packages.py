"""Installing on first need, with real pip, into a folder of the test's own, from wheels that the test makes."""

import importlib.util
import sys
import zipfile

import numpy as np
import pytest
from panels import user
from standin import dialogs

from prostateseg.errors import InputError
from prostateseg.scene import packages

LEARNER = packages.Package("standin-learner", "standin_learner")


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    """The only place where pip may look."""
    site = tmp_path / "prefix" / "lib" / "python{}.{}".format(*sys.version_info) / "site-packages"
    for name, value in {"NO_INDEX": "1", "FIND_LINKS": tmp_path, "PREFIX": tmp_path / "prefix"}.items():
        monkeypatch.setenv(f"PIP_{name}", str(value))
    monkeypatch.syspath_prepend(site)
    return tmp_path


def add_wheel(folder, module, version, needs):
    about = f"{module}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{module}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{module}.py", f"version = '{version}'")
        wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {module}\nVersion: {version}\n{needs}")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{about}/RECORD", "")


def test_declining_installs_nothing_and_starts_nothing(trus_panel, wheels, monkeypatch):
    monkeypatch.setattr(packages, "SCIKIT_LEARN", LEARNER)
    add_wheel(wheels, "standin_learner", "1", "")
    user.load(user.patient("trus")[0])
    dialogs.answers.append(False)
    trus_panel.ui.applyButton.click()
    assert "was not installed" in user.status(trus_panel)
    assert not trus_panel.busy
    assert not (wheels / "prefix").exists()


def test_the_version_installed_is_one_that_suits_what_slicer_has(wheels):
    add_wheel(wheels, "standin_learner", "1", f"Requires-Dist: numpy>={np.__version__}\n")
    add_wheel(wheels, "standin_learner", "2", "Requires-Dist: standin-bundled>=2\n")
    add_wheel(wheels, "standin_bundled", "1", "")
    dialogs.answers += [True, True]
    packages.require(packages.Package("standin-bundled", "standin_bundled"), "Slicer")
    add_wheel(wheels, "standin_bundled", "2", "")
    packages.require(LEARNER, "Learning")
    packages.require(LEARNER, "Learning")  # asks no more
    for module in ("standin_learner", "standin_bundled"):
        assert importlib.util.find_spec(module).loader.get_source(module) == "version = '1'"


def test_with_nowhere_to_download_from_the_message_says_what_to_do(wheels):
    dialogs.answers.append(True)
    with pytest.raises(InputError, match=r"offline.*pip download standin-learner.*--no-index"):
        packages.require(LEARNER, "Learning")
