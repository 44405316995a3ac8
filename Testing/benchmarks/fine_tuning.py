"""What fine-tuning gains and costs. It prints the tables of docs/accuracy.md.

python Testing/benchmarks/fine_tuning.py ../shared/data [ultrasound] [ct] [clinic]
"""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import fmean

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from prostateseg import build_atlas, evaluate, train_ct
from prostateseg.grid import Grid
from prostateseg.io.cases import write_case
from prostateseg.metrics import masks_of
from prostateseg.structures import BLADDER, PROSTATE, RECTUM

sys.path.insert(0, str(Path(__file__).parent))
from ct_accuracy import clinic_patient, heading, row

CLINIC_CASES, CLINIC_TESTS = 20, 6
ORGANS = (PROSTATE.name, RECTUM.name, BLADDER.name)


def gland_row(title, found):
    errors = found.values(PROSTATE.name, "volume_error_percent")
    confidence = fmean(each.confidence for each in found.select())
    row(title, f"{fmean(found.values(PROSTATE.name)):.3f}", f"{fmean(map(abs, errors)):.1f}", f"{confidence:.3f}")


def ultrasound(data, _work):
    heading("Ultrasound", "Dice", "Volume error, %", "Confidence")
    first, other = [data / "trus/cases", data / "trus/uncut"], data / "trus/other_scanner"
    gland_row("12 scans, built-in atlas", evaluate(first))
    gland_row("… 4 folds, fine-tuned", evaluate(first, fine_tune=True))
    gland_row("Another scanner, built-in atlas", evaluate(other))
    gland_row("… fine-tuned on those 12", evaluate(other, model=build_atlas(first, fine_tune=True).model))


def ct(data, _work):
    built_in, tuned = evaluate(data / "ct/cases"), evaluate(data / "ct/cases", leave_one_out=True, fine_tune=True)
    print("\n" + tuned.headline())
    heading("Tuned on two CTs: the third's change in Dice", *built_in.structures)
    changes = np.transpose([np.subtract(tuned.values(name), built_in.values(name)) for name in built_in.structures])
    for number, change in enumerate(changes, 1):
        row(number, *(f"{value:+.3f}" for value in change))


def other_clinic_patient(seed):
    """A patient of `clinic_patient`, on a scanner with a sharp, noisy kernel, and with the bladder's wall left out."""
    image, truth = clinic_patient(seed)
    hu, labels = sitk.GetArrayFromImage(image).astype(np.float32), sitk.GetArrayFromImage(truth)
    hu += 1.5 * (hu - ndimage.uniform_filter(hu, (1, 3, 3))) + np.random.default_rng(seed).normal(0, 15, hu.shape)
    bladder = labels == BLADDER.label
    labels[bladder & ~ndimage.minimum_filter(bladder, (1, 5, 5))] = 0
    return Grid.of(image).image(hu.clip(-1024, 3071).astype(np.int16)), Grid.of(image).image(labels)


def clinic(_data, work):
    for folder, first_seed, count in (("tests", 600, CLINIC_TESTS), ("cases", 700, CLINIC_CASES)):
        for seed in range(first_seed, first_seed + count):
            image, labels = other_clinic_patient(seed)
            write_case(work / folder / str(seed), image, masks_of(labels))
    heading("A simulated clinic", *ORGANS, "Mean of all structures", "Their confidence")
    for title, options in (("Built-in model", None), ("Trained", {}), ("Fine-tuned", {"fine_tune": True})):
        found = evaluate(work / "tests", model=None if options is None else train_ct(work / "cases", **options).model)
        drawn = [each for each in found.select() if each.confidence is not None]
        overall = fmean(each.scores["dice"] for each in drawn), fmean(each.confidence for each in drawn)
        row(title, *(f"{mean:.3f}" for mean in (*(fmean(found.values(name)) for name in ORGANS), *overall)))


if __name__ == "__main__":
    tables = {table.__name__: table for table in (ultrasound, ct, clinic)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of real scans")
    parser.add_argument("tables", nargs="*", default=list(tables))
    options = parser.parse_args()
    for table in options.tables:
        with tempfile.TemporaryDirectory() as work:
            tables[table](options.data, Path(work))
