import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

import dicom_files
import io_phantoms
import pytest
import SimpleITK as sitk
from command_line import numbered_scan, refuses, stand_in_engine, succeeds, unpack_0_1_0, write_case

import prostateseg
from prostateseg.cohort.definitions import mixed_extents
from prostateseg.io.contours.names import Names
from prostateseg.structures import BY_NAME


@pytest.fixture(autouse=True)
def engine(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with stand_in_engine(tmp_path_factory.mktemp("models")) as engine:
        yield engine


def held(path):
    return [int(record["number"]) for record in prostateseg.load_model(path, "ct").site]


def line_of(case, out):
    return next(line for line in out.splitlines() if line.startswith(case)).split()


def test_an_archive_is_used_as_it_lies(engine):
    write_case(Path("archive/masks"), 1, {"Prostata": 1, "Prostate_DL": 3, "Retto": 2, "vescica": 3})
    labels = prostateseg.Result.of_labels(io_phantoms.labels(), "ct")
    prostateseg.save(labels, write_case(Path("archive/2019/slicer"), 2, {}), "archive/2019/slicer/drawn.seg.nrrd")
    dicom_files.write_series("archive/dicom/CT", numbered_scan(3))
    prostateseg.save(labels, "archive/dicom", "archive/dicom/RS/rs.dcm", names=Names({"Rectum": ("RettoAno",)}))
    write_case(Path("archive/no_rectum"), 4, {"prostate": 1, "optRectum": 2})
    (write_case(Path("archive/cut"), 5) / "ct.nii.gz").write_bytes(Path("archive/masks/ct.nii.gz").read_bytes()[:999])
    write_case(Path("archive/unclear"), 6, {"prostaat": 1, "prostata": 3})
    shutil.copytree("archive/masks", "archive/masks_again")

    dry = succeeds("train-ct", "archive", "--dry-run", "-o", "m.npz")
    assert not engine.learned and not Path("m.npz").exists()
    out = succeeds("train-ct", "archive", "-o", "m.npz")
    assert out.startswith(dry.rpartition("Dry run.")[0])
    assert line_of("masks ", out)[2:] == ["Prostata", "Retto", "vescica", *"-" * (len(BY_NAME) - 3)]
    assert line_of("no_rectum ", out)[2:4] == ["prostate", "-"] and "passed over 'optRectum'" in out
    assert "Skipped cut: " in out and "Skipped masks_again: It is the same scan as masks." in out
    assert re.search("Skipped unclear: .*'prostaat'.*'prostata'", out)
    assert "two definitions of the rectum" in out
    assert sorted(held("m.npz")) == [1, 2, 3, 4]
    about = str(prostateseg.load_model("m.npz", "ct").provenance)
    assert not any(word in about for word in ("archive", "slicer", "PHANTOM", "Phantom"))


def test_a_names_file_from_a_spreadsheet_settles_an_ambiguity():
    write_case(Path("a"), 1, {"prostaat": 1, "prostata": 3, "Darm_ü": 2})
    assert "several structures" in refuses("train-ct", "a", "-o", "m.npz")
    Path("names.csv").write_bytes("Organ;Name\r\nProstate;prostata\r\nRectum;Darm_ü\r\n".encode("utf-8-sig"))
    assert line_of("a ", succeeds("train-ct", "a", "-o", "m.npz", "--names", "names.csv"))[2:4] == [
        "prostata",
        "Darm_ü",
    ]


def test_adding_a_case_does_not_redo_the_others(engine):
    for number in (1, 2, 3):
        write_case(Path(f"cases/{number}"), number)
    succeeds("train-ct", "cases", "-o", "old.npz")
    engine.learned.clear()
    Path("cases/2").rename("cases/moved")
    Path("cases/3/rectum.nii.gz").unlink()
    write_case(Path("cases/4"), 4)
    out = succeeds("train-ct", "cases", "--add-to", "old.npz", "-o", "new.npz")
    assert [line_of(case, out)[1] for case in ("1", "moved", "3", "4")] == ["known", "known", "changed", "new"]
    assert sorted(engine.learned) == [3, 4] and held("new.npz") == [1, 2, 3, 4]
    assert "Rectum" not in prostateseg.load_model("new.npz", "ct").site[2]
    assert "input" in refuses("train-ct", "cases", "--add-to", "old.npz", "-o", "old.npz", "--force")


def test_cases_with_the_same_file_sizes_and_dates_are_told_apart():
    for number in (1, 2):
        Path(f"{number}").mkdir()
        for name, image in (("ct", numbered_scan(number)), ("prostate", io_phantoms.labels() == 1)):
            sitk.WriteImage(image, f"{number}/{name}.nii")
            os.utime(f"{number}/{name}.nii", (0, 0))
    first = prostateseg.train_ct("1").model
    assert len(prostateseg.train_ct("2", add_to=first).model.site) == 2


def test_a_models_id_changes_with_the_networks_that_it_began_from():
    write_case(Path("a"), 1)
    base = prostateseg.load_model(None, "ct")
    other = replace(base, networks={name: replace(its, windows=((0, 1),)) for name, its in base.networks.items()})
    ids = [prostateseg.train_ct("a", add_to=start).model.provenance["site_id"] for start in (base, base, other)]
    assert ids[0] == ids[1] != ids[2]


def test_a_library_and_its_scores_from_0_1_0_open_whole(engine):
    unpack_0_1_0()
    done = prostateseg.train_ct("library", add_to="clinic.npz")
    assert [(case.status, len(case.chosen)) for case in done.cases] == [("known", 3)] * 2 and not engine.learned
    out = succeeds("evaluate", "library", "--leave-one-out", "--compare", "scores.csv")
    assert "Cases: 2. Patients: 2." in out and re.search(r"Bladder +Dice +2 +1\.000 +1\.000", out)


def test_a_cancelled_training_writes_nothing():
    def cancel(stage, fraction):
        if fraction > 0:
            raise KeyboardInterrupt

    cases = [write_case(Path(f"{number}"), number) for number in (1, 2)]
    with pytest.raises(KeyboardInterrupt):
        prostateseg.train_ct(cases, "m.npz", progress=cancel)
    assert not list(Path().glob("*.npz"))


@pytest.mark.parametrize(
    ("command", "cause"),
    [("a", "-o"), ("a -o m.txt", ".npz"), ("absent -o m.npz", "does not exist"), ("empty -o m.npz", "No case")],
)
def test_refusals(command, cause):
    write_case(Path("a"), 1)
    Path("empty").mkdir()
    assert cause in refuses("train-ct", *command.split())
    assert not list(Path().glob("m.*"))


def test_two_extents_of_rectum_are_noticed_and_mere_variety_is_not():
    def warnings(*reaches_mm):
        return mixed_extents({f"case{n}": {"rectum_below_apex_mm": mm} for n, mm in enumerate(reaches_mm)})

    assert "in case0, case2, but" in warnings(0, 33, 3, 30, 36)[0]
    assert not warnings(15, 21, 24, 27, 27, 30, 33, 36, 42)
    assert not warnings(30)
