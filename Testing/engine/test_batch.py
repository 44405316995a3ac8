"""Batches in real worker processes, which run the stand-in engine."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import dicom_files
import io_phantoms
import pytest
import SimpleITK as sitk
from command_line import (
    hold_open,
    numbered_scan,
    refuses,
    run,
    stand_in_engine,
    succeeds,
    table,
    unpack_0_1_0,
    write_case,
)

import prostateseg
from prostateseg.cohort import batching
from prostateseg.cohort.batch_recipe import BatchRecipe
from prostateseg.cohort.settings import TrusSettings
from prostateseg.io.models import save_model
from prostateseg.io.patients import redacted

RUN = batching.run


@pytest.fixture(autouse=True)
def cohort(tmp_path, monkeypatch):
    """A case named `fatal` always kills its worker, and one named `unlucky` does so once."""
    mark = tmp_path / "killed"

    def in_worker(case):
        from prostateseg.cohort.batching import run

        if case.name == "fatal" or (case.name == "unlucky" and not mark.exists()):
            mark.touch()
            os.kill(os.getpid(), signal.SIGTERM if os.name == "nt" else signal.SIGKILL)
        with stand_in_engine():
            return run(case)

    monkeypatch.setattr(batching, "run", in_worker)
    monkeypatch.chdir(tmp_path)
    write_case(Path("cohort/a"), 1)
    write_case(Path("cohort/b"), 2)


def statuses():
    return {row["case"]: row["status"] for row in table(Path("out/summary.csv"))}


def files(folder="out"):
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*")}


@pytest.fixture
def in_process(monkeypatch):
    """Do the cases in this process, which is quicker and lets a test reach into their work."""
    monkeypatch.setattr(batching, "in_workers", lambda _, cases, *how: ((name, RUN(cases[name])) for name in cases))
    with stand_in_engine():
        yield


def test_every_case_gets_a_row_and_a_rerun_resumes_without_touching_edits(in_process):
    dicom_files.write_series("cohort/=ü,2", numbered_scan(3))
    (write_case(Path("cohort/cut"), 4) / "ct.nii.gz").write_bytes(b"damaged")
    done = run("batch", "ct", "cohort", "-o", "out")
    assert done.status == 1 and "1 of 4 cases failed" in done.err and "Check b: The left hip" in done.out
    assert statuses() == {"'=ü,2": "done", "a": "done", "b": "done", "cut": "failed"}
    *_, b, cut = table(Path("out/summary.csv"))
    assert b["flags"] == "hip_implant" and 5 < float(b["Prostate_volume_ml"]) < 6 and "ct.nii.gz" in cut["error"]
    assert prostateseg.evaluate("cohort", labels="out").values("Prostate") == [1, 1]

    Path("out/a.seg.nrrd").write_bytes(b"edited")
    write_case(Path("cohort/cut"), 4)
    Path("cohort").rename("moved")
    assert "Contoured: 1. Already done: 3. Failed: 0." in succeeds("batch", "ct", "moved", "-o", "out")
    assert Path("out/a.seg.nrrd").read_bytes() == b"edited" and table(Path("out/summary.csv"))[2] == b
    assert prostateseg.batch("ct", "moved", "out", refine=True).resumed == 4
    assert "Contoured: 4." in succeeds("batch", "ct", "moved", "-o", "out", "--force")
    assert Path("out/a.seg.nrrd").read_bytes() != b"edited"


def test_an_earlier_result_is_not_passed_off_as_this_ones(in_process):
    succeeds("batch", "ct", "cohort", "-o", "out")
    before = Path("out/a.json").read_bytes()
    assert "other settings" in run("batch", "ct", "cohort", "-o", "out", "--no-refine", "--format", "mha").out
    write_case(Path("cohort/a"), 7)
    assert "Failed a: a.seg.nrrd was made from another scan" in run("batch", "ct", "cohort", "-o", "out").out
    assert statuses() == {"a": "failed", "b": "done"} and Path("out/a.json").read_bytes() == before


@pytest.mark.parametrize("change", ["SetSpacing", "SetOrigin"])
def test_a_scan_whose_geometry_was_mended_is_not_already_done(in_process, change):
    succeeds("batch", "ct", "cohort", "-o", "out")
    mended = numbered_scan(1)
    getattr(mended, change)((1.25, 1.5, 2.5))
    sitk.WriteImage(mended, "cohort/a/ct.nii.gz")
    sitk.WriteImage(sitk.DICOMOrient(numbered_scan(2), "RAI"), "cohort/b/ct.nii.gz")
    assert "Failed a: a.seg.nrrd was made from another scan" in run("batch", "ct", "cohort", "-o", "out").out
    assert statuses() == {"a": "failed", "b": "done"}


def test_a_series_that_was_exported_under_new_uids_is_not_already_done(in_process):
    for status in ("done", "failed"):
        shutil.rmtree("cohort")
        dicom_files.write_series("cohort/a", numbered_scan(1))
        run("batch", "ct", "cohort", "-o", "out", "--format", "dcm")
        assert statuses() == {"a": status}


def test_a_model_trained_again_on_the_same_cases_is_another_model(in_process):
    model = replace(prostateseg.load_model(None, "ct"), simulated=(), provenance={"site_id": "same"})
    save_model(model, "m.npz")
    succeeds("batch", "ct", "cohort", "-o", "out", "--model", "m.npz")
    Path("m.npz").rename("moved.npz")
    assert "Already done: 2." in succeeds("batch", "ct", "cohort", "-o", "out", "--model", "moved.npz")
    save_model(replace(model, networks=dict(list(model.networks.items())[1:])), "m.npz")
    assert run("batch", "ct", "cohort", "-o", "out", "--model", "m.npz").out.count("another model") == 2


def test_resuming_does_not_depend_on_a_reports_provenance(in_process):
    succeeds("batch", "ct", "cohort", "-o", "out")
    report = json.loads(Path("out/a.json").read_bytes())
    report["provenance"] = {"versions": report["provenance"]["versions"]}  # which the summary quotes
    Path("out/a.json").write_text(json.dumps(report))
    assert "Already done: 2." in succeeds("batch", "ct", "cohort", "-o", "out")


def test_a_protocol_is_followed_and_is_part_of_the_recipe(in_process):
    Path("p.toml").write_text('["=PTV"]\nfrom = ["Prostate"]\nmargin_mm = 5\n')
    command = ("batch", "ct", "cohort", "-o", "out", "--protocol", "p.toml")
    assert "no place for" in refuses(*command, "--format", "nii.gz")
    succeeds(*command)
    assert "=PTV" in prostateseg.read_result("cohort/a", "out/a.seg.nrrd").rois
    row = table(Path("out/summary.csv"))[0]
    assert float(row["'=PTV_volume_ml"]) > 2 * float(row["Prostate_volume_ml"])
    assert "Already done: 2." in succeeds(*command)
    Path("p.toml").write_text('["=PTV"]\nfrom = ["Prostate"]\nmargin_mm = 7\n')
    assert "other settings" in run(*command).out and "other settings" in run(*command[:-2]).out


def test_batches_of_0_1_0_resume_whole(in_process):
    shutil.rmtree("cohort")
    unpack_0_1_0()
    options = "--model clinic.npz --without femurs --no-refine --no-term shape,volume --spacing 1.25 1.5 3"
    for folder, more in {"plain": "", "options": f"{options} --format nii.gz"}.items():
        before = files(folder)
        assert "Contoured: 0. Already done: 2." in succeeds("batch", "ct", "cohort", "-o", folder, *more.split())
        assert files(folder) == before
    assert "other settings" in run("batch", "ct", "cohort", "-o", "plain", "--no-refine").out
    Path("p.toml").write_text('[CTV]\nfrom = ["Prostate"]\n')
    assert "other settings" in run("batch", "ct", "cohort", "-o", "plain", "--protocol", "p.toml").out
    old = prostateseg.load_model("clinic.npz", "ct")
    save_model(replace(old, networks=dict(list(old.networks.items())[1:])), "clinic.npz", force=True)
    assert "another model" in run("batch", "ct", "cohort", "-o", "options", *more.split()).out
    assert BatchRecipe.of(None, TrusSettings(svm=False, axes="LPS"), None, None).made("cfa60ce0917cdfd2e93cffde")


def test_force_deletes_only_outdated_files_that_a_batch_wrote_and_nobody_edited(in_process):
    succeeds("batch", "ct", "cohort", "-o", "out", "--preview")
    assert "Contoured: 2." in succeeds("batch", "ct", "cohort", "-o", "out", "--format", "nrrd")
    assert "Already done: 2." in succeeds("batch", "ct", "cohort", "-o", "out")
    Path("out/a.nii.gz").write_text("theirs")
    Path("out/b.seg.nrrd").write_text("edited")
    succeeds("batch", "ct", "cohort", "-o", "out", "--force", "--format", "mha")
    assert set(files()) == {"a.json", "a.mha", "a.nii.gz", "b.json", "b.mha", "b.seg.nrrd", "summary.csv"}
    assert "Failed b: b.seg.nrrd is not known to be from a batch" in run("batch", "ct", "cohort", "-o", "out").out


@pytest.mark.parametrize("held", ["a.seg.nrrd", "a.json", None])
def test_a_forced_case_that_cannot_be_written_keeps_its_earlier_files(in_process, monkeypatch, held):
    def full_disk(*arguments, **options):
        raise OSError(28, "No space left on device", "labels")

    succeeds("batch", "ct", "cohort", "-o", "out")
    before = files()
    hold_open(monkeypatch, held) if held else monkeypatch.setattr("prostateseg.cohort.batch_files.save", full_disk)
    assert "Failed a: " in run("batch", "ct", "cohort", "-o", "out", "--force", "--without", "bladder").out
    assert all(files()[name] == before[name] for name in ("a.seg.nrrd", "a.json"))
    assert not list(Path("out").glob(".staging*"))


@pytest.mark.parametrize(("separator", "encoding"), [(";", "cp1252"), ("\t", "utf-16"), (",", "utf-8-sig")])
@pytest.mark.parametrize("with_hidden_files", [True, False])
def test_a_summary_saved_by_a_spreadsheet_is_kept(in_process, separator, encoding, with_hidden_files):
    succeeds("batch", "ct", "cohort", "-o", "out")
    for path in () if with_hidden_files else Path("out").glob(".*"):
        path.unlink()
    lines = Path("out/summary.csv").read_text().replace(",", separator).splitlines()
    saved = "\r\n".join(f"geprüft{separator}{line}" for line in lines).encode(encoding)
    Path("out/summary.csv").write_bytes(saved)
    out = succeeds("batch", "ct", "cohort", "-o", "out")
    assert "Already done: 2." in out and "--force" not in out and statuses() == {"a": "done", "b": "done"}
    assert files()[re.search(r"kept as (\S+)\.", out)[1]] == saved
    assert "kept" not in succeeds("batch", "ct", "cohort", "-o", "out", "--force", "--without", "bladder")


def test_a_summary_that_is_open_in_excel_hides_no_failure(in_process, monkeypatch):
    succeeds("batch", "ct", "cohort", "-o", "out")
    (write_case(Path("cohort/cut"), 4) / "ct.nii.gz").write_bytes(b"damaged")
    hold_open(monkeypatch, "summary.csv")
    done = run("batch", "ct", "cohort", "-o", "out")
    assert done.status == 1 and "Failed cut: " in done.out and "close it" in done.out
    assert len(table(Path(done.out.rpartition("Wrote ")[2].strip()))) == 3 and len(statuses()) == 2


def test_a_second_batch_is_kept_out_of_a_folder_in_use(in_process):
    said = []

    def start_another(stage, fraction):
        said.append(refuses("batch", "ct", "cohort", "-o", "out", "--force", "--without", "bladder"))

    assert not prostateseg.batch("ct", "cohort", "out", progress=start_another).failed
    assert said and all("Another batch" in message for message in said)
    assert "Already done: 2." in succeeds("batch", "ct", "cohort", "-o", "out")


def wait_until(condition, at_most_s):
    deadline = time.monotonic() + at_most_s
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)


def test_a_killed_batch_leaves_no_worker_and_no_lock():
    psutil = pytest.importorskip("psutil")
    script = """
import os, pathlib, time, prostateseg.cohort.batching as batching
def stall(case):
    case.plan.staging.mkdir(exist_ok=True)
    pathlib.Path(f"worker-{os.getpid()}").touch()
    time.sleep(300)
batching.run = stall
batching.batch("ct", "cohort", "out", jobs=2)
"""
    parent = subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL)
    wait_until(lambda: parent.poll() is not None or len(list(Path().glob("worker-*"))) == 2, at_most_s=120)
    workers = [psutil.Process(int(path.name.partition("-")[2])) for path in Path().glob("worker-*")]
    parent.kill()

    def alive():
        return [each for each in workers if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]

    wait_until(lambda: not alive(), at_most_s=20)
    left = alive()
    for worker in left:
        worker.kill()
    parent.wait()
    assert len(workers) == 2, "The workers did not start their cases"
    assert not left
    assert "Contoured: 2." in succeeds("batch", "ct", "cohort", "-o", "out")
    assert not list(Path("out").glob(".staging*"))


def test_the_summary_names_no_patient(in_process):
    for number in (3, 4):
        who = {"PatientID": "MRN998877", "PatientName": "Jones^Tom", "SeriesDescription": "JONES pelvis MRN998877"}
        dicom_files.write_series("cohort/c", numbered_scan(number), SeriesNumber=number, **who)
    done = run("batch", "ct", "cohort", "-o", "out")
    assert "2 series" in done.out and "--series" in done.out and b"--" not in files()["summary.csv"]
    assert not re.search("(?i)998877|jones", str(files()) + done.out)


def test_a_name_is_hidden_and_a_messages_own_words_are_not():
    patients = [("7", "Prostate^Long"), ("", "")]
    text = "a/long_7/RS.LONG.dcm has no Prostate: 'Long' is too long."
    assert redacted(text, patients) == "a/[patient]_7/RS.[patient].dcm has no Prostate: '[patient]' is too long."


@pytest.mark.parametrize(
    ("name", "file", "hidden"),
    [
        ("Jones^Tom", "TomJones2024.dcm", "[patient][patient]2024.dcm"),
        ("王^小明", "王小明CT.dcm", "[patient][patient]CT.dcm"),
        ("Ann^Lad", "Bladder_cannot.dcm", "Bladder_cannot.dcm"),
    ],
)
def test_a_name_is_hidden_without_a_separator_but_not_within_another_word(name, file, hidden):
    assert redacted(file, [("", name)]) == hidden


def test_a_wildcard_that_the_shell_left_means_the_cohort(in_process):
    assert "Contoured: 2." in succeeds("batch", "ct", Path("cohort", "*"), "-o", "out")


def test_an_old_structure_set_does_not_choose_the_series(in_process):
    dicom_files.write_series("cohort/c/old", numbered_scan(3))
    dicom_files.write_series("cohort/c/new", numbered_scan(4), SeriesNumber=7)
    prostateseg.save(prostateseg.Result.of_labels(io_phantoms.labels(), "ct"), "cohort/c/old", "cohort/c/RS/rs.dcm")
    done = run("batch", "ct", "cohort", "-o", "out", "--jobs", "1")
    assert done.status == 1 and "holds 2 series" in done.out and "7: CT" in done.out
    assert statuses() == {"a": "done", "b": "done", "c": "failed"}


def test_other_peoples_files_are_left_alone(in_process):
    Path("out").mkdir()
    for name in ("summary.csv", "a.json", "b.seg.nrrd"):
        Path("out", name).write_text("theirs")
    assert "summary.csv exists" in refuses("batch", "ct", "cohort", "-o", "out")
    Path("out/summary.csv").unlink()
    assert run("batch", "ct", "cohort", "-o", "out").status == 1
    assert Path("out/a.json").read_text() == Path("out/b.seg.nrrd").read_text() == "theirs"


def test_a_folder_of_images_whose_names_clash(in_process):
    Path("pile").mkdir()
    for number, name in enumerate(["p1.nii.gz", "p1.nrrd", "p2.v1.mha"]):
        sitk.WriteImage(numbered_scan(number), f"pile/{name}")
    succeeds("batch", "ct", "pile", "-o", "out", "--format", "nii.gz", "--jobs", "1")
    assert list(statuses()) == ["p1.nii.gz", "p1.nrrd", "p2.v1"]
    io_phantoms.assert_same(sitk.ReadImage("out/p2.v1.nii.gz"), io_phantoms.labels())


def test_a_killed_worker_loses_nothing_else():
    for number, name in enumerate(["fatal", "g", "unlucky"], 3):
        write_case(Path("cohort", name), number)
    done = run("batch", "ct", "cohort", "-o", "out", "--jobs", "2")
    assert done.status == 1 and "Failed fatal: Its worker was killed" in done.out
    assert statuses() == {"a": "done", "b": "done", "fatal": "failed", "g": "done", "unlucky": "done"}


def test_an_archive_that_was_not_unpacked_gets_a_row():
    for name in ("a.zip", "c.zip"):
        Path("cohort", name).write_bytes(b"PK")
    done = prostateseg.batch("ct", "cohort", "out", jobs=1)
    assert list(statuses().values()) == ["done", "done", "failed"] and "Unpack it" in done.text()


def test_an_interrupted_batch_has_a_row_for_every_case():
    def interrupt(stage, fraction):
        if fraction:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        prostateseg.batch("ct", "cohort", "out", jobs=1, progress=interrupt)
    assert statuses() == {"a": "done", "b": "failed"}


def test_a_dask_cluster_does_the_same_jobs():
    distributed = pytest.importorskip("distributed")
    write_case(Path("cohort/fatal"), 3)
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1"}
    with distributed.LocalCluster(
        scheduler_kwargs={"allowed_failures": 0, "dashboard_address": "127.0.0.1:0"}, **options
    ) as cluster:
        done = run("batch", "ct", "cohort", "-o", "out", "--scheduler", cluster.scheduler_address)
    assert "Failed fatal: Its worker was killed" in done.out, done.err
    assert statuses() == {"a": "done", "b": "done", "fatal": "failed"}
    io_phantoms.assert_same(prostateseg.read_result("cohort/a", "out/a.seg.nrrd").labels, io_phantoms.labels())


def test_a_dask_scheduler_that_lacks_prostateseg_is_told_so():
    pytest.importorskip("distributed")
    script = """
import asyncio, sys, distributed
sys.modules["prostateseg"] = None
async def serve():
    async with distributed.Scheduler(host="127.0.0.1", port=0, dashboard_address="127.0.0.1:0") as scheduler:
        print(scheduler.address, flush=True)
        await scheduler.finished()
asyncio.run(serve())
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as scheduler:
        try:
            message = refuses("batch", "ct", "cohort", "-o", "out", "--scheduler", scheduler.stdout.readline().strip())
        finally:
            scheduler.kill()
    assert re.search("scheduler at .* has no prostateseg. Install", message)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("absent -o out", "does not exist"),
        ("cohort -o cohort/out", "within the cohort"),
        ("cohort -o out --model cohort/a/ct.nii.gz", "not a prostateseg model"),
        ("cohort -o out --no-term colour", "not a term"),
        ("cohort -o out --jobs 0", "above 0"),
    ],
)
def test_refusals(command, cause):
    assert cause in refuses("batch", "ct", *command.split())
    assert not list(Path().rglob("out"))
