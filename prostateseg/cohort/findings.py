"""What an evaluation found, as tables."""

import csv
import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median, stdev

from prostateseg.cohort.limits import Limit
from prostateseg.cohort.scores import SCORES
from prostateseg.cohort.tables import Table, cell, csv_bytes, printable
from prostateseg.errors import IN_PYTHON, InputError, Wording, explain
from prostateseg.io.formats import AnyPath, read_small
from prostateseg.metrics import Scores
from prostateseg.modalities import CT, TRUS
from prostateseg.structures import BY_NAME, PROSTATE, RECTUM

MAIN = "main"  # the variant that was asked for, beside the papers' ablations
COMPARED = ("dice", "mean_distance_mm", "distance_95_mm")
NOTABLE_DICE_LOSS = 0.02

Statistic = Callable[[Sequence[float]], float]
Earlier = dict[tuple[str, str], Scores]  # by case, as its CSV cell, and structure


@dataclass(frozen=True)
class ScoreRow:
    """The scores of one structure in one case."""

    case: str
    patient: int  # numbered from 1, so that no ID is written
    variant: str
    structure: str
    scores: Scores
    flags: tuple[str, ...] = ()
    confidence: float | None = None


@dataclass(frozen=True)
class Evaluation:
    """What an evaluation found."""

    modality: str
    method: str
    tolerance_mm: float
    rows: list[ScoreRow]
    errors: dict[str, InputError]  # by case
    warnings: list[str]
    notes: list[tuple[str, str]]  # a case, and a note on one of its references
    limits: Sequence[Limit] = ()
    earlier: Earlier | None = None
    with_paper_tables: bool = False
    folder: Path | None = None  # where its files were written

    @property
    def failures(self) -> dict[str, str]:
        """Why each case that has no rows could not be scored."""
        return {name: str(error) for name, error in self.errors.items()}

    @property
    def passed(self) -> bool | None:
        """Whether every case was scored and is within every limit, and no limit went untried. None without limits."""
        if not self.limits:
            return None
        return not self.errors and all(self.select(each.structure) and not self.outside(each) for each in self.limits)

    def outside(self, limit: Limit) -> list[ScoreRow]:
        """Return the rows that a limit does not admit."""
        return [row for row in self.select(limit.structure) if not limit.admits(row.scores)]

    @property
    def structures(self) -> list[str]:
        return [name for name in BY_NAME if self.select(name)]

    def select(self, structure: str | None = None, variant: str = MAIN) -> list[ScoreRow]:
        return [row for row in self.rows if row.variant == variant and structure in (None, row.structure)]

    def values(self, structure: str, score: str = "dice", variant: str = MAIN) -> list[float]:
        """Return one score of one structure, for each case where it is defined."""
        return _values(self.select(structure, variant), score)

    def headline(self) -> str:
        cases, patients = len({row.case for row in self.rows}), len({row.patient for row in self.rows})
        missing = f" Not scored, and in no mean: {len(self.failures)}." if self.failures else ""
        verdict = {None: "", True: " Passed every limit.", False: " NOT PASSED: see the limits."}[self.passed]
        return f"{self.method}. Cases: {cases}. Patients: {patients}.{missing}{verdict}"

    def tables(self, wording: Wording) -> list[Table]:
        tables = [_by_case(self), _summary(self), *_against_limits(self)]
        if self.earlier is not None:
            tables += _comparison(self, self.earlier)
        if self.with_paper_tables:
            tables += _PAPER_TABLES[self.modality](self)
        if self.notes:
            tables.append(Table("References left out or in doubt", ["Case", "Why"], self.notes))
        if self.failures:
            reasons = [(name, explain(error, wording)) for name, error in self.errors.items()]
            tables.append(Table("Not scored", ["Case", "Why"], reasons))
        return tables

    def text(self, wording: Wording = IN_PYTHON) -> str:
        """Return the tables as text, with remedies in a front end's words."""
        warnings = (printable(f"Warning: {warning}") for warning in self.warnings)
        return "\n\n".join([self.headline(), *(table.text() for table in self.tables(wording)), *warnings])

    def csv(self) -> bytes:
        rows: list[dict[str, object]] = [
            {"case": row.case, "patient": row.patient, "variant": row.variant, "structure": row.structure}
            | row.scores
            | {"confidence": "" if row.confidence is None else float(row.confidence), "flags": " ".join(row.flags)}
            for row in self.rows
        ]
        rows += [{"case": name, "variant": MAIN, "error": error.cause} for name, error in self.errors.items()]
        return csv_bytes(["case", "patient", "variant", "structure", *SCORES, "confidence", "flags", "error"], rows)


def read_scores(path: AnyPath) -> Earlier:
    """Read the main variant's scores from an earlier run's CSV file."""
    content = read_small(Path(path), "a table of scores", 200)
    try:
        rows = list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))
        earlier = {
            (row["case"], row["structure"]): {key: float(row[key]) for key in COMPARED if row[key]}
            for row in rows
            if row["variant"] == MAIN and row["dice"]
        }
    except (csv.Error, KeyError, ValueError):
        earlier = {}
    if not earlier:
        raise InputError(f"{path} is not a scores.csv as it was written. Give the file that was not saved again.")
    return earlier


def _values(rows: Iterable[ScoreRow], score: str) -> list[float]:
    return [row.scores[score] for row in rows if score in row.scores]


def _figure(values: Sequence[float], decimals: int, statistic: Statistic = fmean) -> str:
    return f"{statistic(values):z.{decimals}f}" if values else "-"


def _mean_and_spread(values: Sequence[float], decimals: int) -> str:
    return _figure(values, decimals) + (f" ± {stdev(values):.{decimals}f}" if len(values) > 1 else "")


def _by_case(found: Evaluation) -> Table:
    cases: dict[str, list[ScoreRow]] = {}
    for row in found.select():
        cases.setdefault(row.case, []).append(row)
    structures, lines = found.structures, []
    for name, rows in cases.items():
        dices = (_figure([row.scores["dice"] for row in rows if row.structure == organ], 3) for organ in structures)
        lines.append([name, str(rows[0].patient), *dices, " ".join(sorted({f for row in rows for f in row.flags}))])
    note = "Scans count as one patient's only if they share a DICOM patient ID, or the text of a patient.txt."
    return Table("Dice by case", ["Case", "Patient", *structures, "Flags"], lines, note)


def _summary(found: Evaluation) -> Table:
    by_structure = [found.select(structure) for structure in found.structures]
    lines = [
        ["Cases", *(str(len(rows)) for rows in by_structure)],
        ["Of them, not contoured", *(str(_values(rows, "volume_ml").count(0)) for rows in by_structure)],
    ]
    for score, kind in SCORES.items():
        lines.append([kind.heading, *(_mean_and_spread(_values(rows, score), kind.decimals) for rows in by_structure)])
    confidences = ([row.confidence for row in rows if row.confidence is not None] for rows in by_structure)
    lines.append(["Confidence shown", *(_mean_and_spread(values, 3) for values in confidences)])
    note = (
        "Errors are positive where the contour reaches beyond the reference. "
        f"Surface Dice and added path length allow {found.tolerance_mm:g} mm."
    )
    return Table("Mean ± standard deviation", ["Score", *found.structures], lines, note)


def _against_limits(found: Evaluation) -> list[Table]:
    verdicts, misses = [], []
    for limit in found.limits:
        kind, cases, outside = SCORES[limit.score], len(found.select(limit.structure)), found.outside(limit)
        verdict = "not tried: no reference" if not cases else "FAILED" if outside else "passed"
        what = [limit.structure, kind.heading, limit.text()]
        mean = _figure(found.values(limit.structure, limit.score), kind.decimals)
        verdicts.append([*what, mean, f"{cases - len(outside)} of {cases}", verdict])
        misses += [[row.case, *what, _figure(_values([row], limit.score), kind.decimals)] for row in outside]
    note = "A limit is passed if every case is within it. The run passes if, besides, every case could be scored."
    tables = (
        Table("Against your limits", ["Structure", "Score", "Limit", "Mean", "Cases within", "Result"], verdicts, note),
        Table("Cases outside a limit", ["Case", "Structure", "Score", "Limit", "Value"], misses),
    )
    return [table for table in tables if table.rows]


def _comparison(found: Evaluation, earlier: Earlier) -> list[Table]:
    now = {(cell(row.case), row.structure): row for row in found.select()}
    pairs = [(row, earlier[key]) for key, row in now.items() if key in earlier]
    lines = []
    for structure in found.structures:
        for score in COMPARED:
            own = [(old, row.scores) for row, old in pairs if row.structure == structure]
            if both := [(old[score], new[score]) for old, new in own if score in old and score in new]:
                heading, decimals = SCORES[score].heading, SCORES[score].decimals
                before, after = map(fmean, zip(*both, strict=True))
                figures = (f"{before:.{decimals}f}", f"{after:.{decimals}f}", f"{after - before:+z.{decimals}f}")
                lines.append([structure, heading, str(len(both)), *figures])
    note = "Over the cases that both runs scored." if pairs else "The two runs have no case in common."
    tables = [
        Table("Against the earlier run", ["Structure", "Score", "Cases", "Earlier", "Now", "Change"], lines, note)
    ]

    fell = [(row, old["dice"]) for row, old in pairs if old["dice"] - row.scores["dice"] > NOTABLE_DICE_LOSS]
    lost = [[row.case, row.structure, f"{dice:.3f}", f"{row.scores['dice']:.3f}"] for row, dice in fell]
    failed = set(map(cell, found.failures))
    lost += [[*key, f"{old['dice']:.3f}", "not scored"] for key, old in earlier.items() if key[0] in failed]
    if lost:
        tables.append(Table(f"Dice fell by over {NOTABLE_DICE_LOSS}", ["Case", "Structure", "Earlier", "Now"], lost))
    return tables


def _ct_tables(found: Evaluation) -> list[Table]:
    """Return Tables I and II. The first is turned on its side, as a page has too few columns for a clinic."""
    measures = {"v_d": "v_d", "v_fa": "v_fa", "mean d_s": "ray_mean_mm", "median d_s": "ray_median_mm"}
    measures["max d_s"] = "ray_max_mm"
    lines = []
    for structure in (PROSTATE.name, RECTUM.name):
        rows = found.select(structure)
        for patient in sorted({row.patient for row in rows}):
            scans = [row for row in rows if row.patient == patient]
            figures = (_figure(_values(scans, key), 1 if "mm" in key else 2, median) for key in measures.values())
            lines.append([structure, str(patient), str(len(scans)), *figures])
    note = "Medians over each patient's scans. d_s is the ray distance, in mm."
    ablation = _ablation(found, "CT paper, Table II: medians", ("v_d", "v_fa", "ray_median_mm", "dice"), median)
    return [Table("CT paper, Table I", ["Structure", "Patient", "Scans", *measures], lines, note), *ablation]


def _trus_tables(found: Evaluation) -> list[Table]:
    columns = {
        "Average, mm": ("mean_distance_mm", 1),
        "RMS, mm": ("rms_distance_mm", 1),
        "Max, mm": ("max_distance_mm", 1),
        "Dice, %": ("dice", 100),
        "Error, %": ("overlap_error", 100),
    }

    def line(name: str, rows: list[ScoreRow]) -> list[str]:
        scaled = ([value * scale for value in _values(rows, key)] for key, scale in columns.values())
        return [name, *(_mean_and_spread(values, 2) for values in scaled)]

    rows = found.select(PROSTATE.name)
    lines = [*(line(row.case, [row]) for row in rows), line("Mean ± SD", rows)]
    ablation = _ablation(found, "Without some of the stages: means", ("dice", "mean_distance_mm"), fmean)
    return [Table("Ultrasound paper, Table 1", ["Case", *columns], lines), *ablation]


def _ablation(found: Evaluation, title: str, scores: Sequence[str], statistic: Statistic) -> list[Table]:
    """Return a table with a column for each variant, or none if there is only the main one."""
    variants = list(dict.fromkeys(row.variant for row in found.rows))
    lines = [
        [organ, SCORES[key].heading]
        + [_figure(found.values(organ, key, variant), SCORES[key].decimals, statistic) for variant in variants]
        for organ in found.structures
        if organ in (PROSTATE.name, RECTUM.name)
        for key in scores
    ]
    return [Table(title, ["Structure", "Score", "as run", *variants[1:]], lines)] if variants[1:] else []


_PAPER_TABLES = {CT.key: _ct_tables, TRUS.key: _trus_tables}
