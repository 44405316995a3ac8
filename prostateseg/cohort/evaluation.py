"""Scoring contours against a clinic's references."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from prostateseg import api, metrics
from prostateseg.api.inputs import paths_among
from prostateseg.cohort.each_case import each_case
from prostateseg.cohort.findings import MAIN, Evaluation, ScoreRow, read_scores
from prostateseg.cohort.holding_out import Validation
from prostateseg.cohort.limits import read_limits
from prostateseg.cohort.methods import Contours, Method, contouring, finished_labels
from prostateseg.cohort.reading import Folders, Reader, case_folders, nothing_usable
from prostateseg.cohort.settings import CtSettings, TrusSettings, settings_for, words
from prostateseg.cohort.verdicts import Score, calibration_power
from prostateseg.errors import InputError, Remedy
from prostateseg.io.cases import Case
from prostateseg.io.formats import AnyPath
from prostateseg.io.images import read_scan
from prostateseg.io.writing import atomic, check_target
from prostateseg.progress import Progress, part_of, silent
from prostateseg.result import Result

SCORES, REPORT = "scores.csv", "report.html"
PICTURED = 5  # the worst cases
LEARNING_SHARE, TUNING_SHARE = 0.3, 0.95  # of the progress bar


def evaluate(
    cases: Folders,
    output: AnyPath | None = None,
    *,
    labels: AnyPath | None = None,
    labels_names: api.NamesLike = None,
    model: api.ModelLike = None,
    modality: str | None = None,
    leave_one_out: bool = False,
    folds: int | None = None,
    fine_tune: bool = False,
    refine: bool = True,
    without_terms: Iterable[str] = (),
    svm: bool = True,
    axes: str | None = None,
    spacing_mm: Sequence[float] | None = None,
    paper_tables: bool = False,
    compare: AnyPath | None = None,
    tolerance_mm: float = metrics.TOLERANCE_MM,
    limits: AnyPath | None = None,
    names: api.NamesLike = None,
    force: bool = False,
    jobs: int | None = None,
    progress: Progress = silent,
) -> Evaluation:
    """Score finished labels, or what a model draws, against the reference contours in case folders.

    Parameters
    ----------
    cases : path or list of paths
        Case folders, or folders with cases below them. Each holds a scan and its reference contours.
    output : path, optional
        The folder that gets `scores.csv` and `report.html`. Without it, nothing is written.
    labels : path, optional
        Finished labels to score: a file for one case, or a folder of files or folders named after the cases.
        Without it, each case is contoured.
    labels_names : path, optional
        A names file for `labels`, in place of `names`. With it, two structures of one file can be compared.
    model : Model or path, optional
        The model or atlas to contour with, less what it learned from the patient's scans among `cases`.
        The default is the built-in one.
    modality : {"ct", "trus"}, optional
        By default, that of the first scan that can be read.
    leave_one_out : bool
        Contour each patient after training on all the others.
    folds : int, optional
        Do the same with the patients in this many groups.
    fine_tune : bool
        Fine-tune the network afresh for each group, which needs PyTorch. By default there are then up to four groups.
    refine : bool
        CT: False stops after the paper's fit.
    without_terms : list of str
        CT: the terms of the fit's cost to switch off.
    svm : bool
        Ultrasound: False leaves out the SVMs.
    axes : str, optional
        Ultrasound: where the files' i, j and k axes point, such as "LPS". By default they are found from each image.
    spacing_mm : sequence of three floats, optional
        The voxel size along the files' i, j and k axes, in place of their own.
    paper_tables : bool
        Add the paper's tables. Each of their ablations contours every case again.
    compare : path, optional
        An earlier evaluation's folder or `scores.csv`, to compare with.
    tolerance_mm : float
        The tolerance of surface Dice and added path length.
    limits : path, optional
        A TOML file of the scores that the clinic accepts. The report then says what passed.
    names : path, optional
        A names file, which says what the clinic calls each organ.
    force : bool
        Replace the two files in `output` if they exist.
    jobs : int, optional
        Cases at a time. The default is one for each core, up to 4.
    progress : callable, optional
        Called with a stage's name and the fraction done. An exception raised in it cancels the work.

    Returns
    -------
    Evaluation
        The `rows` of scores, the `failures` by case, any `warnings`, and whether all `passed` the limits.

    Raises
    ------
    InputError
        If no case can be scored, or `output` cannot be written.
    """
    ct, trus = CtSettings(refine=refine, without_terms=words(without_terms)), TrusSettings(svm, axes)
    cross_validate = leave_one_out or folds is not None or fine_tune
    validation = Validation(leave_one_out and folds is None, folds, fine_tune) if cross_validate else None
    if not 0 < tolerance_mm <= 50:
        raise InputError(f"The tolerance must be above 0 and at most 50 mm, not {tolerance_mm}.")
    if labels and (model or cross_validate or ct.switched_off() or trus.switched_off()):
        raise InputError("Finished labels are scored as they are. Leave out the options that are for contouring.")
    if labels_names and not labels:
        raise InputError("Names were given for finished labels, but no labels to score.")
    if compare and Path(compare).is_dir():
        compare = Path(compare, SCORES)
    if output:
        from prostateseg.cohort import report  # so that a missing matplotlib is told before the work

        for name in (SCORES, REPORT):
            check_target(Path(output, name), force=force, inputs=paths_among(compare, limits, names, labels_names))
    earlier = read_scores(compare) if compare else None
    folders, reader = case_folders(cases), Reader(api.as_names(names), modality, spacing_mm)
    accepted = read_limits(Path(limits), reader.names) if limits else []

    if labels:
        method = finished_labels(Path(labels), folders, api.as_names(labels_names or reader.names), axes)
    else:
        settings = settings_for(modality or _modality(folders), ct, trus)
        base, reader = api.as_model(model, settings.modality.key), replace(reader, modality=settings.modality.key)
        share = TUNING_SHARE if fine_tune else LEARNING_SHARE if cross_validate or base.site else 0
        learning, progress = part_of(progress, 0, share), part_of(progress, share, 1)
        method = contouring(folders, base, reader, settings, validation, paper_tables, jobs, learning)

    found, worst = _score_cases(folders, reader, method, tolerance_mm, bool(output), jobs, progress)
    if cross_validate and not fine_tune:
        found = replace(found, rows=_calibrated_by_the_others(found.rows))
    found = replace(found, limits=accepted, earlier=earlier, with_paper_tables=paper_tables)
    if output:
        progress("Writing the report", 1.0)
        found = _saved(found, report.page(found, worst), Path(output), force)
    return found


def _calibrated_by_the_others(rows: list[ScoreRow]) -> list[ScoreRow]:
    """Calibrate each confidence on the other patients, as training would, without contouring them all again."""

    def calibrated(row: ScoreRow) -> ScoreRow:
        if row.confidence is None:
            return row
        alike = (other for other in rows if (other.structure, other.variant) == (row.structure, row.variant))
        scores = [Score(other.scores["dice"], other.confidence) for other in alike if other.patient != row.patient]
        return replace(row, confidence=row.confidence ** calibration_power(scores))

    return list(map(calibrated, rows))


def _saved(found: Evaluation, page: str, folder: Path, force: bool) -> Evaluation:
    """Write both files. If the old ones cannot be replaced, as when Excel has one open, use a folder below."""

    def write(folder: Path) -> Evaluation:
        # The table is renamed first, since it is the one that is likely to be held.
        with atomic(folder / REPORT, force=force) as html, atomic(folder / SCORES, force=force) as table:
            table.write_bytes(found.csv())
            html.write_text(page, encoding="utf-8")
        return replace(found, folder=folder)

    try:
        return write(folder)
    except InputError as error:
        found.warnings.append(error.cause)
        return write(folder / f"{datetime.now():%Y-%m-%d-%H%M%S}")


def _modality(folders: Mapping[str, Path]) -> str:
    """Return the modality of the first scan that can be read. The engine refuses any case of the other."""
    errors = {}
    for name, folder in folders.items():
        try:
            return api.modality_of(read_scan(folder, prefer_contoured=True))
        except InputError as error:
            errors[name] = error
    raise nothing_usable(errors)


def _score_cases(
    folders: Mapping[str, Path],
    reader: Reader,
    method: Method,
    tolerance_mm: float,
    with_pictures: bool,
    jobs: int | None,
    progress: Progress,
) -> tuple[Evaluation, list[tuple[str, bytes]]]:
    """Return the findings, and the names and pictures of the worst cases."""

    def score(name: str, folder: Path) -> tuple[str, Case, Result, list[ScoreRow]]:
        case = reader.read(folder)
        variants = method.contours(name, case)
        rows = [row for key, contours in variants.items() for row in _rows(name, case, key, contours, tolerance_mm)]
        if not rows:
            raise InputError("It has no reference contour of a structure that is drawn here.")
        if variants[MAIN].from_references:
            case, rows = _without_own_references(case, rows)
        return name, case, variants[MAIN].result, rows

    found = Evaluation("", method.title, tolerance_mm, [], dict(method.errors), method.warnings, [])
    usable = {name: folder for name, folder in folders.items() if name not in method.errors}
    patients: dict[str, int] = {}
    worst: list[tuple[float, str, bytes]] = []
    for name, case, result, rows in each_case(score, usable, found.errors, jobs, progress, "Scoring case"):
        patient = patients.setdefault(case.patient, len(patients) + 1)
        found.rows.extend(replace(row, patient=patient) for row in rows)
        found.notes.extend((name, note) for note in case.notes)
        found = replace(found, modality=result.modality)
        lowest = min(row.scores["dice"] for row in rows if row.variant == MAIN)
        if lowest == 1:
            found.warnings.append(f"In {name}, every contour equals its reference. Was one made from the other?")
        if with_pictures and (len(worst) < PICTURED or lowest < worst[-1][0]):
            from prostateseg.cohort.report import case_picture

            # It is drawn now, so that no scan is kept.
            worst = sorted([*worst, (lowest, name, case_picture(case, result))])[:PICTURED]
    if not found.rows:
        raise nothing_usable(found.errors)
    return found, [(name, picture) for _, name, picture in worst]


def _without_own_references(case: Case, rows: list[ScoreRow]) -> tuple[Case, list[ScoreRow]]:
    """Leave out, with a note, each structure that was scored against itself. Refuse a case that has no other."""
    same = [row.structure for row in rows if row.scores["dice"] == 1]
    others = [row for row in rows if row.structure not in same]
    if same and not any(row.scores["volume_ml"] for row in others):
        raise InputError("The labels to score are its own reference contours.", Remedy.LABELS_NAMES)
    notes = [f"No {organ} is scored: the contour to score is the reference itself." for organ in same]
    return replace(case, notes=[*case.notes, *notes]), others


def _rows(name: str, case: Case, variant: str, contours: Contours, tolerance_mm: float) -> list[ScoreRow]:
    result, rows = contours.result, []
    references = {organ: case.masks[organ] for organ in contours.structures if organ in case.masks}
    masks = {organ: roi.mask for organ, roi in result.organs.items()}  # whole, also where they overlap
    for organ, scores in metrics.score(masks, references, tolerance_mm, result.axes).items():
        flags = tuple(flag.code for flag in result.flags if flag.structure in (None, organ))
        rows.append(ScoreRow(name, 0, variant, organ, scores, flags, result.confidence.get(organ)))
    return rows
