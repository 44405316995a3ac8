"""The record of how a result was made."""

import platform
import time
from typing import Any

import numpy as np
import scipy
import SimpleITK as sitk

from prostateseg import __version__
from prostateseg.model import Model
from prostateseg.progress import Progress, silent
from prostateseg.protocols.files import Protocol
from prostateseg.result import Result
from prostateseg.scan import Scan


class Clock:
    """Passes progress on, and times each stage."""

    def __init__(self, progress: Progress = silent) -> None:
        self._progress = progress
        self._starts: list[tuple[str, float]] = []
        self("Reading", 0.0)

    def __call__(self, stage: str, fraction: float) -> None:
        self._starts.append((stage, time.perf_counter()))
        self._progress(stage, fraction)

    def seconds(self) -> dict[str, float]:
        """Return the time that each stage has taken so far, and their total."""
        ends = [start for _, start in self._starts[1:]] + [time.perf_counter()]
        spent: dict[str, float] = {}
        for (stage, start), end in zip(self._starts, ends, strict=True):
            spent[stage] = spent.get(stage, 0) + end - start
        spent["total"] = sum(spent.values())
        return {stage: round(seconds, 3) for stage, seconds in spent.items()}


def stamped(
    result: Result, scan: Scan, model: Model | None, settings: dict[str, Any], clock: Clock, protocol: Protocol | None
) -> Result:
    """Add the versions, model, settings and timings to a result's provenance."""
    versions = {"prostateseg": __version__, "python": platform.python_version()}
    versions |= {library.__name__: library.__version__ for library in (np, scipy, sitk)}
    result.provenance |= {
        "versions": versions,
        "model": _model_summary(model) if model else None,
        "settings": settings | ({"protocol": protocol.name} if protocol else {}),
        "scan": {"size": scan.image.GetSize(), "spacing_mm": scan.image.GetSpacing()},
        "timings_s": clock.seconds(),
    }
    return result


def _model_summary(model: Model) -> dict[str, Any]:
    """Return which model this is, in a few fields."""
    return {"site_cases": len(model.site), "weights_id": model.weights_id} | model.provenance
