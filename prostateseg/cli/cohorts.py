"""The commands that work on many cases."""

import sys
from argparse import Namespace

from prostateseg.cli.scans import ct_settings, trus_settings
from prostateseg.cli.terminal import progress_bar
from prostateseg.cohort import batching, evaluation, training
from prostateseg.errors import InputError


def train_ct(args: Namespace) -> int:
    return _train(args, "ct")


def build_atlas(args: Namespace) -> int:
    return _train(args, "trus")


def _train(args: Namespace, modality: str) -> int:
    if not args.output and not args.dry_run:
        raise InputError("Name the file to write with -o, or ask for a --dry-run.")
    options = {name: getattr(args, name) for name in ("add_to", "names", "dry_run", "jobs", "force")}
    with progress_bar() as progress:
        done = training.train(modality, args.cases, args.output, spacing_mm=args.spacing, progress=progress, **options)
    print(done.text())
    if not args.dry_run:
        print("Wrote", args.output)
    return 0


def evaluate(args: Namespace) -> int:
    same = ("labels", "leave_one_out", "folds", "model", "compare", "paper_tables", "refine", "svm", "names", "jobs")
    options = {name: getattr(args, name) for name in same}
    options |= {"tolerance_mm": args.tolerance, "without_terms": args.no_term or (), "force": args.force}
    options |= {"axes": args.axes, "spacing_mm": args.spacing}
    with progress_bar() as progress:
        done = evaluation.evaluate(args.cases, args.output, progress=progress, **options)
    print(done.text())
    if args.output:
        print(f"\nWrote {args.output / evaluation.SCORES}, {args.output / evaluation.REPORT}")
    return 0


def batch(args: Namespace) -> int:
    options = ct_settings(args) if args.modality == "ct" else trus_settings(args)
    options |= {name: getattr(args, name) for name in ("preview", "scheduler", "jobs", "force", "names", "series")}
    options |= {"suffix": args.format, "spacing_mm": args.spacing}
    with progress_bar() as progress:
        done = batching.batch(args.modality, args.cohort, args.output, progress=progress, **options)
    print(done.text())
    print("Wrote", args.output / batching.SUMMARY)
    if done.failed:
        print(f"prostateseg: {len(done.failed)} of {len(done.rows)} cases failed.", file=sys.stderr)
    return 1 if done.failed else 0
