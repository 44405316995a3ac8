"""The `prostateseg` command. Nothing heavy is imported until the arguments have been understood."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from prostateseg.cli.parser import parse
from prostateseg.cli.remedies import AT_THE_PROMPT
from prostateseg.errors import explain
from prostateseg.threads import start_blas_with_one_thread


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show fails nothing
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, so that partial files are removed
    warnings.filterwarnings("ignore", module="pydicom")  # they can quote a patient's details
    start_blas_with_one_thread()
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        module, function = arguments.run
        if module == "scans":  # spare a short run the last search for garbage, which PyTorch's libraries rely on
            atexit.register(gc.freeze)
        return getattr(import_module(f"prostateseg.cli.{module}"), function)(arguments)
    except KeyboardInterrupt:
        print("prostateseg: cancelled.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # whoever read the table, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if os.environ.get("PROSTATESEG_DEBUG"):
            raise
        print(f"prostateseg: {explain(error, AT_THE_PROMPT)}", file=sys.stderr)
        return 1
