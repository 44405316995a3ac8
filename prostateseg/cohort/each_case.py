"""Doing the same work on each case in threads, so that one bad case costs no other."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from prostateseg.errors import InputError
from prostateseg.io.patients import failure_of
from prostateseg.progress import Progress
from prostateseg.threads import thread_pool

MOST_JOBS = 4  # unless more are asked for: each holds a scan in memory


def job_count(jobs: int | None) -> int:
    return jobs or min(os.cpu_count() or 1, MOST_JOBS)


def each_case[Outcome](
    work: Callable[[str, Path], Outcome],
    cases: Mapping[str, Path],
    failures: dict[str, InputError],
    jobs: int | None,
    progress: Progress,
    stage: str,
) -> Iterator[Outcome]:
    """Yield the outcomes in order. A case that raises is noted in `failures`.

    Threads share the model, and work under Slicer's launcher, where processes hang.
    """
    pool = thread_pool(job_count(jobs))
    try:
        futures = {name: pool.submit(work, name, folder) for name, folder in cases.items()}
        for done, name in enumerate(cases):
            progress(f"{stage} {done + 1} of {len(cases)}", done / len(cases))
            try:
                outcome = futures.pop(name).result()
            except ModuleNotFoundError:
                raise
            except Exception as error:
                failures[name] = failure_of(cases[name], error)
            else:
                yield outcome
    finally:
        pool.shutdown(cancel_futures=True)
