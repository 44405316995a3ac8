import os
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import dicom_files
import io_phantoms
import pytest
import SimpleITK as sitk
from command_line import hold_open, numbered_scan, refuses, stand_in_engine, succeeds, table, write_case

import prostateseg
from prostateseg.cohort import holding_out
from prostateseg.cohort.scores import SCORES
from prostateseg.errors import Remedy
from prostateseg.io.contours.names import Names
from prostateseg.result import Roi


@pytest.fixture(autouse=True)
def engine(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, patient in enumerate(["A", "B", "A", None], 1):
        write_case(Path(f"cases/{number}"), number, patient=patient)
    with stand_in_engine(tmp_path_factory.mktemp("models")) as engine:
        yield engine


def taught(engine):
    return {number: records for number, records, _ in engine.contoured}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.text += text


def test_leave_one_out_keeps_a_patients_scans_together_and_learns_each_once(engine):
    for number in (5, 6):
        dicom_files.write_series(f"cases/{number}", numbered_scan(number), PatientID="SECRET")
        prostateseg.save(
            prostateseg.Result.of_labels(io_phantoms.labels(), "ct"), f"cases/{number}", f"cases/{number}/rs.dcm"
        )
    out = succeeds("evaluate", "cases", "--leave-one-out")
    assert "Cases: 6. Patients: 4." in out and "SECRET" not in out
    everyone = {1, 2, 3, 4, 5, 6}
    left_out = {number: everyone - records for number, records in taught(engine).items()}
    assert left_out == {1: {1, 3}, 2: {2}, 3: {1, 3}, 4: {4}, 5: {5, 6}, 6: {5, 6}}
    assert sorted(engine.learned) == sorted(everyone)


def test_folds_split_patients(engine):
    succeeds("evaluate", "cases", "--folds", "2")
    assert taught(engine) == {1: {2}, 2: {1, 3, 4}, 3: {2}, 4: {2}}


def test_a_model_is_not_scored_on_what_it_learned(engine):
    succeeds("train-ct", "cases/1", "cases/2", "-o", "m.npz")
    assert "less what it learned" in succeeds("evaluate", "cases", "--model", "m.npz")
    assert taught(engine) == {1: {2}, 2: {1}, 3: {2}, 4: {1, 2}}


@pytest.mark.skipif(os.name == "nt", reason="Windows allows no < or > in a folder's name")
def test_the_report_compares_with_an_earlier_run_and_names_stay_text(engine):
    awkward = "=1+1,'<script>$x_{ü;@a"
    Path("cases/2").rename(f"cases/{awkward}")
    Path("old").mkdir()
    Path("old/scores.csv").write_bytes(prostateseg.evaluate("cases").csv())
    Path("cases/3/ct.nii.gz").write_bytes(b"damaged")
    engine.shift = 2
    out = succeeds("evaluate", "cases", "--compare", "old", "-o", "new")
    assert re.search(r"Prostate +Dice +3 +1\.000 +0\.8\d\d +-0\.1\d\d", out)
    assert re.search(r"3 +Prostate +1\.000 +not scored", out) and "Not scored, and in no mean: 1." in out

    rows = table(Path("new/scores.csv"))
    assert {row["case"] for row in rows} == {"1", "3", "4", "'=1+1,'<script>$x_{ü;'@a"}
    assert "ct.nii.gz" in rows[-1]["error"] and all(rows[0][score] for score in SCORES)
    page = Page("new/report.html")
    assert awkward in page.text and "Against the earlier run" in page.text
    assert "script" not in dict(page.tags)
    sources = [value for _, attributes in page.tags for key, value in attributes.items() if key in ("src", "href")]
    assert len(sources) == 4 and all(source.startswith("data:image/") for source in sources)
    assert "--force" in refuses("evaluate", "cases", "-o", "new")


def test_the_ct_papers_tables_switch_off_its_terms(engine):
    out = succeeds("evaluate", "cases/1", "cases/3", "--paper-tables")
    assert re.search(r"Table I\n.*\nProstate +1 +2 +1\.00 +0\.00", out)
    assert re.search(r"Table II.*\n.*paper's fit +without anatomy +without shape", out)
    fits = [set(settings["terms"]) for _, _, settings in engine.contoured if not settings["refine"]]
    everything = max(fits, key=len)
    assert len(everything) == 7 and everything - {"anatomy"} in fits and everything - {"shape"} in fits


def test_finished_labels_are_matched_to_cases_by_name(engine):
    Path("theirs/2").mkdir(parents=True)
    sitk.WriteImage(io_phantoms.labels(), "theirs/1.nrrd")
    sitk.WriteImage(io_phantoms.labels() == 1, "theirs/2/prostata.nrrd")
    found = prostateseg.evaluate("cases", labels="theirs")
    assert (found.values("Prostate"), found.values("Rectum")) == ([1, 1], [1, 0])
    assert list(found.failures) == ["3", "4"] and not engine.contoured
    assert len(found.warnings) == 1 and "In 1, every contour equals its reference" in found.warnings[0]
    assert prostateseg.evaluate("cases/4", labels="theirs/1.nrrd").values("Bladder") == [1]


def test_each_fold_is_trained_on_the_other_patients_alone(monkeypatch):
    given, train, earlier = [], holding_out.with_learned, prostateseg.train_ct("cases/1").model

    def noting(model, cases):
        given.append(([case.name for case in cases], [int(record["number"]) for record in model.site]))
        return train(model, cases)

    monkeypatch.setattr(holding_out, "with_learned", noting)
    prostateseg.evaluate("cases", model=earlier, leave_one_out=True)
    assert given == [(["2", "4"], []), (["1", "3", "4"], [1]), (["1", "2", "3"], [1])]


def test_a_copy_of_the_reference_is_not_scored():
    shutil.copy("cases/1/prostate.nii.gz", "prediction.nii.gz")
    assert re.search(
        r"its own reference.*\n.*--labels-names", refuses("evaluate", "cases/1", "--labels", "prediction.nii.gz")
    )


def test_two_structures_of_one_rtstruct_are_compared():
    dicom_files.write_series("export/p", numbered_scan(5))
    result = prostateseg.Result.of_labels(io_phantoms.labels(), "ct")
    result.rois["Prostate_DL"] = Roi("Prostate_DL", sitk.BinaryDilate(io_phantoms.labels() == 1, (2, 2, 0)))
    prostateseg.save(result, "export/p", "export/p/rs.dcm")
    Path("n.csv").write_text("Prostate,Prostate_DL\n")
    assert "its own reference" in refuses("evaluate", "export/p", "--labels", "export/p/rs.dcm", "--names", "n.csv")
    out = succeeds("evaluate", "export/p", "--labels", "export/p/rs.dcm", "--labels-names", "n.csv")
    assert re.search(r"\nDice +0\.[67]\d\d\n", out) and "No Rectum is scored" in out
    found = prostateseg.evaluate("export", labels="export", labels_names=Names({"Prostate": ("Prostate_DL",)}))
    assert found.structures == ["Prostate"] and found.values("Prostate", "volume_error_percent")[0] > 30


def test_overlapping_organs_are_scored_whole():
    labels = io_phantoms.labels()
    bladder = sitk.BinaryDilate(labels == 3, (12, 8, 4))
    assert io_phantoms.array(bladder & (labels == 1)).any()
    filled = numbered_scan(4) + sitk.Cast(bladder, sitk.sitkInt16) * 110  # urine, where the phantom has fat
    sitk.WriteImage(filled, "cases/4/ct.nii.gz")
    Path("theirs").mkdir()
    for path in ("cases/4/bladder.nii.gz", "theirs/bladder.nrrd"):
        sitk.WriteImage(bladder, path)
    sitk.WriteImage(io_phantoms.labels() == 1, "theirs/prostate.nrrd")
    assert prostateseg.evaluate("cases/4", labels="theirs").values("Bladder") == [1]


def test_each_front_end_words_a_failures_remedy():
    write_case(Path("cases/5"), 5, {"prostaat": 1, "prostata": 3})
    for done in (prostateseg.evaluate("cases"), prostateseg.train_ct("cases")):
        assert "Press Names." in done.text({Remedy.NAMES: "Press Names."}) and "give it as names" in done.text()
    assert "--names" in succeeds("evaluate", "cases", "-o", "out") and "--names" in refuses("evaluate", "cases/5")
    assert "--names" in succeeds("train-ct", "cases", "--dry-run")
    assert "--" not in Path("out/scores.csv").read_text() + Page("out/report.html").text


def test_no_table_names_the_patient():
    who = {"PatientID": "MRN998877", "PatientName": "Müller^Hans", "SpecificCharacterSet": "ISO_IR 100"}
    files = dicom_files.write_series("cases/5/MÜLLER_HANS", numbered_scan(5), **who)
    files[3].write_bytes(files[3].read_bytes()[:-999])
    files[3].rename(files[3].with_name("CTMRN998877.dcm"))
    dicom_files.write_series("cases/6", numbered_scan(6), **who)
    names = Names({"Rectum": ("Rectum Müller",)})
    prostateseg.save(prostateseg.Result.of_labels(io_phantoms.labels(), "ct"), "cases/6", "cases/6/rs.dcm", names=names)
    said = succeeds("evaluate", "cases", "-o", "out") + succeeds("train-ct", "cases", "--dry-run")
    said += Path("out/scores.csv").read_text(encoding="utf-8") + Page("out/report.html").text
    assert "CT[patient].dcm" in said and "Rectum [patient]" in said
    assert not re.search("998877|müller|hans", said, re.IGNORECASE)


def test_scores_that_are_open_in_excel_cost_no_evaluation(engine, monkeypatch):
    succeeds("evaluate", "cases/1", "-o", "out")
    before, engine.shift = Path("out/report.html").read_bytes(), 2
    hold_open(monkeypatch, "scores.csv")
    found = prostateseg.evaluate("cases/1", "out", force=True)
    assert float(table(found.folder / "scores.csv")[0]["dice"]) < 0.9 and "close it" in found.text()
    assert Path("out/report.html").read_bytes() == before


def test_a_wildcard_that_the_shell_left_is_expanded():
    assert "Cases: 4." in succeeds("evaluate", Path("cases", "*"))
    assert "Cases to learn: 4." in succeeds("train-ct", Path("cases", "?"), "--dry-run")


def test_the_manual_defines_every_score():
    manual = (Path(__file__).parents[2] / "docs" / "commissioning.md").read_text(encoding="utf-8")
    assert not [score for score in SCORES if f"`{score}`" not in manual]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("cases/1 cases/3 --leave-one-out", "different patients"),
        ("cases --folds 4", "from 2 to 3"),
        ("cases --tolerance 0", "tolerance"),
        ("cases --no-svm", "for ultrasound"),
        ("cases --labels-names cases/1/patient.txt", "no labels"),
        ("cases/1 --labels cases/1/prostate.nii.gz", "its own reference"),
        ("cases --labels cases", "its own reference"),
        ("cases --labels cases/1/prostate.nii.gz", "one file"),
        ("cases --labels cases --no-refine", "as they are"),
        ("cases --compare cases/1/patient.txt", "scores.csv"),
        ("cases/1/ct.nii.gz", "not a folder"),
    ],
)
def test_refusals(command, cause):
    assert cause in refuses("evaluate", *command.split(), "-o", "out")
    assert not Path("out").exists()
