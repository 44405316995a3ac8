"""Training that checks itself: some patients are held back, and contoured by what was learned from the others.

Their Dice decides for which structures a fine-tuned network is kept, and calibrates the model's confidence.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

import SimpleITK as sitk

from prostateseg.cohort import holding_out
from prostateseg.cohort.each_case import each_case
from prostateseg.cohort.learning import TrainingCase, stamped, with_learned
from prostateseg.cohort.reading import Reader
from prostateseg.cohort.settings import CtSettings, TrusSettings, settings_for
from prostateseg.cohort.tables import Table, printable
from prostateseg.cohort.verdicts import BUILT_IN_WORTH_CASES, Score, Scores, calibration_power, is_better, outliers
from prostateseg.errors import InputError
from prostateseg.io.cases import Case
from prostateseg.metrics import dice
from prostateseg.model import Model
from prostateseg.progress import Progress, part_of
from prostateseg.result import Result
from prostateseg.structures import BY_NAME

if TYPE_CHECKING:
    from prostateseg.train.tuning import Tuner

_TUNING_SHARE = 0.8  # of the progress bar


@dataclass(frozen=True)
class Check:
    """What training found on the cases that it held back. Scores are by structure, and in the order of the cases."""

    fine_tuning: bool  # whether it was asked for
    notes: list[str]
    before: Scores = field(default_factory=dict)  # without the newly tuned network
    after: Scores = field(default_factory=dict)  # with it
    kept: tuple[str, ...] = ()  # the structures that it is kept for

    @property
    def scores(self) -> Scores:
        """Each structure's scores by the network that will draw it."""
        return self.before | {name: self.after[name] for name in self.kept}

    def text(self) -> str:
        """Return the mean Dice of each structure, and what was decided."""
        header, rows = ["Structure", "Cases", "Dice"], []
        for name, scores in self.before.items():
            rows.append([name, str(len(scores)), _mean_dice(scores)])
            if self.after:
                tuned = _mean_dice(self.after[name]) if name in self.after else "-"
                rows[-1] += [tuned, "fine-tuned" if name in self.kept else "built-in"]
        header += ["Dice, fine-tuned", "Network kept"] if self.after else []
        note = "The fine-tuned network is kept where it gains more than chance would give." if self.after else ""
        tables = [Table("Checked on cases that were held back", header, rows, note).text()] if rows else []
        return "\n".join([*tables, *map(printable, self.notes)])


class Trainer:
    """Trains models from one `base`. Fine-tuning always starts from the untuned network."""

    def __init__(self, model: Model, reader: Reader, fine_tune: bool, jobs: int | None) -> None:
        self._reader, self._jobs = reader, jobs
        self._settings = settings_for(model.modality, CtSettings(), TrusSettings())
        self._with_tuned = import_module(f"prostateseg.{model.modality}.records").with_tuned
        self._tuner = _tuner_of(model) if fine_tune else None
        self.base: Model = replace(self._with_tuned(model, None), calibration={}) if fine_tune else model
        import_module(f"prostateseg.{model.modality}.pipeline")  # now, as threads that import at once can stall

    def trained(self, base: Model, cases: Sequence[TrainingCase], progress: Progress) -> tuple[Model, Check]:
        """Return the model that has learned these cases, and its check."""
        if self._tuner:
            model, check = self._fine_tuned(self._tuner, base, cases, progress)
        else:
            folds = holding_out.folds_to_check([case for case in cases if case.status == "new"])
            models = [holding_out.learned_without(fold, base, cases) for fold in folds]
            model, check = with_learned(base, cases), Check(False, [], self._scores(folds, models, progress))
        # The held-back cases' confidence had the base's calibration, so theirs comes on top of it.
        earlier_cases = min(len(base.site), holding_out.MOST_HELD_BACK) if base.calibration else BUILT_IN_WORTH_CASES
        powers = {name: calibration_power(scores, earlier_cases) for name, scores in check.scores.items()}
        calibration = {name: power * base.calibration.get(name, 1) for name, power in powers.items()}
        return replace(model, calibration={**base.calibration, **calibration}), check

    def _fine_tuned(
        self, tuner: "Tuner", base: Model, cases: Sequence[TrainingCase], progress: Progress
    ) -> tuple[Model, Check]:
        """Tune once without each fold. The network that is kept is the mean of those that were checked."""
        examples = {case.name: case.example for case in cases if case.example and case.example.agreement}
        doubts = outliers({name: example.agreement for name, example in examples.items()})
        notes = [f"{name}: {doubt} The network is not tuned on this case." for name, doubt in doubts.items()]
        sound = [case for case in cases if case.name in examples and case.name not in doubts]
        if absent := len({entry.get("scan") for entry in base.site_entries} - {case.entry["scan"] for case in cases}):
            notes.append(f"Earlier cases that are not among these, and that the network is not tuned on: {absent}.")
        # A case in doubt is still checked: it may be a hard scan, on which it matters most which network is better.
        folds = holding_out.folds_to_check([case for case in cases if case.name in examples])
        runs = [[examples[case.name] for case in holding_out.others(fold, sound)] for fold in folds]
        if not runs or not all(runs):
            notes.append(
                "The network was not tuned: checking it takes at least two patients with contours that it draws."
            )
            return with_learned(base, cases), Check(True, notes)

        networks = tuner.tuned(runs, part_of(progress, 0, _TUNING_SHARE))

        taught = [name for name in base.structures if any(name in examples[case.name].agreement for case in sound)]
        untuned = [holding_out.learned_without(fold, base, cases) for fold in folds]
        tuned = [self._with_tuned(model, network, taught) for model, network in zip(untuned, networks, strict=True)]
        halfway = (1 + _TUNING_SHARE) / 2
        before = self._scores(folds, untuned, part_of(progress, _TUNING_SHARE, halfway))
        after = self._scores(folds, tuned, part_of(progress, halfway, 1))
        after = {name: scores for name, scores in after.items() if name in taught}
        kept = tuple(name for name in after if is_better(after[name], before[name]))

        model = self._with_tuned(with_learned(base, cases), tuner.averaged(networks), kept)
        model = replace(model, tuned_on=tuple(sorted(case.entry["scan"] for case in sound if kept)))
        return stamped(model), Check(True, notes, before, after, kept)

    def _scores(self, folds: list[list[TrainingCase]], models: list[Model], progress: Progress) -> Scores:
        """Contour each fold's cases with that fold's model. A scan that it refuses has a Dice of 0."""
        cases = {case.name: case for fold in folds for case in fold}
        model_of = {case.name: model for fold, model in zip(folds, models, strict=True) for case in fold}

        def score(name: str, folder: Path) -> tuple[str, dict[str, Score]]:
            case = self._reader.read(folder)
            return name, _scored(self._settings.contour(case.scan, model_of[name]), case)

        folders = {name: case.folder for name, case in cases.items()}
        scored = dict(each_case(score, folders, {}, self._jobs, progress, "Checking on held-back case"))
        scores: Scores = {}
        for structure in self.base.structures:
            if names := [name for name, case in cases.items() if structure in (case.chosen or ())]:
                scores[structure] = [scored.get(name, {}).get(structure, Score(0, None)) for name in names]
        return scores


def _scored(result: Result, case: Case) -> dict[str, Score]:
    labels, scores = sitk.GetArrayFromImage(result.labels), {}
    for name, mask in case.masks.items():
        overlap = dice(labels == BY_NAME[name].label, sitk.GetArrayViewFromImage(mask) != 0)
        scores[name] = Score(float(overlap), result.confidence.get(name))
    return scores


def _tuner_of(model: Model) -> "Tuner":
    try:
        from prostateseg.train.tuning import Tuner
    except ModuleNotFoundError as error:
        raise InputError("Fine-tuning needs PyTorch. Install it with: pip install torch") from error
    return Tuner(model)


def _mean_dice(scores: Sequence[Score]) -> str:
    return f"{fmean(score.dice for score in scores):.3f}"
