"""Icons and .ui files."""

from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import slicer

# Beside the package, both in a checkout and in an installed extension.
RESOURCES = Path(__file__).parents[2] / "Resources"


def load_ui(name: str) -> tuple[Any, Any]:
    """Return the widget of a .ui file, and an object that has each of its children as an attribute."""
    widget = slicer.util.loadUI(str(RESOURCES / "UI" / name))
    # Slicer's childWidgetVariables would leave out the empty layouts, because they are false in PythonQt.
    ui = SimpleNamespace(**{child.objectName: child for child in _descendants(widget) if child.objectName})
    for child in vars(ui).values():
        if hasattr(child, "setMRMLScene"):
            child.setMRMLScene(slicer.mrmlScene)
    return widget, ui


def _descendants(parent: Any) -> Iterator[Any]:
    for child in parent.children():
        yield child
        yield from _descendants(child)
