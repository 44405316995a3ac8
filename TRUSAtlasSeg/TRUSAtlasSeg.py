"""The Slicer module that contours the prostate on 3D transrectal ultrasound."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from slicer.ScriptedLoadableModule import ScriptedLoadableModule

# In a checkout the package is one folder up. In an installed extension it is beside this file.
if (Path(__file__).resolve().parents[1] / "prostateseg" / "scene").is_dir():
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from prostateseg.scene import logic, module, packages
from prostateseg.scene.nodes import dicom_plugin

if TYPE_CHECKING:
    from prostateseg.cohort.settings import TrusSettings


class TRUSAtlasSeg(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        summary = "Contours and measures the prostate on 3D transrectal ultrasound."
        module.describe(self, "trus", "SimulatedProstateUltrasound", summary)
        dicom_plugin.register()


class TRUSAtlasSegLogic(logic.ContourLogic):
    modality = "trus"
    DEFAULTS: ClassVar = {"svm": True, "axes": ""}
    OF_EACH_SCAN = ("axes",)

    def require_packages(self) -> None:
        packages.require(packages.SCIKIT_LEARN, "Contouring ultrasound")

    def engine_settings(self, settings: dict[str, Any]) -> "TrusSettings":
        from prostateseg.cohort.settings import TrusSettings

        return TrusSettings(svm=settings["svm"], axes=settings["axes"].strip().upper() or None)

    def set_spacing(self, volume: Any, spacing_mm: Sequence[float]) -> None:
        """Give the volume its true voxel size, along its i, j and k axes."""
        from prostateseg.scene.nodes import volumes

        volumes.set_spacing(volume, spacing_mm)


class TRUSAtlasSegWidget(module.ContourWidget):
    logic_class = TRUSAtlasSegLogic


class TRUSAtlasSegTest(module.ContourTest):
    """Contours a simulated ultrasound through the panel."""
