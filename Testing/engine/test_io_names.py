import codecs
import csv
import io
import random
from functools import partial
from pathlib import Path

import pytest
from io_phantoms import labels, refusal

from prostateseg.io.contours.names import Names, choose, mixed_definitions, suggests_another
from prostateseg.io.contours.names_file import read_names
from prostateseg.io.contours.rois import Roi, StoredRoi
from prostateseg.structures import PROSTATE, STRUCTURES, name_key, structure_named

CLINIC = Names({"Prostate": ("CTV_Próstata", "CTV 78"), "Bladder": ("Harnblase_außen",)}, {"Prostate": (255, 128, 0)})
ROWS = [["Prostate", "CTV_Próstata", "CTV 78", "#FF8000"], ["Bladder", "Harnblase_außen", "", ""]]


def offered(*names, empty=(), ptv=()):
    reader = {name: partial(Roi, name, labels() * (name not in empty)) for name in names}
    return [StoredRoi(name, reader[name], is_ptv=name in ptv) for name in names]


def taken(stored, names=None):
    return {organ.name: roi.name for organ, roi in choose(stored, names or Names(), "case")[0].items()}


@pytest.fixture
def names_file(tmp_path):
    def write(content):
        (tmp_path / "names.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "names.csv"

    return write


@pytest.mark.parametrize(
    ("organ", "names"),
    [
        ("Prostate", ["PROSTATE ", "prostata", "Próstata", "Glnd_Prostate", "Простата", "前立腺"]),
        ("Rectum", ["Retto", "RettoAno", "ano-rectum", "Rektum"]),
        ("Bladder", ["vescica", "urinary_bladder", "Vessie", "HARNBLASE"]),
        ("Femur_Head_L", ["femoreSin", "FemoreSinistro", "Femoral Head Lt", "L femur", "Hüftkopf li.", "femur_left"]),
        ("Femur_Head_R", ["femoreDes", "Femoral Head RT", "FemoralHead (Right)", "Tete femorale D"]),
    ],
)
def test_names_match_across_case_spacing_and_languages(organ, names):
    assert {structure_named(name).name for name in names} == {organ}


def test_no_name_stands_for_two_organs():
    keys = [key for organ in STRUCTURES for key in {name_key(name) for name in (organ.name, *organ.synonyms)}]
    assert len(keys) == len(set(keys))


def test_look_alikes_are_never_taken_but_are_mentioned():
    alike = [
        "Prostate_DL",
        "PTV Prostate",
        "Prostate+SV",
        "optRectum",
        "_Rectum",
        "Rectum-PTV",
        "Bladder wall",
        "Femur",
    ]
    chosen, notes = choose(offered(*alike), Names(), "case")
    assert chosen == {} and "'optRectum', '_Rectum'" in notes[1] and "names file" in notes[1]
    assert taken(offered(*alike, "prostata", "Rectum")) == {"Prostate": "prostata", "Rectum": "Rectum"}
    assert taken(offered("Prostate", ptv=["Prostate"])) == {}


def test_an_empty_structure_is_missing_and_is_no_rival():
    assert choose(offered("Rectum", empty=["Rectum"]), Names(), "case") == ({}, ["No Rectum: 'Rectum' is empty."])
    assert taken(offered("Rectum", "Retto", empty=["Rectum"])) == {"Rectum": "Retto"}


def test_ambiguity_lists_the_candidates_and_a_names_file_settles_it():
    stored = offered("Retto", "RettoAno", "retto")
    assert "'Retto', 'RettoAno', 'retto'. Rename the others. Say which structure" in refusal(taken, stored)
    assert taken(stored, Names({"Rectum": ("absent", "RETTO ANO")})) == {"Rectum": "RettoAno"}
    assert taken(stored, Names({"Rectum": ("retto",)})) == {"Rectum": "retto"}
    in_two_files = [StoredRoi("Retto", stored[0].read, file=Path(name)) for name in ("a.dcm", "b.dcm")]
    assert "'Retto' in a.dcm, 'Retto' in b.dcm" in refusal(taken, in_two_files)


def test_a_cohort_that_mixes_rectums_is_noticed():
    assert mixed_definitions([{"Rectum": "Retto"}, {"Rectum": "rectum"}, {}]) == []
    (warning,) = mixed_definitions([{"Rectum": "Retto"}, {"Rectum": "RettoAno"}])
    assert "'RettoAno' takes in the anal canal" in warning


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(("separator", "ending"), [(",", "\n"), (";", "\r\n"), ("\t", "\r\n"), (", ", "\r")])
def test_a_names_file_as_spreadsheets_save_it(names_file, encoding, separator, ending):
    text = ending.join(separator.join(row) for row in [["Organ", "Name", "", "Colour"], *ROWS, [""] * 4])
    mark = codecs.BOM_UTF16_BE if encoding == "utf-16-be" else b""
    assert read_names(names_file(mark + text.encode(encoding))) == CLINIC


@pytest.mark.parametrize(
    ("name", "code_page"),
    [("Tête", "cp1252"), ("CTV–2", "cp1252"), ("Pęcherz_1", "cp1250"), ("Пузырь", "cp1251"), ("膀胱_1", "shift_jis")],
)
def test_a_code_page_is_never_guessed(names_file, name, code_page):
    assert read_names(names_file(f"Bladder,{name}")).aliases == {"Bladder": (name,)}
    assert "CSV UTF-8" in refusal(read_names, names_file(f"Bladder,{name}".encode(code_page)))
    assert read_names(names_file("Bladder,B1\r\n".encode(code_page))).aliases == {"Bladder": ("B1",)}


@pytest.mark.parametrize(
    "text",
    [
        'sep=;\nOur names, May;;\n\nprostata;"CTV_Próstata";CTV 78;255,128,0\nvescica;Harnblase_außen',
        "# Prostate; in May\n  PROSTATE , CTV_Próstata ,CTV\u00a078, 255, 128, 0\n\nbladder,Harnblase_außen\n",
        "Names\nProstate = CTV_Próstata, CTV 78, #ff8000\nBladder = Harnblase_außen",
        "Prostate: CTV_Próstata; CTV 78; 255 128 0\nBladder: Harnblase_außen",
        'Names,Notes,Structure,Color\n"CTV_Próstata, CTV 78","two\nlines",Prostate,#FF8000\nHarnblase_außen,,Bladder,',
        ",Organ,Name,B,G,R\n,Prostate,CTV_Próstata,0,128,255\n,Bladder,Harnblase_außen,,,\n,Prostate,CTV 78",
        "Organ|Name 1|Name 2|Colour|||Notes\nProstate|CTV_Próstata|CTV 78|255|128|0|a|b\nBladder|Harnblase_außen",
    ],
)
def test_a_names_file_as_people_write_it(names_file, text):
    assert read_names(names_file(text)) == CLINIC


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("Prostrate,CTV\nRectum,R1", "line 1: 'Prostrate' is not an organ"),
        ("CTV,Prostate", "line 1: 'CTV' is not an organ"),
        ("Rectum,R1\nUrethra,U", "line 2: 'Urethra' is not an organ"),
        ("Rectum,OAR\nBladder,oar", "line 2: 'oar' already names the Rectum"),
        ("Prostate,Rectum\nprostata,retto", "line 1: 'Rectum' already names the Rectum"),
        ("Rectum,R1,#12345", "line 1: '#12345' is not a colour"),
        ("Rectum,R1,300 0 0", "not a colour"),
        ("Rectum,R1,255128", "not a colour"),
        ("Rectum,R1,#NAME?", "not a colour"),
        ("Rectum,R1,#FF0000\nRectum,R2,#00FF00", "line 2: the Rectum has another colour"),
        ("Urethra,U\nRectum,R1", "line 1: 'Urethra' is not an organ"),
        ("Organo;Nome\nRectum;R1", "Begin any other line with #"),
        ("Organ,Author,Name\nRectum,JS,R1", "line 1: 'Author' is not one of the headings"),
        ("Prostate:CTV\nRectum,R1", "line 2: 'Rectum,R1' is not an organ"),
        ('"Prostate,CTV"\nRectum,R1', "line 1: 'Prostate,CTV' is not an organ"),
        ('Prostate,"CTV\nRectum,R1', "quotation mark"),
        ('Organ,Notes\nProstate,"two\nlines"\nUrethra,', "line 4: 'Urethra'"),
        ("Prostate,CTV;#FF0000", "one separator"),
        ("Prostate;CTV,,", "one separator"),
        ("", "names no organ"),
        (bytes(range(256)), "CSV UTF-8"),
        (b"PK\x03\x04", "Save it as CSV"),
        ('{"Prostate": ["CTV"]}', "Save it as CSV"),
        pytest.param("x" * 1_000_001, "too large", id="oversized"),
    ],
)
def test_a_names_file_that_cannot_be_trusted_says_why(names_file, content, cause):
    assert cause in refusal(read_names, names_file(content))


def test_the_name_comes_before_other_names_in_any_order_of_columns(tmp_path):
    (tmp_path / "names.csv").write_text("Colour,Other name,Name,Organ\n#FF8000,CTV 78,CTV_p,Prostate\n")
    assert read_names(tmp_path / "names.csv").aliases == {"Prostate": ("CTV_p", "CTV 78")}


def test_the_tg_263_name_comes_before_a_synonym():
    assert taken(offered("Femur_L", "femur head l")) == {"Femur_Head_L": "femur head l"}


@pytest.mark.parametrize("seed", range(40))
def test_any_table_that_a_spreadsheet_writes_comes_back(names_file, seed):
    draw = random.Random(seed)
    organs = draw.sample(STRUCTURES, draw.randint(1, len(STRUCTURES)))
    words = ["CTV", "Außen", "a, b", "x;y", 'the "old"', "n°2", "7|8", "new: p", "A=B"]
    aliases = {organ.name: tuple(f"{word} {organ.label}" for word in draw.sample(words, 2)) for organ in organs}
    colours = {organ.name: tuple(draw.choices(range(256), k=3)) for organ in organs}
    rows = [["Organ", "Name", "Other name", "Colour", "Notes"]]
    for organ in organs:
        colour = draw.choice(["#{:02X}{:02x}{:02X}", "{} {} {}", "{},{},{}"]).format(*colours[organ.name])
        rows.append([draw.choice([organ.name, organ.synonyms[0]]), *aliases[organ.name], colour, "12 May\n2024"])
    order, text = draw.sample(range(5), 5), io.StringIO()
    writer = csv.writer(text, delimiter=draw.choice(",;\t|"), quoting=draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    writer.writerows([["Our names"], []][: draw.randint(0, 2)] + [[row[n] for n in order] for row in rows])
    content = text.getvalue().encode(draw.choice(["utf-8", "utf-8-sig", "utf-16"]))
    assert read_names(names_file(content)) == Names(aliases, colours)


def test_an_abbreviation_counts_only_as_a_word():
    assert suggests_another("SV_2", PROSTATE) and not suggests_another("labels_v2", PROSTATE)
