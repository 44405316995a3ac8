"""Contouring a whole cohort in worker processes, so that a bad case or a killed worker loses nothing else.

A case's labels are written last, so a case that has them is done. They are never written again without `force`:
someone may have edited them since.
"""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from prostateseg import api
from prostateseg.cohort.identity import digest, files_stamp, scan_digest
from prostateseg.cohort.jobs import job_count
from prostateseg.cohort.tables import csv_bytes, printable
from prostateseg.errors import InputError
from prostateseg.failures import explain
from prostateseg.io.cases import find_scans
from prostateseg.io.formats import AnyPath, label_suffix, stem_of
from prostateseg.io.images import read_scan
from prostateseg.io.labels import check_format
from prostateseg.io.models import load_model
from prostateseg.io.names import Names
from prostateseg.io.output import atomic, check_target
from prostateseg.io.results import report
from prostateseg.model import Model
from prostateseg.outputs import save
from prostateseg.progress import Progress, silent
from prostateseg.scan import Scan

SUMMARY = "summary.csv"
FIRST_COLUMNS = ("case", "status", "error", "flags", "labels")

Row = dict[str, Any]


@dataclass(frozen=True)
class Batch:
    rows: list[Row]  # as in summary.csv; the status is "done" or "failed"
    resumed: int  # how many were done by an earlier run

    @property
    def failed(self) -> list[Row]:
        return [row for row in self.rows if row["status"] != "done"]

    def text(self) -> str:
        lines = [f"Check {row['case']}: {row['flag_messages']}" for row in self.rows if row.get("flags")]
        lines += [f"Failed {row['case']}: {row['error']}" for row in self.failed]
        new = len(self.rows) - len(self.failed) - self.resumed
        lines.append(f"Contoured: {new}. Already done: {self.resumed}. Failed: {len(self.failed)}.")
        return "\n".join(map(printable, lines))


@dataclass(frozen=True)
class Job:
    """All that a worker needs for one case. Paths are absolute, as a cluster's workers run elsewhere."""

    name: str
    source: Path
    folder: Path
    suffix: str
    modality: str
    model: Path | None
    settings: Mapping[str, Any]  # for contour_ct or contour_trus
    series: str | None
    spacing_mm: Sequence[float] | None
    recipe: str  # a digest of all that decides the contours
    names: Names
    preview: bool
    force: bool

    def path(self, suffix: str) -> Path:
        return self.folder / f"{self.name}{suffix}"

    def read(self) -> Scan:
        choice: dict[str, Any] = {"series": self.series, "spacing_mm": self.spacing_mm, "modality": self.modality}
        return read_scan(self.source, prefer_contoured=self.series is None, **choice)


def batch(
    modality: str,
    cohort: AnyPath,
    output: AnyPath,
    *,
    model: AnyPath | None = None,
    atlas: AnyPath | None = None,
    suffix: str = ".seg.nrrd",
    preview: bool = False,
    names: api.NamesLike = None,
    series: str | None = None,
    spacing_mm: Sequence[float] | None = None,
    force: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
    **settings: Any,
) -> Batch:
    """Contour every scan in a folder, with the `settings` of contour_ct or contour_trus. Run it again to resume."""
    cohort, folder, names = Path(cohort).absolute(), Path(output).absolute(), api.as_names(names)
    if modality not in ("ct", "trus"):
        raise InputError(f"The modality must be ct or trus, not {modality!r}.")
    suffix = label_suffix(f"labels{suffix}")
    _check_folder(folder, cohort, force)
    model_path = Path(given).absolute() if (given := model or atlas) else None
    if settings.get("without_terms"):
        api.terms_without(settings["without_terms"])
    changed = sorted((key, value) for key, value in settings.items() if value not in (None, True, (), []))
    site = load_model(model_path, modality).provenance.get("site_id")
    recipe = digest(json.dumps([modality, site, changed, series, spacing_mm], default=list))
    every = [
        Job(
            name,
            source,
            folder,
            suffix,
            modality,
            model_path,
            settings,
            series,
            spacing_mm,
            recipe,
            names,
            preview,
            force,
        )
        for name, source in _sources(cohort).items()
    ]

    rows = {job.name: row for job in every if (row := _known_row(job))}
    resumed = sum(row["status"] == "done" for row in rows.values())
    try:
        progress("Starting", len(rows) / len(every))
        for row in _in_workers([job for job in every if job.name not in rows], job_count(jobs), scheduler):
            resumed += row.pop("resumed", False)
            rows[row["case"]] = row
            progress(f"{len(rows)} of {len(every)} cases", len(rows) / len(every))
    finally:
        ordered = [rows.get(job.name) or _failed(job, "The batch stopped before this case.") for job in every]
        if rows:
            columns = list(dict.fromkeys([*FIRST_COLUMNS, *(column for row in ordered for column in row)]))
            with atomic(folder / SUMMARY, force=True) as temporary:
                temporary.write_bytes(csv_bytes(columns, ordered))
    for place in {job.path("").parent for job in every}:
        for leftover in place.glob(".partial-*.*"):  # of a worker that was killed as it wrote
            leftover.unlink(missing_ok=True)
    return Batch(ordered, resumed)


def _check_folder(folder: Path, cohort: Path, force: bool) -> None:
    if not cohort.is_dir():
        raise InputError(f"{cohort} is not a folder." if cohort.exists() else f"{cohort} does not exist.")
    if folder.resolve().is_relative_to(cohort.resolve()):
        raise InputError(f"{folder} is within the cohort, where results would be taken for scans. Choose one outside.")
    summary = folder / SUMMARY
    is_ours = summary.is_file() and ",".join(FIRST_COLUMNS).encode() in summary.read_bytes()[:100]
    check_target(summary, force=force or is_ours)


def _sources(cohort: Path) -> dict[str, Path]:
    """Each scan by the name of its results. That depends on no other case, so a cohort can grow between runs."""
    paths = find_scans([cohort])
    whole = {cohort.resolve().name if path == cohort else path.relative_to(cohort).as_posix(): path for path in paths}
    short = {
        name: name if path.is_dir() else str(Path(name).with_name(stem_of(name)).as_posix())
        for name, path in whole.items()
    }
    uses = Counter(name.casefold() for name in short.values())
    return {short[name] if uses[short[name].casefold()] == 1 else name: path for name, path in whole.items()}


def _known_row(job: Job, scan: Scan | None = None) -> Row | None:
    """The row of a case that an earlier run did. None if it is yet to do, or if it takes the scan to tell."""
    labels = job.path(job.suffix)
    if job.force or not labels.exists():
        return None
    try:
        saved = json.loads(job.path(".json").read_bytes())
        made = saved["provenance"]["batch"]
        if made["recipe"] != job.recipe:
            cause = "was made with another model or other settings"
        elif made["files"] == files_stamp(job.source) or (scan and made["scan"] == scan_digest(scan.image)):
            return _row(job, saved)
        elif scan is None:
            return None
        else:
            cause = "was made from another scan"
    except (OSError, ValueError, KeyError, TypeError, InputError):
        cause = "exists without its report"
    return _failed(job, f"{labels.name} {cause}, and was left as it is. Move it away, or use --force.")


def _row(job: Job, saved: Mapping[str, Any]) -> Row:
    flags = saved["flags"]
    row = {"case": job.name, "status": "done", "labels": job.name + job.suffix}
    row["flags"] = " ".join(dict.fromkeys(flag["code"] for flag in flags))
    row |= {f"{organ}_{key}": value for organ, found in saved["measurements"].items() for key, value in found.items()}
    row |= {f"{organ}_confidence": value for organ, value in saved["confidence"].items()}
    return row | {"flag_messages": " ".join(flag["message"] for flag in flags)}


def _failed(job: Job, why: str) -> Row:
    return {"case": job.name, "status": "failed", "error": why}


@lru_cache(maxsize=1)
def _model(path: Path | None, modality: str, recipe: str) -> Model:
    """Loaded once in a worker, which may outlive the batch: the recipe tells a file that was trained again."""
    return load_model(path, modality)


def run(job: Job) -> Row:
    """Do one case."""
    try:
        stamp, scan = files_stamp(job.source), job.read()
        if row := _known_row(job, scan):
            return row | {"resumed": row["status"] == "done"}
        labels, model = job.path(job.suffix), _model(job.model, job.modality, job.recipe)
        check_format(labels, scan)
        if job.modality == "ct":
            result = api.contour_ct(scan, model=model, **job.settings)
        else:
            result = api.contour_trus(scan, atlas=model, **job.settings)
        result.provenance["batch"] = {"recipe": job.recipe, "files": stamp, "scan": scan_digest(scan.image)}
        if job.force:  # so that old labels never stand beside a new report
            check_target(labels, force=True, inputs=scan.files)
            labels.unlink(missing_ok=True)
        save(result, scan, report=job.path(".json"), preview=job.path(".png") if job.preview else None, force=True)
        save(result, scan, labels, names=job.names)
        return _row(job, report(result))
    except Exception as error:
        return _failed(job, explain(error))


def _in_workers(jobs: list[Job], count: int, scheduler: str | None) -> Iterator[Row]:
    """A row for each job. A dead worker ends the whole pool, so the jobs that were under way are then tried alone."""
    if not jobs:
        return
    from joblib import Parallel, delayed

    waiting = {job.name: job for job in jobs}
    with _backend(count, scheduler) as (count, deaths):
        alone = 0
        while waiting:
            share = list(waiting.values())[: 1 if alone or count == 1 else None]
            alone = max(alone - 1, 0)
            # Given one job at a time, joblib would run it in this process, which a crash would take down.
            pool = Parallel(max(count, 2), return_as="generator_unordered", batch_size=1)
            try:
                for row in pool(delayed(run)(job) for job in share):
                    del waiting[row["case"]]
                    yield row
            except deaths:
                if len(share) > 1:
                    alone = count
                else:
                    yield _failed(waiting.pop(share[0].name), "Its worker was killed, perhaps for want of memory.")


@contextmanager
def _backend(count: int, scheduler: str | None) -> Iterator[tuple[int, type[Exception]]]:
    """Set where joblib sends jobs. Gives how many run at once, and what a worker's death raises."""
    from joblib import parallel_config

    if scheduler is None:
        with parallel_config("loky"):
            yield count, BrokenExecutor
        return
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError('A cluster needs Dask. Install it with: pip install "prostateseg[cluster]"') from None
    try:
        client = Client(scheduler, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler}. Give an address like tcp://host:8786.") from error
    with client, parallel_config("dask", wait_for_workers_timeout=60):
        yield max(sum(client.nthreads().values()), 2), KilledWorker
