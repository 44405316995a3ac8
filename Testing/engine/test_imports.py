"""Imports point one way: from the front ends, through the API, to the engines and the small types."""

import ast
import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "prostateseg"
# A part may import the parts of earlier layers, and none of its own layer or a later one.
LAYERS = [
    "__init__ errors modalities progress structures threads",
    "grid hounsfield model",
    "masks network radii",
    "result",
    "scan metrics",
    "correct ct trus io preview",
    "protocols simulate",
    "train api",
    "cohort",
    "node scene",
    "cli",
    "__main__",
]
LAYER_OF = {part: number for number, layer in enumerate(LAYERS) for part in layer.split()}


def imports():
    """Yield each file of the package with each name that it imports, in a function or not."""
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((path.relative_to(PACKAGE), prefix + alias.name) for alias in node.names)


IMPORTS = list(imports())


def test_no_import_points_upwards_or_sideways():
    wrong = []
    for path, name in IMPORTS:
        package, _, rest = name.replace("__version__", "__init__").partition(".")
        own, other = Path(path.parts[0]).stem, rest.partition(".")[0]
        if package == "prostateseg" and other and other != own and LAYER_OF[other] >= LAYER_OF[own]:
            wrong.append(f"{path} imports {name}")
    assert not wrong


@pytest.mark.parametrize(
    ("library", "folder"), [("slicer", "scene"), ("qt", "scene"), ("torch", "train"), ("pynetdicom", "node")]
)
def test_a_library_that_not_everyone_has_stays_in_its_folder(library, folder):
    users = {path for path, name in IMPORTS if name.partition(".")[0] == library}
    assert users and all(path.parts[0] == folder and path.parent.name != "worker" for path in users)


def test_only_the_command_line_names_an_option():
    # Beside the command line: the command that rebuilds the models, pip's options, and a migration of 0.1.0's words.
    with_options = ("cli/", "train/", "scene/packages.py", "scene/nodes/results.py")
    for path in PACKAGE.rglob("*.py"):
        texts = [node.value for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Constant)]
        named = re.findall(r"(?<![\w-])--[a-z]+", " ".join(map(str, texts)))
        assert not named or path.relative_to(PACKAGE).as_posix().startswith(with_options), path
