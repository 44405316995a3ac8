"""What a script can ask of either module, with no panel. docs/slicer.md has examples."""

import json
import pickle
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import qt
import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

from prostateseg.errors import InputError
from prostateseg.progress import Progress, silent
from prostateseg.protocols.files import read_protocol
from prostateseg.scene import packages
from prostateseg.scene.job import Job
from prostateseg.structures import FEMUR_LEFT, FEMUR_RIGHT, STRUCTURES, Structure

if TYPE_CHECKING:
    from prostateseg.cohort.settings import Settings

# The setting that switches each structure on. The femurs share one.
STRUCTURE_SETTINGS: dict[str, tuple[Structure, ...]] = {
    structure.name.lower(): (structure,) for structure in STRUCTURES if structure not in (FEMUR_LEFT, FEMUR_RIGHT)
} | {"femurs": (FEMUR_LEFT, FEMUR_RIGHT)}


class ContourLogic(ScriptedLoadableModuleLogic):
    """Settings are kept in the parameter node, and so in the scene. Paths are kept in Slicer's own settings."""

    modality: ClassVar[str]
    DEFAULTS: ClassVar[dict[str, Any]]
    OF_EACH_SCAN: ClassVar[tuple[str, ...]] = ()  # the settings that must never pass to another patient

    def engine_settings(self, settings: dict[str, Any]) -> "Settings":
        """Return what the panel's settings mean for the engine."""
        raise NotImplementedError

    def require_packages(self) -> None:
        """Install, with the user's consent, what the engine needs."""

    def settings(self, volume: Any = None) -> dict[str, Any]:
        """Return the settings that the scene holds, with those of one scan."""
        self._move_settings_to_their_scan()
        saved = {key: self.getParameterNode().GetParameter(key) for key in self.DEFAULTS}
        saved |= {key: volume.GetAttribute(f"prostateseg.{key}") for key in self.OF_EACH_SCAN if volume is not None}
        return self.DEFAULTS | {key: json.loads(text) for key, text in saved.items() if text}

    def set_setting(self, key: str, value: Any, volume: Any = None) -> None:
        """Change a setting, in the scene or for one scan."""
        if key not in self.OF_EACH_SCAN:
            self.getParameterNode().SetParameter(key, json.dumps(value))
        elif volume is not None:
            volume.SetAttribute(f"prostateseg.{key}", json.dumps(value))

    def _move_settings_to_their_scan(self) -> None:
        """Give the chosen scan the settings that a scene of format 1 holds for all, since they were meant for it."""
        parameters = self.getParameterNode()
        for key in filter(parameters.GetParameter, self.OF_EACH_SCAN):
            self.set_setting(key, json.loads(parameters.GetParameter(key)), parameters.GetNodeReference("volume"))
            parameters.UnsetParameter(key)

    def remembered(self, key: str) -> str | None:
        """Return a path that outlasts Slicer: model, protocol, library, names, limits, report or exports."""
        return qt.QSettings().value(f"{self.moduleName}/{key}") or None

    def remember(self, key: str, path: str | Path | None) -> None:
        """Keep a choice in Slicer's own settings."""
        qt.QSettings().setValue(f"{self.moduleName}/{key}", str(path or ""))

    def model_path(self) -> str | None:
        """Return the model that Apply uses. None stands for the built-in one."""
        return self.remembered("model")

    def process(self, volume: Any, **arguments: Any) -> Any:
        """Contour a volume node, and return a new segmentation node. Takes what `start` takes, and blocks."""
        return self.start(volume, **arguments).wait()

    def start(
        self,
        volume: Any,
        *,
        centre_ras: Sequence[float] | None = None,
        progress: Progress = silent,
        finished: Callable[[Job], None] | None = None,
        **settings: Any,
    ) -> Job:
        """Start contouring, and return. `model`, `protocol` and DEFAULTS' keys override the saved settings."""
        from prostateseg.scene.nodes import bones, derived, results, views, volumes
        from prostateseg.scene.worker import delivery

        if unknown := settings.keys() - {*self.DEFAULTS, "model", "protocol"}:
            known = ", ".join(["model", "protocol", *self.DEFAULTS])
            raise TypeError(f"There is no setting {min(unknown)!r}. There are: {known}.")
        settings = (
            self.settings(volume) | {"model": self.model_path(), "protocol": self.remembered("protocol")} | settings
        )
        voxels = volumes.voxels_of(volume)  # refuses what is not a scan, before anything is installed for it
        protocol = read_protocol(settings["protocol"]) if settings["protocol"] else None
        self.require_packages()
        engine_settings = self.engine_settings(settings)
        if centre_ras is not None:
            engine_settings = replace(engine_settings, centre_mm=(volumes.FLIP * centre_ras).tolist())
        source, image_data = volumes.source_of(volume), volume.GetImageData()
        modified = image_data.GetMTime()

        def collect(folder: Path, returned: None) -> Any:
            same_voxels = volume.GetImageData() is image_data and image_data.GetMTime() == modified
            if not same_voxels or not volumes.stack_of(volume).lies_at(source.stack, 1e-3):
                raise InputError(f"“{volume.GetName()}” was changed or moved while it was contoured. Apply again.")
            with slicer.util.RenderBlocker():
                segmentation = results.add_result(pickle.loads((folder / delivery.FILE_NAME).read_bytes()), volume)
                results.show_only(segmentation)
                views.set_window(volume, self.modality)
                views.frame_result(segmentation, segmentation.GetSegmentation().GetNthSegmentID(0))
                bones.show_bones(segmentation, settings.get("show_bones", False))
                self.select(volume, segmentation)
                try:
                    if protocol is not None:
                        derived.use_protocol(segmentation, protocol, str(settings["protocol"]))
                except InputError as error:  # the organs are sound, and are kept
                    derived.flag_refusal(segmentation, error)
            return segmentation

        model_name = Path(settings["model"]).name if settings["model"] else results.BUILT_IN
        arguments = {
            "source": source,
            "model": settings["model"],
            "model_name": model_name,
            "settings": engine_settings,
        }
        return Job("contour", arguments, collect, voxels=voxels, volume=volume, progress=progress, finished=finished)

    def export_rtstruct(self, segmentation: Any, path: str | Path, force: bool = False) -> None:
        """Write the contours as they now stand, and ask no question."""
        from prostateseg.scene.nodes.export import Export

        Export(segmentation, self.remembered("names")).write(path, force)

    def add_case(self, segmentation: Any, folder: str | Path, **callbacks: Any) -> Job:
        """Start copying the scan and its reviewed organs into a library. `callbacks` are those of `start`."""
        from prostateseg.scene import library

        return library.add_case(segmentation, self.modality, folder, **callbacks)

    def train(
        self, folder: str | Path, output: str | Path, force: bool = False, fine_tune: bool = False, **callbacks: Any
    ) -> Job:
        """Start training a model on a folder of cases. With `fine_tune` its network learns too."""
        from prostateseg.scene import library

        return library.train(self._cohort(folder, fine_tune) | {"model": self.model_path()}, output, force, **callbacks)

    def validate(self, folder: str | Path, output: str | Path, fine_tune: bool = False, **callbacks: Any) -> Job:
        """Start validating that training on a folder of cases, patient by patient."""
        from prostateseg.scene import library

        packages.require(packages.MATPLOTLIB, "The validation report")
        return library.validate(
            self._cohort(folder, fine_tune) | {"limits": self.remembered("limits")}, output, **callbacks
        )

    def _cohort(self, folder: str | Path, fine_tune: bool) -> dict[str, Any]:
        self.require_packages()
        if fine_tune:
            packages.require(packages.PYTORCH, "“Fine-tune the network”")
        names = self.remembered("names")
        return {"modality": self.modality, "library": folder, "names": names, "fine_tune": fine_tune}

    def select(self, volume: Any, segmentation: Any) -> None:
        """Choose what the panel shows."""
        self._move_settings_to_their_scan()
        with slicer.util.NodeModify(self.getParameterNode()) as parameters:
            for role, node in (("volume", volume), ("segmentation", segmentation)):
                parameters.SetNodeReferenceID(role, node.GetID() if node else None)
