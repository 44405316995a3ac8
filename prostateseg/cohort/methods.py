"""Where the contours that an evaluation scores come from: a model, or files of finished labels."""

import filecmp
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

from prostateseg import api
from prostateseg.cohort import holding_out
from prostateseg.cohort.checking import Trainer
from prostateseg.cohort.findings import MAIN
from prostateseg.cohort.holding_out import Validation
from prostateseg.cohort.learning import TrainingCase, definition_warnings, survey, without_cases
from prostateseg.cohort.reading import Reader
from prostateseg.cohort.settings import Settings
from prostateseg.errors import InputError
from prostateseg.io.cases import Case
from prostateseg.io.contours.names import Names
from prostateseg.io.formats import LABEL_SUFFIXES, files_in, list_folder, stem_of, suffix_of
from prostateseg.io.model_description import structures_of
from prostateseg.model import Model
from prostateseg.progress import Progress, headed, part_of
from prostateseg.result import Result


@dataclass(frozen=True)
class Contours:
    """What is to be scored in one case."""

    result: Result
    structures: Sequence[str]  # those that it should hold: one that it lacks has a Dice of 0
    from_references: bool = False  # whether they were read from one of the case's own files, or a copy of one


@dataclass(frozen=True)
class Method:
    """Where the contours come from."""

    title: str
    contours: Callable[[str, Case], dict[str, Contours]]  # of a named case, by variant
    errors: dict[str, InputError] = field(default_factory=dict)  # of the cases that are already known to be unusable
    warnings: list[str] = field(default_factory=list)


def contouring(
    folders: Mapping[str, Path],
    model: Model,
    reader: Reader,
    settings: Settings,
    validation: Validation | None,
    with_ablations: bool,
    jobs: int | None,
    progress: Progress,
) -> Method:
    """Return the method that contours each case with `model`, less what it learned from that patient.

    To validate, each fold's model is then trained on the other folds alone, its network included.
    """
    fine_tune = bool(validation and validation.fine_tune)
    trainer = Trainer(model, reader, fine_tune, jobs)
    base, cases, errors = trainer.base, list[TrainingCase](), dict[str, InputError]()
    if validation or base.site:
        reading = part_of(progress, 0, 0.1) if fine_tune else progress
        cases = survey(folders, base, reader, errors, jobs, reading, learn=bool(validation), fine_tune=fine_tune)
    folds = holding_out.split(cases, validation)
    models: dict[str, Model] = {}
    for number, fold in enumerate(folds):
        if fine_tune:
            share = part_of(progress, *(0.1 + 0.9 * n / len(folds) for n in (number, number + 1)))
            its_progress = headed(share, f"Fold {number + 1} of {len(folds)}")
            its_model, _ = trainer.trained(without_cases(base, fold), holding_out.others(fold, cases), its_progress)
        else:
            its_model = holding_out.learned_without(fold, base, cases) if validation else without_cases(base, fold)
        models |= {case.name: its_model for case in fold}
    variants: dict[str, Settings] = {MAIN: settings, **(settings.ablations() if with_ablations else {})}

    def contours(name: str, case: Case) -> dict[str, Contours]:
        scan, model = case.scan, models[name] if cases else base
        return {key: Contours(each.contour(scan, model), each.drawn(scan, model)) for key, each in variants.items()}

    title = _title(base, cases, validation, len(folds))
    if settings.switched_off():
        title += f"; switched off: {', '.join(settings.switched_off())}"
    warnings = [*_leaks(base, folds), *definition_warnings(cases, base)]
    if fine_tune:
        for name in base.structures:
            if count := sum(name in models[fold[0].name].tuned_structures for fold in folds):
                title += f"; {name} tuned in {count} of {len(folds)} folds"
    return Method(title, contours, errors, warnings)


def _title(base: Model, cases: list[TrainingCase], validation: Validation | None, folds: int) -> str:
    start = f"model {base.provenance.get('site_id', '')}" if base.site else "the built-in model"
    if validation:
        how = "Leave-one-patient-out" if validation.leave_one_out else f"{folds}-fold cross-validation by patient"
        return f"{how}, with fine-tuning, from {start}" if validation.fine_tune else f"{how}, from {start}"
    if any(case.status != "new" for case in cases) and not base.tuned_structures:
        return f"Contoured with {start}, less what it learned from the patient's scans among these cases"
    return f"Contoured with {start}"


def _leaks(base: Model, folds: list[list[TrainingCase]]) -> list[str]:
    """Warn where a tuned network has seen the patients that it is scored on, as that cannot be taken out of it."""
    if not base.tuned_structures:
        return []
    cases = [case for fold in folds for case in fold]
    patients = {case.patient for case in cases if case.entry["scan"] in base.tuned_on}
    unknown = "A model holds no IDs, so a patient is recognised only if the very scan that it learned is given."
    if seen := [case.name for case in cases if case.patient in patients]:
        return [
            f"These scores are too good: the network was fine-tuned on the patients of {len(seen)} of the "
            f"{len(cases)} cases ({', '.join(seen)}). Score other patients, or validate with fine-tuning. {unknown}"
        ]
    return [f"The network was fine-tuned on {len(base.tuned_on)} scans, and none of them is among these. {unknown}"]


def finished_labels(labels: Path, folders: Mapping[str, Path], names: Names, axes: str | None) -> Method:
    """Return the method that reads what is named after each case in `labels` or, for a single case, `labels` itself."""
    if not labels.exists():
        raise InputError(f"{labels} does not exist.")
    if not labels.is_dir() and len(folders) > 1:
        raise InputError(f"{labels} is one file, for {len(folders)} cases. Give a folder of files named after them.")

    import_module("prostateseg.trus.finished")  # now, as threads that import at once can stall

    def contours(name: str, case: Case) -> dict[str, Contours]:
        place = labels / name
        beside = list_folder(place.parent) if place.parent.is_dir() else []
        files = [path for path in beside if stem_of(path) == place.name and suffix_of(path) in LABEL_SUFFIXES]
        if len(files) > 1 or not (files or place.is_dir() or len(folders) == 1):
            raise InputError(f"{labels} holds {'several sets of' if files else 'no'} labels named {name}.")
        source = files[0] if files else place if place.is_dir() else labels
        result = api.read_result(case.scan, source, axes=axes, names=names)
        own_files = files_in(folders[name], nested=True)
        shared = any(filecmp.cmp(file, own, shallow=False) for file in result.files for own in own_files)
        return {MAIN: Contours(result, structures_of(result.modality), shared)}

    return Method("Finished labels", contours)
