"""Holding patients back, so that each is contoured by a model that was given none of their cases to learn."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from prostateseg.cohort.learning import TrainingCase, with_learned, without_cases
from prostateseg.errors import InputError
from prostateseg.model import Model

_USUAL_FOLDS = 4
_CHECKED_FOLDS, _MOST_PATIENTS_PER_CHECK = 3, 7  # more would take longer, and tell little more
MOST_HELD_BACK = _CHECKED_FOLDS * _MOST_PATIENTS_PER_CHECK


@dataclass(frozen=True)
class Validation:
    """How to cross-validate."""

    leave_one_out: bool
    folds: int | None  # where neither this nor the former is given, there are up to _USUAL_FOLDS
    fine_tune: bool


def split(cases: Sequence[TrainingCase], validation: Validation | None) -> list[list[TrainingCase]]:
    """Return the cases in the validation's folds, or else in one for each patient. A patient's scans stay together."""
    patients = len({case.patient for case in cases})
    if validation and patients < 2:
        raise InputError(
            "Cross-validation needs at least two usable cases of different patients. If anonymising gave all "
            "patients one ID, put a patient.txt with a key of your own in each case's folder."
        )
    if validation is None or validation.leave_one_out:
        return _dealt(cases, patients)
    if validation.folds is not None and not 2 <= validation.folds <= patients:
        raise InputError(f"With {patients} patients, the folds must number from 2 to {patients}.")
    return _dealt(cases, validation.folds or min(patients, _USUAL_FOLDS))


def folds_to_check(cases: Sequence[TrainingCase]) -> list[list[TrainingCase]]:
    """Return the few folds that a training holds back in turn: all of a small cohort, and none of a single patient."""
    patients = len({case.patient for case in cases})
    if patients < 2:
        return []
    count = max(min(patients, _CHECKED_FOLDS), math.ceil(patients / _MOST_PATIENTS_PER_CHECK))
    return _dealt(cases, count)[:_CHECKED_FOLDS]


def others(held_back: Sequence[TrainingCase], cases: Sequence[TrainingCase]) -> list[TrainingCase]:
    """Return the cases of the patients who are not held back."""
    patients = {case.patient for case in held_back}
    return [case for case in cases if case.patient not in patients]


def learned_without(held_back: Sequence[TrainingCase], base: Model, cases: Sequence[TrainingCase]) -> Model:
    """Return `base` with the records of the other patients' cases, and with none of these patients'."""
    patients = {case.patient for case in held_back}
    theirs = [case for case in cases if case.patient in patients]
    return with_learned(without_cases(base, theirs), others(held_back, cases))


def _dealt(cases: Sequence[TrainingCase], count: int) -> list[list[TrainingCase]]:
    patients = dict.fromkeys(case.patient for case in cases)
    fold_of = {patient: index % count for index, patient in enumerate(patients)}
    return [[case for case in cases if fold_of[case.patient] == fold] for fold in range(count)]
