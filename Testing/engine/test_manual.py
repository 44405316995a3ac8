"""The manual's links lead somewhere, and its table of flags is the code's."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").glob("*.md")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / name if name else page
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {name}#{anchor}"


def codes_raised():
    """The first argument of every call that makes a flag, where that is a text or a constant's name."""
    nodes = [node for path in (ROOT / "prostateseg").rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))]
    texts = {}
    for assignment in (node for node in nodes if isinstance(node, ast.Assign)):
        names, values = (getattr(side, "elts", [side]) for side in (assignment.targets[0], assignment.value))
        texts |= {n.id: v.value for n, v in zip(names, values, strict=False) if isinstance(n, ast.Name) and is_text(v)}
    calls = (node for node in nodes if isinstance(node, ast.Call) and node.args)
    firsts = [call.args[0] for call in calls if ast.unparse(call.func) in ("Flag", "Loss", "self._flag")]
    constants = [first.id for first in firsts if isinstance(first, ast.Name) and first.id.isupper()]
    return {first.value for first in firsts if is_text(first)} | {texts[name] for name in constants}


def is_text(node):
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def test_the_table_of_flags_has_every_code_and_no_other():
    listed = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs" / "flags.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert set(listed) == codes_raised() | {"others"}  # which stands for those that a NIfTI file has no room for
