"""Reading protocols, and the line of text that a derived structure carries."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from io_phantoms import refusal

from prostateseg.protocols import shipped
from prostateseg.protocols.files import parse_protocol, read_protocol
from prostateseg.protocols.recipe import Recipe, Stamp

TEXT = """# Für die Klinik
[External]

[CTV]
from = "prostata"

["PTV_36.25"]
from = ["ctv"]
margin_mm = 5
posterior_mm = 0
colour = "#10A0ff"

[Rectum_Wall]
type = "avoidance"
from = ["Rectum"]
within_mm = { "PTV_36.25" = 12.5 }
wall_mm = 3
minus = ["PTV_36.25", "Bladder"]
"""
PTV = '[PTV]\nfrom = ["Prostate"]\n'


def test_a_protocol_is_read_as_written():
    body, ctv, ptv, wall = parse_protocol(TEXT.replace(" = 5", "\xa0= 5"), "ours").recipes.values()
    assert (body.kind, ctv.kind, ctv.parts) == ("EXTERNAL", "CTV", ("Prostate",))
    assert ptv == Recipe("PTV", (16, 160, 255), ("CTV",), margin_mm=(5, 5, 5, 0, 5, 5))
    assert ptv.in_words() == "CTV, plus 5 mm (posterior 0 mm)"
    assert wall.kind == "AVOIDANCE"
    assert wall.in_words() == "Rectum, within 12.5 mm of PTV_36.25, outer 3 mm, minus PTV_36.25 and Bladder"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    path = tmp_path / "Klinik.toml.txt"
    path.write_bytes(TEXT.strip().replace("\n", newline).encode(encoding))
    protocol = read_protocol(path)
    assert protocol.recipes == parse_protocol(TEXT, "").recipes == parse_protocol(protocol.text, "").recipes


def test_a_file_in_a_code_page_is_refused(tmp_path):
    (tmp_path / "p.toml").write_bytes(TEXT.encode("cp1252"))
    assert "Save As with the encoding UTF-8" in refusal(read_protocol, tmp_path / "p.toml")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (PTV + "margin = 5", "[PTV] margin: this is not a protocol's key. Did you mean margin_mm?"),
        (PTV + 'margin_mm = "5 mm"', "[PTV] margin_mm: '5 mm' is not a number"),
        *[(PTV + f"left_mm = {value}", "[PTV] left_mm:") for value in ("-1", "51", "nan", "true", "[5]")],
        (PTV + "margin_mm = 5,5", "After [PTV], the line 'margin_mm = 5,5' is not TOML"),
        (PTV + "wall_mm = 0", "[PTV] wall_mm:"),
        (PTV + "within_mm = 10", "[PTV] within_mm:"),
        (PTV + "within_mm = { Liver = 10 }", "[PTV] within_mm: 'Liver' is neither"),
        (PTV + 'minus = ["Rectun"]', "[PTV] minus: 'Rectun' is neither an organ nor an earlier table. Did you mean Re"),
        (PTV + 'minus = ["PTV"]', "[PTV] minus:"),
        (PTV + "minus = 3", "[PTV] minus:"),
        (PTV + 'type = "target"', "[PTV] type:"),
        (PTV + 'colour = "red"', "[PTV] colour:"),
        (PTV + PTV, "the line '[PTV]' is not TOML"),
        (PTV + PTV.replace("PTV", "ptv"), "[ptv] differs"),
        ('[PTV]\nfrom = ["CTV"]\n[CTV]\nfrom = ["Prostate"]', "[PTV] from: 'CTV' is neither"),
        ("[PTV]\nmargin_mm = 5", "[PTV] from:"),
        (PTV.replace("PTV", "PTV_36.25"), 'needs quotes, as in ["PTV_36.25"]'),
        (PTV.replace("PTV", "Prostata"), "[Prostata] is a name of the organ Prostate"),
        (PTV.replace("PTV", "P" * 65), "cannot be a name in DICOM"),
        ("[External]\nmargin_mm = 3", "[External] margin_mm:"),
        ('[External]\n[Body]\ntype = "EXTERNAL"', "[Body] type: a structure set has only one"),
        ("margin_mm = 5\n" + PTV, "margin_mm is not a table"),
        ("# nothing", "It has 0 tables"),
        ("".join(PTV.replace("PTV", f"P{n}") for n in range(51)), "It has 51 tables"),
    ],
)
def test_a_mistake_is_refused_with_its_table_and_key(text, words):
    assert words in refusal(parse_protocol, text, "ours")


def test_an_unknown_name_and_a_large_file_are_refused(tmp_path):
    assert "brachytherapy, hypofractionated, stereotactic" in refusal(read_protocol, "sbrt")
    (tmp_path / "large.toml").write_text(PTV + "#" * 10**6)
    assert "too large" in refusal(read_protocol, tmp_path / "large.toml")


def test_a_recipe_survives_as_plain_text():
    recipes = parse_protocol(TEXT.replace("PTV_36.25", "Zielä|:=5%"), "ours").recipes
    for recipe in recipes.values():
        stamp = Stamp(recipe, "abc", "123")
        assert Stamp.of_text(stamp.text()) == stamp
        assert re.fullmatch(r"[!-~]{20,300}", stamp.text()) and not set("\\|=;") & set(stamp.text())
    assert [Stamp.of_text(text) for text in ("", "[1]", "null", "{}", stamp.text()[:-5])] == [None] * 5


@pytest.mark.parametrize("name", shipped())
def test_each_example_has_a_target_and_cites_its_source(name):
    protocol = read_protocol(name.upper())
    assert any(recipe.kind in ("CTV", "PTV") and any(recipe.margin_mm) for recipe in protocol.recipes.values())
    assert "# Source" in protocol.text


def test_the_manuals_example_is_a_protocol():
    page = (Path(__file__).parents[2] / "docs" / "protocols.md").read_text(encoding="utf-8")
    assert "Rectum_Wall" in parse_protocol(re.search("```toml(.*?)```", page, re.DOTALL)[1], "manual").recipes


def test_listing_and_reading_load_no_imaging_library():
    code = (
        "import sys; from prostateseg.protocols import files, shipped; [*map(files.read_protocol, shipped())];"
        "assert not {'numpy', 'SimpleITK'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])
