"""Doing work in other processes, here or on a Dask cluster, so that one that dies costs only its own item."""

import os
import signal
import threading
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import BrokenExecutor, as_completed
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

from prostateseg import __version__
from prostateseg.errors import InputError
from prostateseg.threads import blas_environment

Work = Callable[[Any], Any]
Outcomes = Generator[tuple[str, Any], None, None]  # by name, as they come; those whose worker died are left out

CONNECT_S, FIRST_WORKER_S = 10, 120


def in_workers[Item, Outcome](
    work: Callable[[Item], Outcome], items: Mapping[str, Item], count: int, scheduler: str | None
) -> Generator[tuple[str, Outcome | None], None, None]:
    """Yield each item's name and outcome, or None if it kills its worker.

    A death also ends the items beside it, so the `count` that were under way are then tried one at a time.
    """
    waiting, suspects = dict(items), list[str]()
    with nullcontext(partial(_here, count)) if scheduler is None else _cluster(scheduler) as pool:
        while waiting:
            share = {suspects[0]: waiting[suspects[0]]} if suspects else dict(waiting)
            with closing(pool(work, share)) as outcomes:
                for name, outcome in outcomes:
                    del waiting[name]
                    yield name, outcome
            if not suspects:
                suspects = list(waiting)[:count]
            elif (suspect := suspects.pop(0)) in waiting:
                del waiting[suspect]
                yield suspect, None


def _here(count: int, work: Work, items: Mapping[str, Any]) -> Outcomes:
    # Unlike the standard library's, these workers do not run the user's script again as they start.
    from joblib.externals.loky import ProcessPoolExecutor

    lifeline, held_end = Pipe(duplex=False)
    # A worker imports numpy before its initializer runs, so BLAS is limited through its environment.
    executor = ProcessPoolExecutor(
        min(count, len(items)), initializer=_start_worker, initargs=(lifeline,), env=blas_environment()
    )
    futures = {}
    with lifeline, held_end:
        try:
            with suppress(BrokenExecutor):
                for name, item in items.items():
                    futures[executor.submit(work, item)] = name
            for future in as_completed(futures):
                if not isinstance(future.exception(), BrokenExecutor):
                    yield futures[future], future.result()
        finally:
            executor.shutdown(kill_workers=not all(future.done() for future in futures))


def _start_worker(lifeline: Connection) -> None:
    """Make this worker end with the process that holds the pipe's other end, which any system closes when it dies."""

    def end_with_parent() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv()
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C reaches every process, and the parent ends the workers


@contextmanager
def _cluster(scheduler: str) -> Iterator[Callable[[Work, Mapping[str, Any]], Outcomes]]:
    try:
        import distributed
    except ImportError:
        raise InputError("A cluster needs Dask. Install it with: pip install distributed") from None
    try:
        client = distributed.Client(scheduler, timeout=CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler}. Give an address like tcp://host:8786.") from error

    def pool(work: Work, items: Mapping[str, Any]) -> Outcomes:
        names = dict(zip(client.map(work, list(items.values()), pure=False), items, strict=True))
        for future in distributed.as_completed(names, loop=client.loop):
            with suppress(distributed.KilledWorker):
                yield names[future], future.result()

    with client:
        _check_installed(client, scheduler)
        yield pool


def _check_installed(client: Any, scheduler: str) -> None:
    """Refuse a cluster that lacks this version. The scheduler needs it too, to unpack the work."""

    def installed() -> str:  # nested, so that it travels as code and needs nothing installed
        try:
            import prostateseg
        except ImportError:
            return "no prostateseg"
        return f"prostateseg {prostateseg.__version__}"

    def check(where: str, found: str) -> None:
        if found != f"prostateseg {__version__}":
            raise InputError(f"{where} has {found}. Install {__version__} on the scheduler and on every worker.")

    check(f"The Dask scheduler at {scheduler}", client.run_on_scheduler(installed))
    try:
        client.wait_for_workers(1, FIRST_WORKER_S)
    except TimeoutError:
        raise InputError(f"The Dask scheduler at {scheduler} has no workers.") from None
    for address, found in client.run(installed).items():
        check(f"The Dask worker at {address}", found)
