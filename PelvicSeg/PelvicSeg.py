"""The Slicer module that contours a planning CT."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from slicer.ScriptedLoadableModule import ScriptedLoadableModule

# In a checkout the package is one folder up. In an installed extension it is beside this file.
if (Path(__file__).resolve().parents[1] / "prostateseg" / "scene").is_dir():
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from prostateseg.errors import InputError
from prostateseg.scene import logic, module

if TYPE_CHECKING:
    from prostateseg.cohort.settings import CtSettings


class PelvicSeg(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        module.describe(self, "ct", "SimulatedPelvicCT", "Contours the organs of a prostate plan on a planning CT.")


class PelvicSegLogic(logic.ContourLogic):
    modality = "ct"
    DEFAULTS: ClassVar = {
        **dict.fromkeys(logic.STRUCTURE_SETTINGS, True),
        "even_if_female": False,
        "refine": True,
        "show_bones": False,
    }

    def engine_settings(self, settings: dict[str, Any]) -> "CtSettings":
        from prostateseg.cohort.settings import CtSettings
        from prostateseg.io.model_description import structures_of

        unticked = [structures for key, structures in logic.STRUCTURE_SETTINGS.items() if not settings[key]]
        without = tuple(structure.name for structures in unticked for structure in structures)
        offered = structures_of(self.modality, settings["model"])
        if set(offered) <= set(without):
            raise InputError("No structure is ticked. Tick at least one under Advanced.")
        # A structure that is asked for by name is contoured whatever sex the files record.
        asked = offered if settings["even_if_female"] else None
        if asked and not settings["refine"]:
            from prostateseg.ct.shape_model import ORGANS

            asked = tuple(structure.name for structure in (*ORGANS, *logic.STRUCTURE_SETTINGS["femurs"]))
        return CtSettings(structures=asked, without=without, refine=settings["refine"])


class PelvicSegWidget(module.ContourWidget):
    logic_class = PelvicSegLogic


class PelvicSegTest(module.ContourTest):
    """Contours a simulated CT through the panel."""
