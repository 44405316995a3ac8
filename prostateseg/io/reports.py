"""The JSON report of a result."""

import json
from dataclasses import asdict
from typing import Any

from prostateseg.result import Result

FORMAT_VERSION = 1


def report_json(result: Result, batch: dict[str, Any] | None = None) -> bytes:
    """Return the file: all of a result but its images, and what a `batch` needs to know it again."""
    report = {
        "format_version": FORMAT_VERSION,
        "modality": result.modality,
        "flags": [asdict(flag) for flag in result.flags],
        "measurements": result.measurements,
        "confidence": result.confidence,
        "planes": [asdict(plane) for plane in result.planes],
        "axes": result.axes,
        "axes_given": result.axes_given,
        "cut_off": result.cut_off,
        "provenance": result.provenance,
    }
    if batch:
        report["batch"] = batch
    text = json.dumps(report, indent=2, default=lambda value: value.tolist())  # numpy's numbers and arrays
    return f"{text}\n".encode()
