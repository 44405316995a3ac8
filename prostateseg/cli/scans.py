"""The commands that work on one scan."""

import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from importlib import import_module

from prostateseg import api
from prostateseg.api.saving import Outputs, Written, converted
from prostateseg.cli.terminal import progress_bar, show_result
from prostateseg.io.contours.names import Names
from prostateseg.io.formats import VOLUME_SUFFIXES, suffix_of
from prostateseg.modalities import CT, TRUS
from prostateseg.result import Result
from prostateseg.scan import Scan
from prostateseg.threads import thread_pool


def ct(args: Namespace) -> int:
    names = api.as_names(args.names)
    contour = partial(
        api.contour_ct,
        model=args.model,
        structures=args.structures and api.structure_names(args.structures, names),
        without=api.structure_names(args.without or (), names),
        refine=args.refine,
        without_terms=args.no_term or (),
    )
    return _contour(args, CT.key, contour)


def trus(args: Namespace) -> int:
    contour = partial(
        api.contour_trus,
        atlas=args.atlas,
        axes=args.axes,
        svm=args.svm,
        texture=args.texture,
        network_only=args.network_only,
    )
    return _contour(args, TRUS.key, contour)


def correct(args: Namespace) -> int:
    scan, names, outputs = _read(args)
    result = api.correct_labels(
        scan,
        args.labels,
        args.organ,
        args.points,
        top_mm=args.top,
        bottom_mm=args.bottom,
        model=args.model,
        axes=args.axes,
        names=names,
        protocol=args.protocol,
    )
    outputs.check(scan, result.files)
    return _done(outputs, outputs.write(result, scan, names))


def convert(args: Namespace) -> int:
    scan, names, outputs = _read(args)
    return _done(outputs, converted(scan, args.labels, outputs, names, args.axes, args.protocol))


def _contour(args: Namespace, modality: str, contour: Callable[..., Result]) -> int:
    with progress_bar() as progress:
        progress("Reading", 0.0)
        start = time.perf_counter()
        scan, names, outputs = _read(args, modality)
        reading_s = time.perf_counter() - start
        result = contour(scan, centre_mm=args.centre, protocol=args.protocol, progress=progress)
        timings_s = result.provenance["timings_s"]
        timings_s |= {stage: round(timings_s[stage] + reading_s, 3) for stage in ("Reading", "total")}
        progress("Writing", 0.97)
        written = outputs.write(result, scan, names)
    return _done(outputs, written)


def _read(args: Namespace, modality: str | None = None) -> tuple[Scan, Names, Outputs]:
    """Return the scan, the names and the outputs, once it is certain that those can be written."""
    given = vars(args).get  # not every command has every option
    inputs = [given(name) for name in ("image", "labels", "points", "model", "atlas", "names", "protocol")]
    outputs = Outputs(args.output, args.report, args.preview, args.force, inputs, given("add_to"), given("with_images"))
    outputs.check()
    names = api.as_names(args.names)
    scan = _read_scan(args, modality)
    outputs.check(scan)
    return scan, names, outputs


def _read_scan(args: Namespace, modality: str | None) -> Scan:
    """Read the scan. ITK reads a volume file without Python, which meanwhile imports the modality's engine."""
    read = partial(api.as_scan, args.image, modality, args.series, args.spacing)
    if not (modality and suffix_of(args.image) in VOLUME_SUFFIXES):
        return read()
    with thread_pool(1) as pool:
        reading = pool.submit(read)
        import_module(f"prostateseg.{modality}.pipeline")
    return reading.result()


def _done(outputs: Outputs, written: Written) -> int:
    show_result(written.result)
    for name, new_name in written.renamed.items():
        print(f"The structure set has its own {name!r}, so ours is {new_name!r}.")
    if written.left_out:
        print(f"Left out: {', '.join(map(repr, written.left_out))}.")
    paths = (outputs.labels, outputs.report, outputs.preview, outputs.with_images)
    print("Wrote", ", ".join(str(path) for path in paths if path))
    return 0
