"""No library is first used by two threads at once, and BLAS gets its threads back."""

import subprocess
import sys
from pathlib import Path

import pytest
import SimpleITK as sitk
from threadpoolctl import threadpool_info, threadpool_limits

from prostateseg import threads
from prostateseg.cohort.processes import in_workers
from prostateseg.simulate import ct, trus

# It needs a process of its own, in which nothing has been imported or run yet.
FIRST_USES = """
import sys, threading
import SimpleITK as sitk

def note(what):
    print("main" if threading.current_thread() is threading.main_thread() else "other", what)

def noting(function):
    return lambda *args, **options: note("ITK") or function(*args, **options)

sys.addaudithook(lambda event, args: event == "import" and note("import"))
demons = sitk.FastSymmetricForcesDemonsRegistrationFilter
sitk.Resample, demons.Execute = noting(sitk.Resample), noting(demons.Execute)

from prostateseg.cli import main

sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.parametrize("modality", ["ct", "trus"])
def test_a_commands_threads_import_nothing_and_find_itk_started(modality, tmp_path):
    image, _ = ct.patient(4) if modality == "ct" else trus.patient(4, 1.2, end_fire=False)
    sitk.WriteImage(image, tmp_path / "scan.nii.gz")
    command = [sys.executable, "-c", FIRST_USES, modality, tmp_path / "scan.nii.gz", "-o", tmp_path / "labels.nrrd"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True)
    uses = done.stdout.splitlines()
    assert "main import" in uses and "other import" not in uses
    assert uses.index("main ITK") < uses.index("other ITK")


def test_blas_is_limited_until_the_last_of_overlapping_runs_ends():
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    first, second = threads.one_blas_thread(), threads.one_blas_thread()
    with threadpool_limits(2, "blas"):
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert blas_threads() == {1}
        assert blas_threads() == {2}


def test_a_worker_has_one_blas_thread_when_started_from_anyones_python(monkeypatch):
    def blas_threads(_):
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    assert dict(in_workers(blas_threads, {"case": None}, 1, None)) == {"case": {1}}
