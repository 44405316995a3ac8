"""The Slicer module that contours a planning CT."""

import sys
from pathlib import Path
from typing import Any, ClassVar

from slicer.ScriptedLoadableModule import ScriptedLoadableModule

# In a checkout the package is one folder up. In an installed extension it is beside this file.
if (Path(__file__).resolve().parents[1] / "prostateseg" / "scene").is_dir():
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from prostateseg.errors import InputError
from prostateseg.scene import logic, module

_ORGANS = ("prostate", "rectum", "bladder", "femurs")


class PelvicSeg(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        module.describe(self, "ct", "Contours the prostate, rectum, bladder and femoral heads on a planning CT.")


class PelvicSegLogic(logic.ContourLogic):
    modality = "ct"
    DEFAULTS: ClassVar = dict.fromkeys(_ORGANS, True) | {"even_if_female": False, "refine": True, "show_bones": False}

    def engine_options(self, settings: dict[str, Any]) -> dict[str, Any]:
        without = [organ for organ in _ORGANS if not settings[organ]]
        if len(without) == len(_ORGANS):
            raise InputError("No structure is ticked. Tick at least one under Advanced.")
        if not settings["refine"]:
            without.append("bladder")  # the shape model has none
        return {"without": without} | {key: settings[key] for key in ("model", "refine", "even_if_female")}


class PelvicSegWidget(module.ContourWidget):
    logic_class = PelvicSegLogic


class PelvicSegTest(module.ContourTest):
    def test_simulated_patient(self) -> None:
        structures = ("Prostate", "Rectum", "Bladder", "Femur_Head_L", "Femur_Head_R")
        self.check_simulated_patient(PelvicSegLogic(), dict.fromkeys(structures, 0.8))
