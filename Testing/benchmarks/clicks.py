"""A simulated reviewer corrects leave-one-out results. Prints the tables of docs/correcting.md.

python Testing/benchmarks/clicks.py ../shared/data/ct/cases ../shared/data/trus/cases [--update-docs]
"""

import argparse
import re
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial import KDTree

from prostateseg import api
from prostateseg.correct import border, edits, least_certain
from prostateseg.grid import Grid, bounds
from prostateseg.io.cases import read_case
from prostateseg.io.discovery import find_cases
from prostateseg.metrics import dice
from prostateseg.structures import BY_NAME, PROSTATE

PAGE = Path(__file__).parents[2] / "docs" / "correcting.md"
CLICKS = 8
TABULATED = [0, 2, 4, CLICKS]  # the picture has every number of clicks
SLIP_MM = 1.0
SHIFT_MM = 8.0
WARP_SIGMA_MM = 10.0
PLACES = 3  # how often the reviewer asks for the least certain place
MODALITIES = {"ct": "CT", "trus": "Ultrasound"}


def leave_one_out(folder):
    """Each case, the model that has learned from the other patients, and what that model draws."""
    cases = [read_case(path) for path in find_cases([folder])]
    modality = api.modality_of(cases[0].scan)
    builtin = api.as_model(None, modality)
    make_record = import_module(f"prostateseg.{modality}.records").make_record
    records = [make_record(case.scan, case.masks, builtin) for case in cases]
    for case in cases:
        model = builtin.with_cases(r for r, other in zip(records, cases, strict=True) if other.patient != case.patient)
        yield case, model, import_module(f"prostateseg.{modality}.pipeline").contour(case.scan, model)


def surface_mm(mask, grid):
    window = bounds(mask)
    return border.faces_mm(mask[window], grid.crop(window))


def gaps_mm(points_mm, targets_mm):
    return KDTree(targets_mm, balanced_tree=False, compact_nodes=False).query(points_mm)[0]


def farthest_mm(points_mm, targets_mm):
    """The point that is farthest from the targets. A few targets bound every gap, so that few need measuring."""
    most_mm = gaps_mm(points_mm, targets_mm[::40])
    least_mm = gaps_mm(points_mm[most_mm.argmax()], targets_mm)
    points_mm = points_mm[most_mm >= least_mm]
    return points_mm[gaps_mm(points_mm, targets_mm).argmax()]


def gaussian_warp(image, labels, grid, click, earlier, model):
    """The baseline: drag the nearest point of the border to the click, and its surroundings with it."""
    label = BY_NAME[click.organ].label
    faces_mm = surface_mm(labels == label, grid)
    nearest_mm = faces_mm[np.linalg.norm(faces_mm - click.point_mm, axis=1).argmin()]
    window = grid.window([click.point_mm], 3 * WARP_SIGMA_MM)
    part, crop = labels[window], grid.crop(window)
    indices = np.indices(crop.shape)
    squares_mm2 = np.square(crop.points_mm(np.moveaxis(indices, 0, -1)) - click.point_mm).sum(axis=-1)
    shift = crop.indices_zyx(nearest_mm) - crop.indices_zyx(click.point_mm)
    sources = indices + np.multiply.outer(shift, np.exp(-squares_mm2 / (2 * WARP_SIGMA_MM**2)))
    inside = ndimage.map_coordinates(part == label, sources, np.float32, order=1, mode="nearest") > 0.5
    part[part == label] = 0
    part[inside] = label


def review(image, labels, grid, organ, reference, model, tool=edits.apply_click, slip_mm=0.0):
    """Dice before and after each click, and for each click whether the finished border is within a voxel of it."""
    label, labels, random = BY_NAME[organ].label, labels.copy(), np.random.default_rng(0)
    truth_mm, clicks, curve = surface_mm(reference, grid), [], [dice(labels == label, reference)]
    for _ in range(CLICKS):
        aim_mm = farthest_mm(truth_mm, surface_mm(labels == label, grid))
        slip = random.normal(size=3)
        index = grid.indices_zyx(aim_mm + slip_mm * slip / np.linalg.norm(slip))
        point_mm = grid.points_mm(np.clip(index, 0, np.subtract(grid.shape, 1)))
        click = edits.Click(organ, tuple(point_mm))
        tool(image, labels, grid, click, clicks, model)
        clicks.append(click)
        curve.append(dice(labels == label, reference))
    return curve, [edits.holds(labels, grid, click) for click in clicks]


def shifted(reference, grid, organ, seed):
    direction = np.random.default_rng(seed).normal(size=3)
    shift = SHIFT_MM * direction / np.linalg.norm(direction) / grid.spacing_mm[::-1]
    return ndimage.shift(reference.astype(np.uint8), shift, order=0) * np.uint8(BY_NAME[organ].label)


def errors_where_shown(image, mask, grid, uncertainty, truth):
    """The border's error at the first place shown, at the first few and at a random one; and the few's mean rank."""
    seen = []
    while len(seen) < PLACES and (point := least_certain.least_certain_point(image, mask, grid, uncertainty, seen)):
        seen.append(point)
    if not seen:
        return None
    # The scan's own edge is no border that the model drew. Rounding lets equal errors tie.
    drawn_mm, truth_mm = border.faces_mm(mask, grid, closed=False), surface_mm(truth, grid)
    errors_mm, found_mm = (gaps_mm(points_mm, truth_mm).round(3) for points_mm in (drawn_mm, seen))
    rank = np.mean(errors_mm < found_mm[:, None]) + np.mean(errors_mm == found_mm[:, None]) / 2
    return found_mm[0], found_mm.mean(), errors_mm.mean(), rank


def organs_of(case, result):
    """Each organ's name, and the image, labels, grid and reference around it."""
    whole, drawn = Grid.of(case.scan.image), sitk.GetArrayViewFromImage(result.labels)
    for organ in (name for name in BY_NAME if name in case.masks and (drawn == BY_NAME[name].label).any()):
        truth = sitk.GetArrayViewFromImage(case.masks[organ]) > 0
        both = whole.crop(bounds(truth | (drawn == BY_NAME[organ].label)))
        window = whole.window(both.corners_mm(), edits.ROOM_MM + SHIFT_MM)
        image = sitk.GetArrayViewFromImage(case.scan.image)[window]
        yield organ, image, drawn[window], whole.crop(window), truth[window]


def measure(folders):
    """The curves and the clicks that held, by structure and way of reviewing; and the errors shown, by structure."""
    curves, held, places = defaultdict(lambda: defaultdict(list)), defaultdict(list), defaultdict(list)
    for folder in folders:
        for number, (case, model, result) in enumerate(leave_one_out(folder)):
            for organ, image, start, grid, truth in organs_of(case, result):
                name = f"{MODALITIES[result.modality]}, {organ}"
                ways = {"exact clicks": (start, {}), "clicks 1 mm off": (start, {"slip_mm": SLIP_MM})}
                if organ == PROSTATE.name:
                    ways["Gaussian warp"] = start, {"tool": gaussian_warp}
                    ways["start 8 mm off"] = shifted(truth, grid, organ, number), {}
                for way, (labels, options) in ways.items():
                    curve, holding = review(image, labels, grid, organ, truth, model, **options)
                    curves[name][way].append(curve)
                    held[name, way] += holding
                mask = start == BY_NAME[organ].label
                if found := errors_where_shown(image, mask, grid, result.uncertainty, truth):
                    places[name].append(found)
    return curves, held, places


def table(header, rows):
    return "".join("| " + " | ".join(map(str, row)) + " |\n" for row in (header, ["---"] * len(header), *rows))


def curve_table(curves, held):
    rows = []
    for name, ways in curves.items():
        for number, (way, cases) in enumerate(ways.items()):
            means, holding = (f"{value:.3f}" for value in np.mean(cases, axis=0)[TABULATED]), held[name, way]
            rows.append(["" if number else f"{name} ({len(cases)})", way, *means, f"{sum(holding)} of {len(holding)}"])
    return table(["Structure (cases)", "Review", *TABULATED, "Clicks within a voxel"], rows)


def place_table(places):
    rows = []
    for name, cases in places.items():
        *errors_mm, rank = np.mean(cases, axis=0)
        rows.append([f"{name} ({len(cases)})", *(f"{value:.1f}" for value in errors_mm), f"{rank:.0%}"])
    return table(["Structure (cases)", "First place (mm)", "First three (mm)", "Random place (mm)", "Rank"], rows)


def draw(curves, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 5.4), layout="constrained")
    plots = figure.subplots(2, 3, sharex=True, sharey=True)
    for plot, (name, ways) in zip(plots.flat, curves.items(), strict=False):
        for (way, cases), style in zip(ways.items(), ("o-", "s--", ":", "-."), strict=False):
            plot.plot(np.mean(cases, axis=0), style, markersize=3, label=way)
        plot.set_title(name, fontsize=10)
        plot.grid(alpha=0.3)
    plots[0, 0].legend(fontsize=8)
    figure.supxlabel("Clicks")
    figure.supylabel("Mean Dice")
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", help="each holds the cases of one modality")
    parser.add_argument("--update-docs", action="store_true", help="also replace the page's tables and its picture")
    options = parser.parse_args()
    curves, held, places = measure(options.folders)
    tables = [curve_table(curves, held), place_table(places)]
    print(*tables, sep="\n")
    if options.update_docs:
        page = re.sub(r"(?m)^\| Structure \(cases\).*\n(\|.*\n)*", lambda _: tables.pop(0), PAGE.read_text("utf-8"))
        PAGE.write_text(page, "utf-8")
        draw(curves, PAGE.with_suffix(".png"))


if __name__ == "__main__":
    main()
