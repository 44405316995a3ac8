"""The list from which a protocol is chosen."""

from functools import partial
from pathlib import Path
from typing import Any

from prostateseg.protocols import shipped
from prostateseg.protocols.files import read_protocol
from prostateseg.scene.nodes import derived, results
from prostateseg.scene.panel.axes import with_axes_asked
from prostateseg.scene.panel.context import Context
from prostateseg.scene.panel.dialogs import ask_for_file

_BROWSE = "*"  # no protocol has this name


class ProtocolChooser:
    """Shows the protocol of the contours in view, or else the remembered one. Apply uses whichever it shows."""

    def __init__(self, context: Context, box: Any) -> None:
        self._context, self._logic, self.widget = context, context.logic, box
        self._segmentation: Any = None
        self.chosen: str | None = None
        box.connect("activated(int)", self._on_activated)

    def set_nodes(self, volume: Any, segmentation: Any) -> None:
        """Show the protocol that these contours follow."""
        self._segmentation = segmentation
        self._show(results.note(segmentation, "protocol") if segmentation else self._logic.remembered("protocol"))

    def _show(self, chosen: str | None) -> None:
        self.chosen, box = chosen or None, self.widget
        box.clear()
        box.addItem("No protocol", "")
        for protocol in dict.fromkeys(filter(None, [*shipped(), self._logic.remembered("protocol_file"), chosen])):
            box.addItem(f"Protocol: {Path(protocol).stem}", protocol)
        box.addItem("Protocol file…", _BROWSE)
        box.currentIndex = box.findData(chosen or "")

    def _on_activated(self, index: int) -> None:
        wanted, before = self.widget.itemData(index), self.chosen
        self._show(before)  # until the new one has been read and applied
        if wanted == _BROWSE:
            last_file = self._logic.remembered("protocol_file")
            folder = Path(last_file).parent if last_file else Path.home()
            if not (wanted := ask_for_file("Choose a protocol", folder, "Protocols (*.toml)")):
                return
        self._context.activity.say("")
        self.use(str(wanted))

    def use(self, wanted: str) -> None:
        """Apply a protocol, by its name or file, to the contours in view, and remember it. An empty name is none."""
        with self._context.activity.reporting():
            protocol = read_protocol(wanted) if wanted else None
            if self._segmentation is not None:
                use = partial(derived.use_protocol, self._segmentation, protocol, wanted)
                with_axes_asked(self._segmentation, use)
            self._logic.remember("protocol", wanted)
            if wanted and wanted not in shipped():
                self._logic.remember("protocol_file", wanted)
            self._show(wanted)
        self._context.changed()
