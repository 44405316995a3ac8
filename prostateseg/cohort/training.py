"""Turning a clinic's cases into its own CT model or ultrasound atlas."""

from collections.abc import Sequence
from dataclasses import dataclass

from prostateseg.api import ModelLike, NamesLike, as_model, as_names
from prostateseg.api.inputs import paths_among
from prostateseg.cohort.checking import Check, Trainer
from prostateseg.cohort.learning import TrainingCase, definition_warnings, survey
from prostateseg.cohort.reading import Folders, Reader, case_folders
from prostateseg.cohort.tables import Table, printable
from prostateseg.errors import IN_PYTHON, InputError, Remedy, Wording, explain, worded
from prostateseg.io.formats import AnyPath, suffix_of
from prostateseg.io.models import save_model
from prostateseg.io.writing import check_target
from prostateseg.modalities import CT, TRUS
from prostateseg.model import Model
from prostateseg.progress import Progress, part_of, silent

WHAT_TUNING_ADDS = (
    "The network, which does most of the work, did not learn from these cases. Fine-tuning teaches it your scanner's "
    "images and your way of drawing, takes minutes, and is kept only where it does better."
)


@dataclass(frozen=True)
class Training:
    """What a training did."""

    model: Model  # after a dry run, the one that it began with
    cases: list[TrainingCase]
    errors: dict[str, InputError]  # by case
    warnings: list[str]
    check: Check | None  # None after a dry run

    @property
    def skipped(self) -> dict[str, str]:
        """Why each case that was not used was skipped."""
        return {name: str(error) for name, error in self.errors.items()}

    def text(self, wording: Wording = IN_PYTHON) -> str:
        """Return an account of the training, with remedies in a front end's words."""
        organs = self.model.structures
        rows = [
            [case.name, case.status, *(case.chosen.get(organ, "-") if case.chosen else "" for organ in organs)]
            for case in self.cases
        ]
        lines = [f"{case.name}: {note}" for case in self.cases for note in case.notes]
        lines += [f"Skipped {name}: {explain(error, wording)}" for name, error in self.errors.items()]
        lines += [f"Warning: {warning}" for warning in self.warnings]
        learned, skipped = sum(case.status != "known" for case in self.cases), len(self.skipped)
        parts = [Table("The structure taken for each organ", ["Case", "Status", *organs], rows).text()]
        parts.append("\n".join(map(printable, lines)))
        if self.check is None:
            parts.append(f"Dry run. Cases to learn: {learned}. Skipped: {skipped}. Nothing was written.")
        else:
            parts.append(self.check.text())
            parts.append("" if self.check.fine_tuning else worded(WHAT_TUNING_ADDS, Remedy.FINE_TUNE, wording))
            held = len(self.model.site)
            parts.append(f"Cases learned: {learned}. Skipped: {skipped}. The clinic's cases in all: {held}.")
        return "\n\n".join(filter(None, parts))


def train_ct(
    cases: Folders,
    output: AnyPath | None = None,
    *,
    add_to: ModelLike = None,
    names: NamesLike = None,
    spacing_mm: Sequence[float] | None = None,
    fine_tune: bool = False,
    dry_run: bool = False,
    force: bool = False,
    jobs: int | None = None,
    progress: Progress = silent,
) -> Training:
    """Train a CT model on a clinic's own contours.

    Parameters
    ----------
    cases : path or list of paths
        Case folders, or folders with cases below them. A bad case is skipped.
    output : path, optional
        The `.npz` file to write. Without it, nothing is written.
    add_to : Model or path, optional
        An earlier model. Its cases are kept, and only new or changed ones are learned.
        By default, training starts from the built-in model.
    names : path, optional
        A names file, which says what the clinic calls each organ.
    spacing_mm : sequence of three floats, optional
        The voxel size along the files' i, j and k axes, in place of their own.
    fine_tune : bool
        Also train the network on the cases, which needs PyTorch. It is kept where it does better on held-back cases.
    dry_run : bool
        Read every case, but learn and write nothing.
    force : bool
        Replace `output` if it exists. An input is never replaced.
    jobs : int, optional
        Cases at a time. The default is one for each core, up to 4.
    progress : callable, optional
        Called with a stage's name and the fraction done. An exception raised in it cancels the work.

    Returns
    -------
    Training
        The `model`, the `cases` that it took, those `skipped`, any `warnings`, and its `check` of itself.

    Raises
    ------
    InputError
        If no case can be used, or `output` cannot be written.
    """
    return train(CT.key, cases, output, add_to, names, spacing_mm, fine_tune, dry_run, force, jobs, progress)


def build_atlas(
    cases: Folders,
    output: AnyPath | None = None,
    *,
    add_to: ModelLike = None,
    names: NamesLike = None,
    spacing_mm: Sequence[float] | None = None,
    fine_tune: bool = False,
    dry_run: bool = False,
    force: bool = False,
    jobs: int | None = None,
    progress: Progress = silent,
) -> Training:
    """Build an ultrasound atlas from a clinic's own contours.

    Parameters
    ----------
    cases : path or list of paths
        Case folders, or folders with cases below them. A bad case is skipped.
    output : path, optional
        The `.npz` file to write. Without it, nothing is written.
    add_to : Model or path, optional
        An earlier atlas. Its cases are kept, and only new or changed ones are learned.
        By default, training starts from the built-in atlas.
    names : path, optional
        A names file, which says what the clinic calls each organ.
    spacing_mm : sequence of three floats, optional
        The voxel size along the files' i, j and k axes, in place of their own.
    fine_tune : bool
        Also train the network on the cases, which needs PyTorch. It is kept where it does better on held-back cases.
    dry_run : bool
        Read every case, but learn and write nothing.
    force : bool
        Replace `output` if it exists. An input is never replaced.
    jobs : int, optional
        Cases at a time. The default is one for each core, up to 4.
    progress : callable, optional
        Called with a stage's name and the fraction done. An exception raised in it cancels the work.

    Returns
    -------
    Training
        The `model`, the `cases` that it took, those `skipped`, any `warnings`, and its `check` of itself.

    Raises
    ------
    InputError
        If no case can be used, or `output` cannot be written.
    """
    return train(TRUS.key, cases, output, add_to, names, spacing_mm, fine_tune, dry_run, force, jobs, progress)


def train(
    modality: str,
    cases: Folders,
    output: AnyPath | None = None,
    add_to: ModelLike = None,
    names: NamesLike = None,
    spacing_mm: Sequence[float] | None = None,
    fine_tune: bool = False,
    dry_run: bool = False,
    force: bool = False,
    jobs: int | None = None,
    progress: Progress = silent,
) -> Training:
    """Do what `train_ct` or `build_atlas` does, for the modality with this key."""
    if output and not dry_run:
        if suffix_of(output) != ".npz":
            raise InputError(f"{output} is not a name for a model. End it with .npz.")
        check_target(output, force=force, inputs=paths_among(names, add_to))
    reader, skipped = Reader(as_names(names), modality, spacing_mm), dict[str, InputError]()
    trainer = Trainer(as_model(add_to, modality), reader, fine_tune, jobs)
    base, folders, reading_share = trainer.base, case_folders(cases), 0.25 if fine_tune else 0.6
    reading = progress if dry_run else part_of(progress, 0, reading_share)
    found = survey(
        folders, base, reader, skipped, jobs, reading, learn=not dry_run, fine_tune=fine_tune, trust_files=not fine_tune
    )
    if dry_run:
        return Training(base, found, skipped, definition_warnings(found, base), None)
    model, check = trainer.trained(base, found, part_of(progress, reading_share, 1))
    if output:
        progress("Writing", 1.0)
        save_model(model, output, force=force)
    return Training(model, found, skipped, definition_warnings(found, base), check)
