"""A case's files in a batch's folder: which of them a batch wrote, and putting new ones there so that none is lost.

Workers write only to a hidden staging folder. The batch, which holds the folder's lock, puts their files in place.
A case's report says under `batch` what its files were made from, and a case with its labels is done.
"""

import json
import math
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from prostateseg.api.saving import save
from prostateseg.cohort.batch_recipe import BatchRecipe
from prostateseg.cohort.identity import files_stamp, fingerprint, scan_digest
from prostateseg.cohort.summary import Done, Outcome
from prostateseg.errors import InputError
from prostateseg.grid import Grid
from prostateseg.io.contours.names import Names
from prostateseg.io.contours.rois import series_key
from prostateseg.io.formats import LABEL_SUFFIXES
from prostateseg.io.reports import report_json
from prostateseg.io.writing import atomic, locked, remove_abandoned, write_bytes
from prostateseg.result import Result
from prostateseg.scan import POSITION_TOLERANCE_MM, Scan

REPORT, PICTURE = ".json", ".png"
LOCK = ".batch-lock"
_STAGING_NAMES = ".staging-" + "[0-9a-f]" * 8
_OUTPUTS = (*LABEL_SUFFIXES, PICTURE)


@dataclass(frozen=True)
class Plan:
    """What all of a batch's cases share. Paths are absolute, as a cluster's workers run elsewhere."""

    recipe: BatchRecipe
    folder: Path
    staging: Path
    suffix: str
    names: Names
    preview: bool
    force: bool


@dataclass(frozen=True)
class Origin:
    """What a case's files were made from."""

    recipe: str  # its key
    files: str  # the stamp of the scan's files
    scan: str  # the digest of its voxels
    outputs: Mapping[str, str]  # the digest of each file as it was written, by suffix
    series: str  # the key of its DICOM series, if it has one
    box_mm: list[list[float]]  # its lowest and highest x, y and z

    @classmethod
    def in_report(cls, report: Mapping[str, Any]) -> Self:
        """Return what a report says, as this version or 0.1.0 wrote it."""
        if "batch" in report:
            return cls(**report["batch"])
        # 0.1.0 listed no files. Any of these may be its labels, and none is known well enough to be deleted.
        return cls(**report["provenance"]["batch"], outputs=dict.fromkeys(_OUTPUTS, ""), series="", box_mm=[])

    def is_of(self, scan: Scan) -> bool:
        """Tell whether the files suit a scan. Its voxels may be the same after its spacing or UIDs were mended."""
        same_series = len({self.series, series_key(scan)} - {""}) < 2
        same_place = not self.box_mm or np.allclose(self.box_mm, _box_mm(scan), rtol=0, atol=POSITION_TOLERANCE_MM)
        return same_series and same_place and self.scan == scan_digest(scan.image)


def _box_mm(scan: Scan) -> list[list[float]]:
    return np.sort(Grid.of(scan.image).corners_mm(), axis=0)[[0, -1]].round(3).tolist()


@contextmanager
def sole_use_of(folder: Path) -> Iterator[Path]:
    """Keep other batches out of a folder, and give a staging folder in it."""
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder / LOCK, f"Another batch is writing to {folder}. Wait for it, or choose another folder."):
        try:
            yield folder / f".staging-{secrets.token_hex(4)}"
        finally:
            remove_abandoned(folder, _STAGING_NAMES, after_s=-math.inf)  # this batch's, and those of killed ones


@dataclass(frozen=True)
class BatchCase:
    """One scan of a batch, and its files."""

    name: str
    source: Path
    plan: Plan

    def path(self, suffix: str) -> Path:
        return self.plan.folder / f"{self.name}{suffix}"

    def _staged(self, suffix: str) -> Path:
        return self.plan.staging / f"{self.name}{suffix}"

    @property
    def suffixes(self) -> list[str]:
        """Those of the files that this batch writes, but for the report."""
        return [self.plan.suffix, PICTURE] if self.plan.preview else [self.plan.suffix]

    def earlier_outcome(self, scan: Scan | None = None) -> Outcome | None:
        """Return why the case must not be contoured. None means that it is to do, or that it takes the scan to tell."""
        if self.plan.force:
            return None
        report, origin = self._earlier()
        ours = {REPORT, *origin.outputs} if origin else set()
        # With no report, labels of any format are someone else's result for this case.
        wanted = [*self.suffixes, REPORT, *(() if origin else LABEL_SUFFIXES)]
        if theirs := [suffix for suffix in wanted if suffix not in ours and self.path(suffix).exists()]:
            return self._left_alone(theirs[0], "is not known to be from a batch")
        labels = [suffix for suffix in LABEL_SUFFIXES if suffix in ours]
        if origin is None or not labels:
            return None
        if not self.plan.recipe.made(origin.recipe):
            return self._left_alone(labels[0], "was made with another model or other settings")
        if scan is None and not self._has_stamp(origin.files):
            return None
        if scan is not None and not origin.is_of(scan):
            return self._left_alone(labels[0], "was made from another scan")
        return Done(self.name + self.plan.suffix, report, resumed=True) if self.plan.suffix in labels else None

    def stage(self, result: Result, scan: Scan, stamp: str) -> Done:
        """Write the case's new files to the staging folder."""
        picture = self._staged(PICTURE) if self.plan.preview else None
        save(result, scan, self._staged(self.plan.suffix), preview=picture, names=self.plan.names, force=True)
        outputs = {suffix: fingerprint(self._staged(suffix).read_bytes()) for suffix in self.suffixes}
        _, earlier = self._earlier()
        if earlier and not self.plan.force and earlier.outputs.keys() - {PICTURE}:  # one more format of one result
            outputs = {**earlier.outputs, **outputs}
        origin = Origin(self.plan.recipe.key, stamp, scan_digest(scan.image), outputs, series_key(scan), _box_mm(scan))
        report = report_json(result, batch=asdict(origin))
        write_bytes(self._staged(REPORT), report, force=True)
        return Done(self.name + self.plan.suffix, json.loads(report))

    def publish(self, done: Done) -> None:
        """Put the staged files in place, in such an order that no stop leaves labels beside another run's report."""
        _, earlier = self._earlier()
        labels, companions = self.plan.suffix, [REPORT, PICTURE] if self.plan.preview else [REPORT]
        # New labels come last, as they mark the case as done. Old ones are replaced while no report vouches for them.
        first, last = ([], companions) if self.path(labels).exists() else (companions, [])
        with _set_aside(self.path(REPORT), self._staged(".earlier")):
            for suffix in first:
                self._put(suffix)
            self._put(labels, self.plan.force)
        for suffix in last:
            self._put(suffix)
        current, before = done.report["batch"]["outputs"], earlier.outputs if earlier else {}
        for suffix, as_written in before.items():
            if suffix not in current and fingerprint(self.path(suffix).read_bytes()) == as_written:
                self.path(suffix).unlink()  # an outdated file that a batch wrote and nobody has edited

    def _put(self, suffix: str, force: bool = True) -> None:
        with atomic(self.path(suffix), force=force) as temporary:
            shutil.copyfile(self._staged(suffix), temporary)
        with suppress(OSError):  # the staging folder goes at the end in any case
            self._staged(suffix).unlink()

    def _earlier(self) -> tuple[dict[str, Any], Origin | None]:
        """Return the report that a batch left, and its origin with only the outputs that are still there."""
        try:
            report = json.loads(self.path(REPORT).read_bytes())
            origin = Origin.in_report(report)
            present = [suffix for suffix in _OUTPUTS if suffix in origin.outputs and self.path(suffix).exists()]
            return report, replace(origin, outputs={suffix: origin.outputs[suffix] for suffix in present})
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return {}, None

    def _has_stamp(self, stamp: str) -> bool:
        with suppress(OSError, InputError):  # reading the scan will say what is wrong
            return files_stamp(self.source) == stamp
        return False

    def _left_alone(self, suffix: str, cause: str) -> InputError:
        # Forcing is not offered, as it would discard the edits to every other case.
        advice = "Move it away, or write to another folder."
        return InputError(f"{self.path(suffix).name} {cause}, and was left as it is. {advice}")


@contextmanager
def _set_aside(path: Path, place: Path) -> Iterator[None]:
    """Move a file, if there is one, out of the way, and back again if the block fails."""
    with suppress(FileNotFoundError):
        path.replace(place)
    try:
        yield
    except BaseException:
        with suppress(FileNotFoundError):
            place.replace(path)
        raise
