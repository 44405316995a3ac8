"""Contouring a whole cohort in worker processes, so that a bad case or a killed worker loses nothing else."""

import warnings
from collections import Counter
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from prostateseg import api
from prostateseg.cohort.batch_files import REPORT, BatchCase, Plan, sole_use_of
from prostateseg.cohort.batch_recipe import BatchRecipe
from prostateseg.cohort.each_case import job_count
from prostateseg.cohort.identity import files_stamp
from prostateseg.cohort.processes import in_workers
from prostateseg.cohort.settings import CtSettings, TrusSettings, settings_for, words
from prostateseg.cohort.summary import SUMMARY, BatchSummary, Done, Outcome, has_our_summary, summarised
from prostateseg.errors import InputError
from prostateseg.io.contours.exports import check_format
from prostateseg.io.discovery import find_scans
from prostateseg.io.formats import LABEL_SUFFIXES, AnyPath, stem_of, suffix_of
from prostateseg.io.patients import failure_of
from prostateseg.io.writing import check_target
from prostateseg.progress import Progress, silent


def batch(
    modality: str,
    cohort: AnyPath,
    output: AnyPath,
    *,
    model: AnyPath | None = None,
    atlas: AnyPath | None = None,
    structures: Iterable[str] | None = None,
    without: Iterable[str] = (),
    refine: bool = True,
    without_terms: Iterable[str] = (),
    svm: bool = True,
    axes: str | None = None,
    centre_mm: Sequence[float] | None = None,
    series: str | None = None,
    spacing_mm: Sequence[float] | None = None,
    protocol: AnyPath | None = None,
    suffix: str = ".seg.nrrd",
    preview: bool = False,
    names: api.NamesLike = None,
    force: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> BatchSummary:
    """Contour every scan in a folder. Run it again to resume.

    Parameters
    ----------
    modality : {"ct", "trus"}
        The kind of scan.
    cohort : path
        A folder of image files, DICOM folders or case folders, at any depth.
    output : path
        The folder, outside `cohort`, that gets each case's labels and report, and `summary.csv`.
    model, atlas : path, optional
        The clinic's CT model or ultrasound atlas, in place of the built-in one.
    structures : list of str, optional
        CT: contour only these.
    without : list of str
        CT: leave these structures out.
    refine : bool
        CT: False stops after the paper's fit.
    without_terms : list of str
        CT: the terms of the fit's cost to switch off.
    svm : bool
        Ultrasound: False leaves out the SVMs.
    axes : str, optional
        Ultrasound: where the files' i, j and k axes point, such as "LPS". By default they are found from each image.
    centre_mm : sequence of three floats, optional
        A point in the middle of every case's gland, in LPS millimetres.
    series : str, optional
        The DICOM series to take where a case has several: its number, description or UID.
    spacing_mm : sequence of three floats, optional
        The voxel size along the files' i, j and k axes, in place of their own.
    protocol : str or path, optional
        A shipped protocol's name, or a protocol file, whose targets and other derived structures are added.
    suffix : str
        The extension of the labels, which picks their format.
    preview : bool
        Also write a picture of each case that this run contours.
    names : path, optional
        A names file, with the clinic's names and colours for the structures.
    force : bool
        Contour every case again, and replace its labels with any edits to them.
    jobs : int, optional
        Worker processes. The default is one for each core, up to 4.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers then do the contouring.
    progress : callable, optional
        Called with a stage's name and the fraction done. An exception raised in it cancels the work.

    Returns
    -------
    BatchSummary
        The `rows` of `summary.csv`, and those of them that `failed`. A case that fails raises nothing.

    Raises
    ------
    InputError
        If the batch cannot start.
    """
    cohort, folder, names = Path(cohort).absolute(), Path(output).absolute(), api.as_names(names)
    ct = CtSettings(None if structures is None else words(structures), words(without), refine, words(without_terms))
    settings = replace(settings_for(modality, ct, TrusSettings(svm, axes)), centre_mm=centre_mm)
    suffix = _checked_suffix(suffix, bool(protocol))
    _check_folder(folder, cohort, force)
    model_path = Path(given).absolute() if (given := model or atlas) else None
    recipe = replace(BatchRecipe.of(model_path, settings, series, spacing_mm), protocol=api.as_protocol(protocol))
    sources = _sources(cohort)

    with sole_use_of(folder) as staging:
        plan = Plan(recipe, folder, staging, suffix, names, preview, force)
        cases = {name: BatchCase(name, source, plan) for name, source in sources.items()}
        outcomes = {name: outcome for name, case in cases.items() if (outcome := case.earlier_outcome())}
        waiting = {name: case for name, case in cases.items() if name not in outcomes}
        try:
            progress("Starting", len(outcomes) / len(cases))
            with closing(_contour_all(waiting, job_count(jobs), scheduler)) as finished:
                for name, outcome in finished:
                    outcomes[name] = outcome
                    progress(f"{len(outcomes)} of {len(cases)} cases", len(outcomes) / len(cases))
        except BaseException:
            if outcomes:
                stopped = InputError("The batch stopped before this case.")
                summarised({name: outcomes.get(name, stopped) for name in cases}, folder)
            raise
        return summarised({name: outcomes[name] for name in cases}, folder)


def _checked_suffix(given: str, with_protocol: bool) -> str:
    suffix = suffix_of(f"labels{given}")
    if suffix not in LABEL_SUFFIXES:
        raise InputError(f"{given!r} is not a format for a batch's labels. They are {', '.join(LABEL_SUFFIXES)}.")
    if with_protocol and suffix not in (".seg.nrrd", ".dcm"):
        raise InputError(f"A {suffix} label map has no place for a protocol's structures. Write .seg.nrrd or .dcm.")
    return suffix


def _check_folder(folder: Path, cohort: Path, force: bool) -> None:
    if not cohort.is_dir():
        raise InputError(f"{cohort} is not a folder." if cohort.exists() else f"{cohort} does not exist.")
    if folder.resolve().is_relative_to(cohort.resolve()):
        raise InputError(f"{folder} is within the cohort, where results would be taken for scans. Choose one outside.")
    check_target(folder / SUMMARY, force=True)
    if (folder / SUMMARY).exists() and not force and not has_our_summary(folder):
        raise InputError(f"{folder / SUMMARY} exists, and is not a batch's. Move it away, or write to another folder.")


def _sources(cohort: Path) -> dict[str, Path]:
    """Return each scan by the name of its results: its path in the cohort, less an extension that is not needed."""
    named: dict[Path, tuple[str, str]] = {}
    for path in find_scans([cohort]):
        relative = Path(cohort.resolve().name) if path == cohort else path.relative_to(cohort)
        bare = relative if path.is_dir() else relative.with_name(stem_of(relative))
        named[path] = relative.as_posix(), bare.as_posix()
    uses = Counter(short.casefold() for _, short in named.values())
    return {short if uses[short.casefold()] == 1 else whole: path for path, (whole, short) in named.items()}


def _contour_all(
    cases: Mapping[str, BatchCase], workers: int, scheduler: str | None
) -> Generator[tuple[str, Outcome], None, None]:
    """Have workers contour the cases, and put each one's files in place as it comes."""
    if not cases:
        return
    with closing(in_workers(run, cases, workers, scheduler)) as outcomes:
        for name, outcome in outcomes:
            if isinstance(outcome, Done) and not outcome.resumed:
                try:
                    cases[name].publish(outcome)
                except (InputError, OSError) as error:
                    outcome = failure_of(cases[name].source, error)
            yield name, outcome or InputError("Its worker was killed, perhaps for want of memory.")


def run(case: BatchCase) -> Outcome:
    """Contour one case, in a worker, as far as the staging folder."""
    warnings.filterwarnings("ignore", module="pydicom")  # they can quote a patient's details
    try:
        stamp, scan = files_stamp(case.source), case.plan.recipe.read(case.source)
        if earlier := case.earlier_outcome(scan):
            return earlier
        check_format(case.path(case.plan.suffix), scan)
        for suffix in (*case.suffixes, REPORT):
            check_target(case.path(suffix), force=True, inputs=scan.files)
        return case.stage(case.plan.recipe.contour(scan), scan, stamp)
    except Exception as error:
        return failure_of(case.source, error)
