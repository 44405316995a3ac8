"""What the commands show: a progress bar, and a result."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from prostateseg.cli.remedies import AT_THE_PROMPT
from prostateseg.cohort.tables import printable
from prostateseg.progress import Progress, silent
from prostateseg.result import Result
from prostateseg.trus.measure import in_words


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Show a bar that clears itself. A log file or a pipe gets none."""
    if not sys.stderr.isatty():
        yield silent
        return
    from tqdm import tqdm

    with tqdm(total=1.0, bar_format="{percentage:3.0f}% |{bar:30}| {elapsed} {desc}", leave=False) as bar:

        def show(stage: str, fraction: float) -> None:
            bar.n = min(fraction, 1.0)
            bar.set_description_str(stage)

        yield show


def show_result(result: Result) -> None:
    """Print each structure's size and confidence, and then the flags."""
    width = max(map(len, result.measurements), default=0) + 1
    for name, measured in result.measurements.items():
        confidence = f"   confidence {result.confidence[name]:.0%}" if name in result.confidence else ""
        if "ellipsoid_ml" in measured:
            print(f"{name}{confidence}\n{in_words(measured)}")
        else:
            print(printable(f"{name:<{width}}{measured['volume_ml']:7.1f} mL{confidence}"))
    for flag in result.flags:
        print(printable(f"Check: {flag.worded(AT_THE_PROMPT)}"))
