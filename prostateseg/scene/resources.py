"""Icons and .ui files."""

from pathlib import Path
from typing import Any

import slicer

# Beside the package, both in a checkout and in an installed extension.
RESOURCES = Path(__file__).parents[2] / "Resources"


def load_ui(name: str) -> tuple[Any, Any]:
    """The widget of a .ui file, and an object that has each of its children as an attribute."""
    widget = slicer.util.loadUI(str(RESOURCES / "UI" / name))
    ui = slicer.util.childWidgetVariables(widget)
    for child in vars(ui).values():
        if hasattr(child, "setMRMLScene"):
            child.setMRMLScene(slicer.mrmlScene)
    return widget, ui
