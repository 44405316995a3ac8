"""Every command's arguments and help."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from prostateseg import __version__
from prostateseg.cli import serve
from prostateseg.cli.numbers import positive
from prostateseg.io.formats import LABEL_SUFFIXES
from prostateseg.io.model_description import structures_of
from prostateseg.modalities import CT, TRUS, Modality

CASE_HELP = (
    "a folder with one image and its masks or .seg.nrrd, or with a DICOM series and its RTSTRUCT; "
    "or a folder of such folders"
)
LABELS_HELP = "a label map, .seg.nrrd or RTSTRUCT made on IMAGE"
TRIPLES = ("--centre", "--center", "--spacing", "--top", "--bottom")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See `{self.prog} --help`.\n")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Return the arguments. `run` names the module and function that do the command."""
    words: list[str] = []
    for word in argv:  # three numbers may be joined by commas
        words += word.split(",") if words and words[-1] in TRIPLES and word.count(",") == 2 else [word]
    parser = _parser()
    if not words:
        parser.exit(2, parser.format_help())
    return parser.parse_args(words)


def _parser() -> Parser:
    parser = Parser(
        prog="prostateseg",
        description="Contour the prostate on planning CT and 3D transrectal ultrasound.",
        epilog="Research software, not a medical device: review every contour. It assumes an intact prostate.",
    )
    parser.add_argument("--version", action="version", version=f"prostateseg {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def command(name: str, module: str, summary: str, within: argparse._SubParsersAction = commands) -> Parser:
        added = within.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        added.set_defaults(run=(module, name.replace("-", "_")))
        return added

    organs = ", ".join(structures_of(CT.key))
    demo = command("demo", "demo", "contour simulated patients, end to end, with pictures")
    demo.add_argument("-o", "--output", type=Path, metavar="DIR", help="default: a new folder, prostateseg-demo")
    _force(demo)

    ct = command("ct", "scans", f"contour {organs} on a planning CT")
    _one_scan(ct)
    _ct_options(ct)
    _centre(ct)
    _protocol(ct)
    _add_to(ct)

    trus = command("trus", "scans", "contour and measure the prostate in a 3D ultrasound volume")
    _one_scan(trus)
    _trus_options(trus)
    trus.add_argument("--no-texture", dest="texture", action="store_false", help="give the SVMs no Gabor features")
    trus.add_argument("--network-only", action="store_true", help="stop after the network, before the atlas")
    _centre(trus)
    _protocol(trus)
    _add_to(trus)
    _with_images(trus)

    correct = command("correct", "scans", "move an organ's surface through points that lie on its true border")
    _one_scan(correct, labels=True)
    correct.add_argument("--organ", required=True, help=f"one of {organs}, or a common name for it")
    correct.add_argument("--points", type=Path, metavar="P.mrk.json", help="a Slicer markups file")
    for end in ("top", "bottom"):
        summary = f"make the slice through this point (LPS mm) the organ's {end} one"
        correct.add_argument(f"--{end}", type=float, nargs=3, metavar=("X", "Y", "Z"), help=summary)
    _either_model(correct, "the site's model or atlas, for its idea of shape")
    _axes(correct)
    _protocol(correct)
    _with_images(correct)

    convert = command("convert", "scans", "write finished labels in another format")
    _one_scan(convert, labels=True)
    _axes(convert)
    _protocol(convert)
    _with_images(convert)

    _training(command("train-ct", "cohorts", "train a CT model on a clinic's own contours"), CT)
    _training(command("build-atlas", "cohorts", "build an ultrasound atlas from a clinic's own contours"), TRUS)
    _evaluation(command("evaluate", "cohorts", "score contours against references; leave-one-patient-out"))

    batch = command("batch", "cohorts", "contour a whole cohort: a result per case, and DIR/summary.csv")
    modalities = batch.add_subparsers(dest="modality", required=True)
    for modality, options in ((CT, _ct_options), (TRUS, _trus_options)):
        summary = f"contour a folder of {modality.title} scans; run it again to resume"
        each = command(modality.key, "cohorts", summary, modalities)
        _batch(each)
        options(each)

    node = command("serve", "serve", "receive planning CTs over DICOM, and send their contours on")
    node.set_defaults(run=("serve", "run"))
    serve.add_arguments(node)
    return parser


def _one_scan(parser: Parser, labels: bool = False) -> None:
    parser.add_argument("image", type=Path, metavar="IMAGE", help="a NIfTI, NRRD or MetaImage file, or DICOM")
    if labels:
        parser.add_argument("labels", type=Path, metavar="LABELS", help=LABELS_HELP)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="OUT",
        help=".nii.gz, .nii, .nrrd or .mha: a label map; .seg.nrrd: a Slicer segmentation; .dcm: an RTSTRUCT; "
        ".stl: surfaces",
    )
    parser.add_argument("--report", type=Path, metavar="R.json", help="also write volumes, flags and provenance")
    parser.add_argument("--preview", type=Path, metavar="P.png", help="also write a picture of many slices")
    _force(parser)
    _reading(parser)


def _reading(parser: Parser) -> None:
    parser.add_argument("--series", help="which DICOM series, where there are several: its number, description or UID")
    _spacing(parser)
    _names(parser)


def _spacing(parser: Parser) -> None:
    parser.add_argument(
        "--spacing",
        type=float,
        nargs=3,
        metavar=("I", "J", "K"),
        help="the voxel size in mm along the file's three axes, where the file's is missing or wrong",
    )


def _ct_options(parser: Parser) -> None:
    parser.add_argument("--model", type=Path, metavar="M.npz", help="made by train-ct; default: the built-in model")
    choice = parser.add_mutually_exclusive_group()
    _list(choice, "--structures", "NAMES", "contour only these, as in prostate,rectum")
    _list(choice, "--without", "NAMES", "leave these out, as in bladder,femur_left")
    _ct_stages(parser)


def _ct_stages(parser: Parser) -> None:
    parser.add_argument(
        "--no-refine", dest="refine", action="store_false", help="CT: the paper's fit alone; no bladder"
    )
    _list(parser, "--no-term", "TERMS", "CT: switch off terms of the fit's cost, as in shape,anatomy")


def _trus_options(parser: Parser) -> None:
    parser.add_argument("--atlas", type=Path, metavar="A.npz", help="made by build-atlas; default: the built-in atlas")
    _trus_stages(parser)


def _trus_stages(parser: Parser) -> None:
    _axes(parser)
    parser.add_argument("--no-svm", dest="svm", action="store_false", help="ultrasound: leave out the SVMs' refinement")


def _training(parser: Parser, modality: Modality) -> None:
    parser.set_defaults(run=("cohorts", "train"), modality=modality.key)
    parser.add_argument("cases", type=Path, nargs="+", metavar="CASE", help=CASE_HELP)
    parser.add_argument("-o", "--output", type=Path, metavar="NEW.npz", help="needed except for a dry run")
    parser.add_argument("--add-to", type=Path, metavar="OLD.npz", help="keep this file's cases, and learn only the new")
    parser.add_argument("--fine-tune", action="store_true", help="also train the network on the cases; needs PyTorch")
    parser.add_argument("--dry-run", action="store_true", help="show what would be used, and write nothing")
    _spacing(parser)
    _names(parser)
    _jobs(parser)
    _force(parser)


def _evaluation(parser: Parser) -> None:
    parser.add_argument("cases", type=Path, nargs="+", metavar="CASE", help=f"the references: {CASE_HELP}")
    method = parser.add_mutually_exclusive_group()
    method.add_argument(
        "--labels",
        type=Path,
        metavar="PATH",
        help="score these finished labels: a file for one case, or a folder of files or folders named after the cases",
    )
    method.add_argument("--leave-one-out", action="store_true", help="contour each patient after training on the rest")
    method.add_argument("--folds", type=positive, metavar="K", help="the same, with the patients in K groups")
    summary = "also train the network afresh for each group, of 4 unless you say otherwise; needs PyTorch"
    parser.add_argument("--fine-tune", action="store_true", help=summary)
    summary = "a names file for --labels alone, as to score one structure of an RTSTRUCT against another"
    parser.add_argument("--labels-names", type=Path, metavar="N.csv", help=summary)
    _either_model(parser, "contour with this, less what it learned from each patient's scans among the CASEs")
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="write DIR/scores.csv and DIR/report.html")
    parser.add_argument("--compare", type=Path, metavar="OLD", help="an earlier run's DIR, or its scores.csv")
    parser.add_argument("--paper-tables", action="store_true", help="add the paper's tables, with their ablations")
    parser.add_argument("--tolerance", type=float, metavar="MM", help="for surface Dice and added path length")
    parser.add_argument("--limits", type=Path, metavar="L.toml", help="say what is within the clinic's tolerances")
    _ct_stages(parser)
    _trus_stages(parser)
    _spacing(parser)
    _names(parser)
    _jobs(parser)
    _force(parser)


def _batch(parser: Parser) -> None:
    parser.set_defaults(run=("cohorts", "batch"))
    # Each modality's command lacks the other's options.
    parser.set_defaults(model=None, structures=None, without=None, refine=True, no_term=None)
    parser.set_defaults(atlas=None, axes=None, svm=True)
    parser.add_argument("cohort", type=_folder, metavar="COHORT", help="a folder of image files, DICOM or case folders")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help="the folder for the results")
    parser.add_argument(
        "--format",
        type=lambda text: "." + text.lstrip(".").lower(),
        choices=LABEL_SUFFIXES,
        default=".seg.nrrd",
        help="default: .seg.nrrd",
    )
    parser.add_argument("--preview", action="store_true", help="also write a picture of each result")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="send the cases to this Dask cluster")
    parser.add_argument("--force", action="store_true", help="contour every case again, replacing earlier results")
    _jobs(parser)
    _reading(parser)
    _protocol(parser)


def _either_model(parser: Parser, summary: str) -> None:
    parser.add_argument("--model", "--atlas", type=Path, metavar="M.npz", help=summary)


def _protocol(parser: Parser) -> None:
    parser.add_argument("--protocol", metavar="NAME|FILE", help="also derive this protocol's targets and walls")


def _add_to(parser: Parser) -> None:
    parser.add_argument("--add-to", type=Path, metavar="RS.dcm", help="write this structure set's contours with ours")


def _with_images(parser: Parser) -> None:
    summary = "also write the DICOM image series that the RTSTRUCT refers to"
    parser.add_argument("--with-images", type=Path, metavar="DIR", help=summary)


def _centre(parser: Parser) -> None:
    summary = "start from this point in the middle of the gland (LPS mm), if the automatic result fails"
    parser.add_argument("--centre", "--center", type=float, nargs=3, metavar=("X", "Y", "Z"), help=summary)


def _axes(parser: Parser) -> None:
    summary = "ultrasound: where the file's three axes point, as in LPS; default: found from the image"
    parser.add_argument("--axes", type=str.upper, help=summary)


def _names(parser: Parser) -> None:
    parser.add_argument("--names", type=Path, metavar="N.csv", help="the clinic's names and colours for the structures")


def _jobs(parser: Parser) -> None:
    parser.add_argument("-j", "--jobs", type=positive, metavar="N", help="cases at a time; default: one a core, to 4")


def _force(parser: Parser) -> None:
    parser.add_argument("--force", action="store_true", help="replace existing outputs")


def _list(parser: argparse._ActionsContainer, option: str, metavar: str, summary: str) -> None:
    parser.add_argument(option, type=lambda text: text.split(","), action="extend", metavar=metavar, help=summary)


def _folder(text: str) -> Path:
    """Take `cohort\\*`, which Windows's shells pass on as it is, to mean the folder."""
    return Path(text).parent if Path(text).name == "*" else Path(text)
