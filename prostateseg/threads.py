"""The one place that decides how prostateseg uses threads. Importing it loads no library.

Two rules hold everywhere. A library is imported, and ITK is started, before threads share it. And where threads of
our own run, BLAS has one: its products here are small, and its threads would only fight ours.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock

THREADS = 2  # for the work on one scan
_BLAS_VARIABLE = "OPENBLAS_NUM_THREADS"

_lock = Lock()
_blas_limit = ExitStack()
_blas_limit_holders = 0


def thread_pool(workers: int | None = None) -> ThreadPoolExecutor:
    """Return a pool whose threads may use SimpleITK. Import whatever else they need before giving them work."""
    start_itk()
    return ThreadPoolExecutor(workers or THREADS)


def map_items[Given, Made](function: Callable[[str, Given], Made], items: Mapping[str, Given]) -> dict[str, Made]:
    """Return what a function makes of each name and its value, working on them side by side."""
    with thread_pool() as pool:
        return dict(zip(items, pool.map(function, items, items.values()), strict=True))


def start_itk() -> None:
    """Make ITK create its global objects, once. Two threads that do so together corrupt them, and crash the process."""
    with _lock:
        _use_itk_once()


@cache
def _use_itk_once() -> None:
    import SimpleITK as sitk

    sitk.Resample(sitk.Image(2, 2, 2, sitk.sitkFloat32))
    sitk.ImageFileReader().GetRegisteredImageIOs()


def blas_environment() -> dict[str, str]:
    """Return the variable that limits BLAS for good in a new process. The user's own value wins."""
    return {_BLAS_VARIABLE: os.environ.get(_BLAS_VARIABLE, "1")}


def start_blas_with_one_thread() -> None:
    """Limit BLAS for good, in a process that is ours and has not yet imported numpy."""
    os.environ.update(blas_environment())


def blas_started_with_one_thread() -> bool:
    """Return whether BLAS is limited for good, so that threads of our own pay without `one_blas_thread`."""
    return os.environ.get(_BLAS_VARIABLE) == "1"


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS in anyone's process, until the last thread that asked has finished.

    This needs threadpoolctl, which comes with scikit-learn. Slicer has neither, so CT does without.
    """
    from threadpoolctl import threadpool_limits

    global _blas_limit_holders
    with _lock:
        if not _blas_limit_holders:
            _blas_limit.enter_context(threadpool_limits(1, "blas"))
        _blas_limit_holders += 1
    try:
        yield
    finally:
        with _lock:
            _blas_limit_holders -= 1
            if not _blas_limit_holders:
                _blas_limit.close()
