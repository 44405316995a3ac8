"""Contouring in a process of its own, so that a series that crashes a decoder costs no other.

The process only reads. It hands the structure set back, so it can do no harm if it outlives a killed node.
"""

import multiprocessing
import signal
import warnings
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from prostateseg.errors import InputError, as_input_error
from prostateseg.modalities import CT
from prostateseg.node.settings import Settings

_LONGEST_S = 900  # for one series, or for starting
_TRIES = 2

Contoured = tuple[bytes, list[str]]  # the RTSTRUCT's file, and its flags' codes


class Request(NamedTuple):
    """One series to contour."""

    files: list[Path]
    replaces: str  # an earlier structure set's UID, or empty
    unfinished: bool  # whether its sender never said that it had sent them all


class Worker:
    """The node's end of that process. It raises InputError at once if the model, names or protocol are unusable."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._start()

    def contour(self, request: Request) -> Contoured | InputError:
        """Return a series' structure set, or why there is none."""
        for _ in range(_TRIES):
            with suppress(EOFError, OSError):
                self._pipe.send(request)
                if self._pipe.poll(_LONGEST_S):
                    return self._pipe.recv()
            self.stop()
            self._start()
        return InputError("Contouring crashed or never ended, twice. The computer may lack the memory for this series.")

    def stop(self) -> None:
        """End the process."""
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")  # a fork would inherit the threads' locks and the listening port
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(self._settings, theirs), daemon=True)
        self._process.start()
        theirs.close()
        if refusal := self._pipe.recv():
            raise refusal


def _serve(settings: Settings, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the node stops us
    warnings.simplefilter("ignore")  # pydicom's quote the values that they are about
    with suppress(EOFError, OSError):  # the node has gone
        try:
            contour = _prepared(settings)
        except Exception as error:
            pipe.send(as_input_error(error))
            return
        pipe.send(None)
        while True:
            request = pipe.recv()
            try:
                answer: Contoured | InputError = contour(request)
            except Exception as error:
                answer = InputError(as_input_error(error).cause)  # a new one, without frames that hold the scan
            pipe.send(answer)


def _prepared(settings: Settings) -> Callable[[Request], Contoured]:
    """Load all that contouring needs, and return the function that does it."""
    from pydicom import Dataset

    from prostateseg.api import as_model, as_names, as_protocol, contour_ct
    from prostateseg.ct import pipeline  # noqa: F401  # now, and not while the first patient waits
    from prostateseg.io.contours.exports import structure_set_of
    from prostateseg.io.dicom.series import read_series
    from prostateseg.io.patients import naming_no_patient
    from prostateseg.result import Flag, has_flag
    from prostateseg.scan import Scan

    model, names = as_model(settings.model, CT.key), as_names(settings.names)
    protocol = as_protocol(settings.protocol)

    def contour(request: Request) -> Contoured:
        scan = read_series(request.files)
        with naming_no_patient([scan.patient]):
            try:
                return contour_scan(scan, request)
            except Exception as error:  # a library's words may quote the patient too
                raise as_input_error(error) from None

    def contour_scan(scan: Scan, request: Request) -> Contoured:
        if scan.has_gap:
            raise InputError("Slices are missing between others. It will be contoured if they come.")
        result = contour_ct(scan, model=model, protocol=protocol)
        count = len(scan.slice_levels_mm())
        if request.unfinished:
            if has_flag(result.flags, "cut_off"):
                raise InputError("Its transfer broke off, and an organ is cut off. It waits for the rest.")
            message = f"The sender never said that it had finished. Check that the series has just {count} slices."
            result.flags.append(Flag("unfinished_transfer", message))
        if request.replaces:  # in words, because few planning systems show a predecessor
            message = f"This is drawn on {count} slices, and replaces the earlier structure set {request.replaces}."
            result.flags.append(Flag("replaces_earlier", message))
        earlier, file = Dataset(), BytesIO()
        earlier.SOPInstanceUID = request.replaces
        structure_set_of(result, scan, names=names, replaces=earlier if request.replaces else None).save_as(file)
        return file.getvalue(), sorted({flag.code for flag in result.flags})

    return contour
