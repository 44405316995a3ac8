"""The section of the panel for a clinic's own model."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import ctk
import qt
import slicer

from prostateseg.errors import InputError
from prostateseg.scene.panel.activity import Activity
from prostateseg.scene.panel.context import Context
from prostateseg.scene.panel.dialogs import ask_where_to_save
from prostateseg.scene.resources import load_ui


class ClinicSection:
    """Its jobs run beside the panel's own, so that patients can be contoured while a model trains."""

    def __init__(self, context: Context, model_changed: Callable[[], None]) -> None:
        self._context, self._logic, self._model_changed = context, context.logic, model_changed
        self._segmentation: Any = None
        self.widget, self.ui = load_ui("Clinic.ui")
        self.activity = Activity(self.ui.activityLayout, self._enable)
        self.ui.library.filters = ctk.ctkPathLineEdit.Dirs
        self.ui.model.filters = self.ui.names.filters = self.ui.limits.filters = ctk.ctkPathLineEdit.Files
        for key in ("model", "library", "names", "limits"):
            getattr(self.ui, key).currentPath = self._logic.remembered(key) or ""
            for signal in ("currentPathChanged(QString)", "validInputChanged(bool)"):  # emptying sends only the second
                getattr(self.ui, key).connect(signal, partial(self._on_path_changed, key))
        self.ui.addButton.connect("clicked()", self._add_case)
        self.ui.trainButton.connect("clicked()", self._train)
        self.ui.validateButton.connect("clicked()", self._validate)
        self.ui.reportButton.connect("clicked()", self._open_report)
        self.ui.detailsText.setFont(qt.QFontDatabase.systemFont(qt.QFontDatabase.FixedFont))
        self.ui.detailsText.hide()
        model_changed()

    def set_nodes(self, volume: Any, segmentation: Any) -> None:
        """Offer these contours to the library."""
        self._segmentation = segmentation
        self._enable()

    def _on_path_changed(self, key: str, *_: Any) -> None:
        self._remember(key, getattr(self.ui, key).currentPath)

    def _remember(self, key: str, path: str | Path) -> None:
        self._logic.remember(key, path)
        self._enable()
        self._model_changed()
        self._context.changed()

    def _enable(self) -> None:
        ready = self.activity.job is None and self._logic.remembered("library") is not None
        self.ui.addButton.enabled = ready and self._segmentation is not None
        self.ui.trainButton.enabled = self.ui.validateButton.enabled = ready
        self.ui.reportButton.enabled = self._logic.remembered("report") is not None

    def _add_case(self) -> None:
        def added(case: tuple[Path, list[str]]) -> None:
            self.activity.say(f"Added to the library as {case[0].name}, with {', '.join(case[1])}.")

        self.activity.run(partial(self._logic.add_case, self._segmentation, self.ui.library.currentPath), added)

    def _train(self) -> None:
        library = Path(self.ui.library.currentPath)
        suggestion = library.parent / f"{self._logic.modality}-model.npz"
        if not (target := ask_where_to_save("Save the model", suggestion, "Models (*.npz)")):
            return
        output, force = target

        def trained(account: str) -> None:
            self.ui.model.currentPath = str(output)
            self._tell(f"Saved as {output.name}, which Apply now uses. Check below what it learned and found.", account)

        self.activity.run(partial(self._logic.train, library, output, force, self.ui.fineTune.checked), trained)

    def _validate(self) -> None:
        library = Path(self.ui.library.currentPath)
        title = "Choose a folder for the report"
        if not (output := qt.QFileDialog.getExistingDirectory(slicer.util.mainWindow(), title, str(library.parent))):
            return

        def validated(outcome: tuple[Path, str]) -> None:
            self._remember("report", outcome[0])
            self._tell(f"The report is in {outcome[0].parent}.", outcome[1])
            self._open_report()

        self.activity.run(partial(self._logic.validate, library, output, self.ui.fineTune.checked), validated)

    def _tell(self, outcome: str, details: str) -> None:
        self.activity.say(outcome)
        self.ui.detailsText.plainText = details
        self.ui.detailsText.show()

    def _open_report(self) -> None:
        report = self._logic.remembered("report") or ""
        with self.activity.reporting():
            if not (Path(report).is_file() and qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(report))):
                raise InputError(f"{report} could not be opened. It may have been moved or deleted.")
