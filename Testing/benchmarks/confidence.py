"""Calibrate a built-in model's confidence on the real scans, and see how near it is on those that did not calibrate it.

python Testing/benchmarks/confidence.py ../shared/data {ct,trus} [--model M.npz]

It prints the `calibration` for that model's version in the engine's settings.py, and a table for docs/accuracy.md.
"""

import argparse
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import SimpleITK as sitk

import prostateseg
from prostateseg.cohort.verdicts import Score, calibration_power
from prostateseg.metrics import dice, masks_of

sys.path.insert(0, str(Path(__file__).parents[1]))
from ct_cases import read_ct_case


def real_cases(data, modality):
    if modality == "ct":
        return [read_ct_case(folder) for folder in sorted((data / "ct/cases").iterdir())]
    masks = sorted((data / "trus").glob("*/*/prostate.nii.gz"))
    return [(sitk.ReadImage(mask.with_name("us.nii.gz")), sitk.ReadImage(mask) != 0) for mask in masks]


def scores_of(image, reference, model):
    result = getattr(prostateseg, f"contour_{model.modality}")(
        image, **{"model" if model.modality == "ct" else "atlas": model}
    )
    drawn, truth = (
        {name: sitk.GetArrayFromImage(mask) > 0 for name, mask in masks_of(labels).items()}
        for labels in (result.labels, reference)
    )
    return {name: Score(dice(drawn[name], truth[name]), value) for name, value in result.confidence.items()}


def powers(cases):
    return {name: calibration_power([case[name] for case in cases], earlier_cases=0) for name in cases[0]}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("modality", choices=["ct", "trus"])
    parser.add_argument("--model", type=Path, help="an earlier release's built-in model")
    options = parser.parse_args()
    model = prostateseg.load_model(options.model, options.modality)
    versions = import_module(f"prostateseg.{options.modality}.settings").VERSIONS
    versions[model.method_version] = replace(versions[model.method_version], calibration={})
    cases = [scores_of(image, reference, model) for image, reference in real_cases(options.data, options.modality)]
    print("calibration =", {name: round(power, 2) for name, power in powers(cases).items()})

    rows = {name: [] for name in cases[0]}
    for case in cases:
        others = powers([other for other in cases if other is not case])
        for name, score in case.items():
            rows[name].append((score.dice, score.confidence, score.confidence ** others[name]))
    print("\n| Structure | Dice | Uncalibrated | Calibrated on the other cases | Mean size of its error |")
    print("|---" * 5 + "|")
    for name, own in {**rows, "All": [row for its in rows.values() for row in its]}.items():
        figures = *np.mean(own, axis=0), np.mean([abs(shown - scored) for scored, _, shown in own])
        print("|", name, "|", " | ".join(f"{figure:.3f}" for figure in figures), "|")


if __name__ == "__main__":
    main()
