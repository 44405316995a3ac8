"""The section of both panels in which contours are reviewed and corrected."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import slicer

from prostateseg.correct.history import Step
from prostateseg.errors import InputError
from prostateseg.io.models import load_model
from prostateseg.modalities import MODALITIES
from prostateseg.model import Model
from prostateseg.scene.nodes import places, segments, views, volumes
from prostateseg.scene.nodes.corrections import Corrections, corrections_of
from prostateseg.scene.panel.axes import with_axes_asked
from prostateseg.scene.panel.brush import Brush
from prostateseg.scene.panel.context import Context, single_shot_timer
from prostateseg.scene.panel.points import Points
from prostateseg.scene.panel.summary import SummarySection
from prostateseg.scene.resources import load_ui

_REST_MS = 1000  # without an edit, before a large 3D surface is made again
_BORDER, _CENTRE, _PAINT, _ERASE = "border", "centre", "Paint", "Erase"  # the tools; the last two as Slicer names them
_HINTS = {
    _BORDER: "Click where the border should be. Right-click or Esc stops.",
    _CENTRE: "Click in the middle of the prostate. Right-click or Esc stops.",
    _PAINT: "Drag in a slice view to paint. Esc stops.",
    _ERASE: "Drag in a slice view to erase. Esc stops.",
}


class ReviewSection:
    """Every tool works on the structure that is chosen in the table. `contour_from` takes a point in RAS."""

    def __init__(self, context: Context, centre_button: Any, contour_from: Callable[[Sequence[float]], None]) -> None:
        self._context, self._activity, self._contour_from = context, context.activity, contour_from
        self.widget, self.ui = load_ui("Review.ui")
        self.summary = SummarySection(context, partial(self._act, self._show_structure))
        self.points = Points(self._on_points_changed, self._show_tool)
        self.brush = Brush(self._on_editor_changed)
        self._volume: Any = None
        self._segmentation: Any = None
        self._corrections: Corrections | None = None
        self._doubts: places.DoubtfulPlaces | None = None
        self._model: Model | None = None
        self._picking_centre = False
        self._rested = single_shot_timer(self.widget, self._restore_surface)

        ui = self.ui
        self._tools = {_BORDER: ui.borderButton, _CENTRE: centre_button, _PAINT: ui.paintButton, _ERASE: ui.eraseButton}
        for tool, button in self._tools.items():
            button.connect("clicked(bool)", partial(self._on_tool_clicked, tool))
        ui.doubtButton.visible = MODALITIES[context.logic.modality].shows_least_certain
        ui.brushSize.connect("valueChanged(int)", self.brush.set_diameter)
        self.brush.ui.editorSection.connect("contentsCollapsed(bool)", lambda _: context.changed())
        for button, action in (
            (ui.doubtButton, self._show_doubtful_place),
            (ui.topButton, partial(self._set_end, "top")),
            (ui.bottomButton, partial(self._set_end, "bottom")),
            (ui.undoButton, lambda: self._edits().undo()),
            (ui.redoButton, lambda: self._edits().redo()),
        ):
            button.connect("clicked()", partial(self._act, action))

    def key_actions(self) -> dict[str, Callable[[], None]]:
        """Return what each key does. The tooltips name them, and none is one that Slicer's views use."""
        ui = self.ui
        buttons = {"Ctrl+Z": ui.undoButton, "Ctrl+Y": ui.redoButton, "Ctrl+Shift+Z": ui.redoButton}
        buttons |= {"C": ui.borderButton, "A": ui.paintButton, "E": ui.eraseButton}
        return {key: partial(button.click) for key, button in buttons.items()} | {
            "W": partial(self.summary.step, 1),
            "Q": partial(self.summary.step, -1),
            "D": self.summary.toggle_reviewed,
            "Esc": self.put_tools_down,
            "Del": self.points.remove_at_pointer,
        }

    def set_nodes(self, volume: Any, segmentation: Any) -> None:
        """Review these contours, with no tool in hand."""
        self.let_go()
        self._volume, self._segmentation, self._corrections = volume, segmentation, None
        self._doubts = places.DoubtfulPlaces(segmentation) if segmentation else None
        self.summary.set_nodes(volume, segmentation)

    def put_tools_down(self) -> None:
        """Make the mouse harmless again."""
        self.points.stop_placing()
        self.brush.put_down()
        self._show_tool()

    def let_go(self) -> None:
        """Put the tools down, and take the points and the editor out of the scene."""
        self.put_tools_down()
        self.points.clear()
        self.brush.close()
        self._restore_surface()
        if self._doubts is not None:
            self._doubts.unmark()

    def cleanup(self) -> None:
        """Stop watching the scene."""
        self.points.cleanup()

    def refresh(self) -> None:
        """Show the contours as they now are."""
        ui, clicks = self.ui, {}
        ui.undoButton.enabled = ui.redoButton.enabled = False
        if self._segmentation is not None:
            with self._activity.reporting():
                self._edits().catch_up()
        self.summary.refresh()
        chosen = self.summary.segment_id
        self.widget.enabled = self.brush.widget.visible = bool(chosen)
        if chosen and (edits := self._corrections):
            ui.undoButton.enabled, ui.redoButton.enabled = edits.history.can_undo, edits.history.can_redo
            clicks = {step: volumes.voxels_to_world_ras(self._volume, step.index_zyx) for step in edits.clicks(chosen)}
        self.points.show(clicks, self._segmentation)
        if chosen and (self.brush.segment_id or not self.brush.ui.editorSection.collapsed):
            self.brush.open(self._segmentation, self._volume, chosen)
        else:
            self.brush.close()
        self._show_tool()

    def _edits(self) -> Corrections:
        if self._segmentation is None:
            raise InputError("There are no contours to correct. Press Apply first.")
        self._corrections = corrections_of(self._segmentation)
        return self._corrections

    def _act(self, action: Callable[[], None]) -> None:
        """Do something to the contours, and show its outcome or why it was refused."""
        self._say(_HINTS.get(self._tool(), ""))
        if self._doubts is not None:
            self._doubts.unmark()
        with self._activity.reporting(at_pointer=True), slicer.util.RenderBlocker():
            action()
        self._rested.start(_REST_MS)
        self._context.changed()

    def _say(self, text: str) -> None:
        if self._activity.job is None:  # otherwise the line tells of the contouring
            self._activity.say(text)

    def _restore_surface(self) -> None:
        self._rested.stop()
        if self.points.placing or self.points.dragging:
            self._rested.start(_REST_MS)
        elif self._corrections is not None and not slicer.mrmlScene.IsClosing():
            self._corrections.restore_surface()

    def _tool(self) -> str:
        """Return the tool that is in hand, by Slicer's own state, since the user can also put it down there."""
        if self.points.placing:
            return _CENTRE if self._picking_centre else _BORDER
        return self.brush.effect

    def _on_tool_clicked(self, tool: str, wanted: bool) -> None:
        self.put_tools_down()
        if wanted:
            with self._activity.reporting():
                self._pick_up(tool)
                self._say(_HINTS[tool])
        self._show_tool()

    def _pick_up(self, tool: str) -> None:
        views.show_volume(self._volume)
        if tool in (_PAINT, _ERASE):
            self.brush.open(self._segmentation, self._volume, self.summary.segment_id)
            self.brush.set_diameter(self.ui.brushSize.value)
            self.brush.pick_up(tool)
            return
        self._picking_centre = tool == _CENTRE
        if tool == _BORDER:
            self._load_model()  # now, so that the first click does not wait for it
        self.points.start_placing(self._segmentation, repeatedly=tool == _BORDER)

    def _show_tool(self) -> None:
        in_hand = self._tool()
        for tool, button in self._tools.items():
            button.checked = tool == in_hand
        if not in_hand and self._activity.text in _HINTS.values():
            self._say("")

    def _on_editor_changed(self) -> None:
        if self.brush.effect:
            self.points.stop_placing()
        if self.brush.segment_id:
            self.summary.select(self.brush.segment_id)
        self._show_tool()

    def _on_points_changed(self, gone: list[Step], new_ras: list[np.ndarray], same_drag: bool) -> None:
        if self._picking_centre and new_ras and not gone:
            self._picking_centre = False
            self.points.stop_placing()
            self._act(lambda: self._contour_from(new_ras[-1].tolist()))
        else:
            self._act(partial(self._move_border, gone, new_ras, same_drag))

    def _move_border(self, gone: list[Step], new_ras: list[np.ndarray], same_drag: bool) -> None:
        edits = self._edits()
        clicks = [edits.click_at(self.summary.segment_id, point_ras) for point_ras in new_ras]
        if not clicks and any(map(edits.history.only_holds, gone)):
            self._say("The point is removed. The border stays, because it was edited by hand after that click.")
        edits.change(clicks, gone, self._model or self._load_model(), merge=same_drag)

    def _load_model(self) -> Model:
        self._model = None  # should it fail, clicks must not go on with the one before
        self._model = load_model(self._context.logic.model_path(), self._context.logic.modality)
        return self._model

    def _name(self) -> str:
        return segments.all_segments(self._segmentation)[self.summary.segment_id].GetName()

    def _show_structure(self) -> None:
        views.show_structure(self._segmentation, self.summary.segment_id)

    def _set_end(self, end: str) -> None:
        edits, find_end = self._edits(), partial(places.end_in_view, self._segmentation, self.summary.segment_id, end)
        index_zyx, direction = with_axes_asked(self._segmentation, find_end)
        edits.change([edits.end_at(self.summary.segment_id, index_zyx, direction)])
        self._say(f"The {end} slice of {self._name()} is set.")

    def _show_doubtful_place(self) -> None:
        assert self._doubts is not None
        clicked = [step.index_zyx for step in self._edits().clicks(self.summary.segment_id)]
        self._say(self._doubts.show_next(self.summary.segment_id, clicked))
