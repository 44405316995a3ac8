"""An evaluation as one HTML page that needs no other file."""

import base64
import html
import io
from collections.abc import Iterable
from dataclasses import replace
from datetime import date

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from prostateseg import __version__
from prostateseg.cohort.findings import Evaluation
from prostateseg.cohort.scores import SCORES
from prostateseg.cohort.tables import Table, cell, printable
from prostateseg.io.cases import Case
from prostateseg.modalities import MODALITIES
from prostateseg.preview import colour_of, picture
from prostateseg.result import Result
from prostateseg.structures import BY_NAME, PROSTATE

STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #222; max-width: 72em; margin: 2em auto; padding: 0 1em }
h2 { font-size: 1.15em; margin: 1.8em 0 .5em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2em 1.2em .2em .4em; text-align: left; border-bottom: 1px solid #ddd }
th { border-bottom-color: #555 }
img { max-width: 100% }
figure { margin: 1em 0; break-inside: avoid }
.note { color: #666 }
.warning { background: #fff3d6; border-left: 4px solid #e09000; padding: .5em 1em }
"""
MEANINGS = Table(
    "What the scores mean",
    ["Score", "Of the contour that is scored, against yours"],
    [
        *((kind.heading, kind.meaning) for kind in SCORES.values()),
        ("Confidence shown", "The Dice that the program expected before it saw your contour. The two should be close."),
    ],
    "Two clinicians do not draw alike either. Score one colleague against another to see what can be reached.",
)


def case_picture(case: Case, result: Result) -> bytes:
    return picture(case.scan.image, replace(result, bones=None), reference=case.masks, file_format="jpeg", dpi=90)


def page(found: Evaluation, worst: Iterable[tuple[str, bytes]]) -> str:
    """Return the page, with the worst cases' names and pictures in the order given."""
    by_case, summary, *others = found.tables(wording={})  # the page belongs to no front end
    title = f"Contouring accuracy on {MODALITIES[found.modality].title}"
    parts = [
        '<!DOCTYPE html>\n<html lang="en">\n<meta charset="utf-8">',
        f"<title>{title}</title>\n<style>{STYLE}</style>\n<h1>{title}</h1>",
        f"<p>{_text(found.headline())}</p>",
        *(f'<p class="warning">{_text(warning)}</p>' for warning in found.warnings),
        _image(_plots(found), "png", "Scores of each case"),
        *(table.html() for table in (*others, summary, MEANINGS)),
        "<h2>The worst cases, by their lowest Dice</h2>",
    ]
    for name, content in worst:
        dices = ", ".join(f"{row.structure} {row.scores['dice']:.2f}" for row in found.select() if row.case == name)
        caption = f"<figcaption><b>{_text(name)}</b>: {dices}</figcaption>"
        parts.append(f"<figure>{caption}{_image(content, 'jpeg', name)}</figure>")
    footer = (
        f"prostateseg {__version__}, {date.today()}. Research software, not a medical device. "
        "This page holds case folders' names and pictures of patients' scans."
    )
    return "\n".join([*parts, by_case.html(), f'<p class="note">{footer}</p>\n</html>\n'])


def _text(text: str) -> str:
    return html.escape(printable(text))


def _image(content: bytes, kind: str, description: str) -> str:
    return f'<img alt="{_text(description)}" src="data:image/{kind};base64,{base64.b64encode(content).decode()}">'


def _plots(found: Evaluation) -> bytes:
    figure = Figure(figsize=(12.6, 7.4), layout="constrained")
    plots = figure.subplots(2, 3).ravel()
    colours = {name: colour_of(BY_NAME[name]) for name in found.structures}
    for plot, score in zip(plots, ("dice", "surface_dice", "distance_95_mm"), strict=False):
        _strips(plot, {name: (found.values(name, score), colour) for name, colour in colours.items()})
        plot.set_title(SCORES[score].heading)
    plots[2].set_ylim(bottom=0)

    organ = found.structures[0]
    ends = ("Apex", "Base") if organ == PROSTATE.name else ("Bottom", "Top")
    places = zip((*ends, "Rectal wall"), ("bottom_error_mm", "top_error_mm", "rectal_wall_error_mm"), strict=True)
    _strips(plots[3], {place: (found.values(organ, score), colours[organ]) for place, score in places})
    plots[3].axhline(0, color="grey", linewidth=0.8)
    plots[3].set_title(f"{organ}: mm beyond the reference")

    volumes_ml = [(row.scores["reference_volume_ml"], row.scores["volume_ml"]) for row in found.select(organ)]
    _agreement(plots[4], {organ: volumes_ml})
    plots[4].set(title=f"{organ}: volume, mL", xlabel="Reference", ylabel="Contoured")

    if found.earlier:
        pairs: dict[str, list[tuple[float, float]]] = {}
        for row in found.select():
            if old := found.earlier.get((cell(row.case), row.structure)):
                pairs.setdefault(row.structure, []).append((old["dice"], row.scores["dice"]))
        _agreement(plots[5], pairs)
        plots[5].set(title="Dice against the earlier run", xlabel="Earlier", ylabel="Now")
    else:
        _strips(plots[5], {name: (found.values(name, "added_path_mm"), colour) for name, colour in colours.items()})
        plots[5].set(title=SCORES["added_path_mm"].heading, ylim=(0, None))
    for plot in plots:
        plot.spines[["top", "right"]].set_visible(False)
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=90)
    return file.getvalue()


def _strips(plot: Axes, groups: dict[str, tuple[list[float], tuple[float, float, float]]]) -> None:
    """Draw a dot for each case, and a bar at the median."""
    for place, (values, colour) in enumerate(groups.values()):
        if values:
            spread = (np.arange(len(values)) * 0.618 + 0.5) % 1 - 0.5  # golden-ratio steps keep dots apart
            plot.scatter(place + 0.4 * spread, values, color=colour, s=24, edgecolors="#333", linewidths=0.4)
            plot.hlines(np.median(values), place - 0.3, place + 0.3, color="black")
    plot.set_xticks(range(len(groups)), [name.replace("_Head_", " ") for name in groups])
    plot.set_xlim(-0.6, len(groups) - 0.4)


def _agreement(plot: Axes, pairs: dict[str, list[tuple[float, float]]]) -> None:
    """Draw a dot for each pair, by structure, and the line on which the two agree."""
    for name, points in pairs.items():
        x, y = zip(*points, strict=True)
        plot.scatter(x, y, color=colour_of(BY_NAME[name]), s=24, edgecolors="#333", linewidths=0.4)
    limits = (*plot.get_xlim(), *plot.get_ylim())
    span = (min(limits), max(limits))
    plot.plot(span, span, color="grey", linewidth=0.8, zorder=0)
