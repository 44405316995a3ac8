"""The commands that work on many cases."""

import sys
from argparse import Namespace

from prostateseg import api, metrics
from prostateseg.cli.remedies import AT_THE_PROMPT
from prostateseg.cli.terminal import progress_bar
from prostateseg.cohort import batching, evaluation, training
from prostateseg.errors import InputError


def train(args: Namespace) -> int:
    if not args.output and not args.dry_run:
        raise InputError("Name the file to write with -o, or ask for a --dry-run.")
    with progress_bar() as progress:
        done = training.train(
            args.modality,
            args.cases,
            args.output,
            add_to=args.add_to,
            names=args.names,
            spacing_mm=args.spacing,
            fine_tune=args.fine_tune,
            dry_run=args.dry_run,
            force=args.force,
            jobs=args.jobs,
            progress=progress,
        )
    print(done.text(AT_THE_PROMPT))
    if not args.dry_run:
        print("Wrote", args.output)
    return 0


def evaluate(args: Namespace) -> int:
    with progress_bar() as progress:
        done = evaluation.evaluate(
            args.cases,
            args.output,
            labels=args.labels,
            labels_names=args.labels_names,
            model=args.model,
            leave_one_out=args.leave_one_out,
            folds=args.folds,
            fine_tune=args.fine_tune,
            refine=args.refine,
            without_terms=args.no_term or (),
            svm=args.svm,
            axes=args.axes,
            spacing_mm=args.spacing,
            paper_tables=args.paper_tables,
            compare=args.compare,
            tolerance_mm=metrics.TOLERANCE_MM if args.tolerance is None else args.tolerance,
            limits=args.limits,
            names=args.names,
            force=args.force,
            jobs=args.jobs,
            progress=progress,
        )
    print(done.text(AT_THE_PROMPT))
    if done.folder:
        print(f"\nWrote {done.folder / evaluation.SCORES}, {done.folder / evaluation.REPORT}")
    return 1 if done.passed is False else 0


def batch(args: Namespace) -> int:
    names = api.as_names(args.names)
    with progress_bar() as progress:
        done = batching.batch(
            args.modality,
            args.cohort,
            args.output,
            model=args.model,
            atlas=args.atlas,
            structures=args.structures and api.structure_names(args.structures, names),
            without=api.structure_names(args.without or (), names),
            refine=args.refine,
            without_terms=args.no_term or (),
            svm=args.svm,
            axes=args.axes,
            series=args.series,
            spacing_mm=args.spacing,
            protocol=args.protocol,
            suffix=args.format,
            preview=args.preview,
            names=names,
            force=args.force,
            jobs=args.jobs,
            scheduler=args.scheduler,
            progress=progress,
        )
    print(done.text(AT_THE_PROMPT))
    if done.path:
        print("Wrote", args.output / done.path.name)
    if done.failed:
        print(f"prostateseg: {len(done.failed)} of {len(done.rows)} cases failed.", file=sys.stderr)
    return 1 if done.failed or not done.path else 0
