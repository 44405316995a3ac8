"""Time every feature through each interface, and hold the figures against the targets. Linux and macOS.

    python Testing/benchmarks/timing.py [ROW...] [--peer atlas_peer.py]

A ROW is a name, a pattern such as 'ct*', or a set: `usual` (the default), `large` or `all`. --list shows them.
Each row is a fresh process, timed from outside. Its memory is the peak of the largest process in it. Indented rows are
what a process timed within itself, after its imports. Inputs are made by inputs.py, once, and kept in --work.
The exit status is 1 if a row failed. A missed target is only shown.
"""

import argparse
import compileall
import fnmatch
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
PROGRAMS = {
    "prostateseg": [sys.executable, "-m", "prostateseg"],
    "calls": [sys.executable, HERE / "calls.py"],
    "host": [sys.executable, HERE.parent / "host"],
    "python": [sys.executable],
}
# In a command, {name} is that input of inputs.py, {out} an empty folder, {work} the inputs' and {here} this one.
CT, TRUS, LABELS = "{ct}/scan/ct.nii.gz", "{trus}/scan/us.nii.gz", "-o {out}/labels.nii.gz"
CLICKS = "--organ prostate --points="
USUAL = {
    "help": "prostateseg --help",
    "ct-floor": f"calls floor {CT} {{out}}",
    "ct": f"prostateseg ct {CT} --model {{ct_model}} {LABELS}",
    "ct-peer": f"python {{peer}} ct {CT} {LABELS} {{ct}}/others/*",
    "ct-built-in": f"prostateseg ct {CT} -o {{out}}/labels.seg.nrrd",
    "ct-preview": f"prostateseg ct {CT} {LABELS} --report {{out}}/r.json --preview {{out}}/p.png",
    "ct-dicom-floor": "calls floor {dicom} {out}",
    "ct-dicom": "prostateseg ct {dicom} --model {ct_model} -o {out}/rtstruct.dcm",
    "ct-dicom-protocol": "prostateseg ct {dicom} --model {ct_model} --protocol stereotactic -o {out}/rtstruct.dcm",
    "ct-correct": f"prostateseg correct {CT} {{ct_labels}} {CLICKS}{{ct_points}} {LABELS}",
    "ct-export": "prostateseg convert {dicom} {dicom_labels} -o {out}/rtstruct.dcm",
    "ct-train": "prostateseg train-ct {ct}/others -o {out}/model.npz",
    "ct-evaluate": "prostateseg evaluate {ct} --leave-one-out -o {out}",
    "ct-batch": "prostateseg batch ct {ct} -o {out}",
    "ct-python": "calls ct {ct} {out}",
    "ct-dicom-python": "calls dicom {dicom} {out}",
    "ct-panel": f"host {{here}}/panel.py ct {CT}",
    "ct-dicom-panel": "host {here}/panel.py ct {dicom}/series",
    "ct-panel-clicks": "host {here}/click_panel.py ct {dicom}",
    "ct-panel-protocol-clicks": "host {here}/click_panel.py ct {dicom} stereotactic",
    "trus-floor": f"calls floor {TRUS} {{out}}",
    "trus": f"prostateseg trus {TRUS} --atlas {{trus_atlas}} {LABELS}",
    "trus-peer": f"python {{peer}} trus {TRUS} {LABELS} {{trus}}/others/*",
    "trus-built-in": f"prostateseg trus {TRUS} -o {{out}}/labels.seg.nrrd",
    "trus-correct": f"prostateseg correct {TRUS} {{trus_labels}} {CLICKS}{{trus_points}} {LABELS}",
    "trus-train": "prostateseg build-atlas {trus}/others -o {out}/atlas.npz",
    "trus-evaluate": "prostateseg evaluate {trus} --leave-one-out -o {out}",
    "trus-batch": "prostateseg batch trus {trus} -o {out}",
    "trus-python": "calls trus {trus} {out}",
    "trus-panel": f"host {{here}}/panel.py trus {TRUS}",
    "trus-panel-clicks": "host {here}/click_panel.py trus {trus_paper}",
    "ct-body-floor": "calls floor {ct_body} {out}",
    "ct-body": f"prostateseg ct {{ct_body}} --model {{ct_model}} {LABELS}",
    "trus-paper-floor": "calls floor {trus_paper} {out}",
    "trus-paper": f"prostateseg trus {{trus_paper}} --atlas {{trus_atlas_15}} {LABELS}",
}
# The large trainings leave their models among the inputs, for the rows after them.
LARGE = {
    "ct-train-20": "prostateseg train-ct {ct_20} -o {out}/model.npz",
    "ct-train-185": "prostateseg train-ct {ct_185} -o {work}/ct_model_185.npz --force",
    "ct-tune-185": "prostateseg train-ct {ct_185} --fine-tune -o {out}/model.npz",
    "ct-add-1-to-185": "prostateseg train-ct {ct_185} {ct}/scan --add-to {ct_model_185} -o {out}/model.npz",
    "ct-with-185": f"prostateseg ct {CT} --model {{ct_model_185}} {LABELS}",
    "ct-evaluate-20": "prostateseg evaluate {ct_20} --folds 5 -o {out}",
    "ct-batch-20": "prostateseg batch ct {ct_20} --format dcm -o {out}",
    "ct-fine": f"prostateseg ct {{ct_fine}} {LABELS}",
    "ct-body-correct": f"prostateseg correct {{ct_body}} {{ct_body_labels}} {CLICKS}{{ct_points}} {LABELS}",
    "ct-body-export": "prostateseg convert {ct_body} {ct_body_labels} -o {out}/labels.seg.nrrd",
    "ct-body-panel": "host {here}/panel.py ct {ct_body}",
    "trus-paper-panel": "host {here}/panel.py trus {trus_paper}",
    "trus-train-200": "prostateseg build-atlas {trus_200} -o {work}/trus_atlas_200.npz --force",
    "trus-tune-12": "prostateseg build-atlas {trus_12} --fine-tune -o {out}/atlas.npz",
    "trus-with-15": f"prostateseg trus {TRUS} --atlas {{trus_atlas_15}} {LABELS}",
    "trus-with-200": f"prostateseg trus {TRUS} --atlas {{trus_atlas_200}} {LABELS}",
}
ROWS = USUAL | LARGE
SETS = {"usual": USUAL, "large": LARGE, "all": ROWS}
APPLY, FREEZE = "panel, Apply to contours", "longest freeze before the result"
# A figure, its limit in words, and that limit as a number or from the other figures. Seconds, unless MB.
TARGETS = [
    ("help", "0.2 s", 0.2),
    ("ct-panel: loading both modules at start-up", "0.2 s", 0.2),
    ("ct", "15 s", 15),
    ("ct", "a twelfth of ct-peer", lambda f: f["ct-peer"] / 12),
    ("ct MB", "1 GB", 1000),
    ("ct-dicom-protocol", "1.5 × ct", lambda f: 1.5 * f["ct"]),
    ("ct-dicom-protocol", "ct-dicom + 0.5 s", lambda f: f["ct-dicom"] + 0.5),
    ("ct-dicom-protocol MB", "1 GB", 1000),
    ("ct-dicom-python: read", "1 s", 1),
    ("ct-dicom-python: export RTSTRUCT", "0.5 s", 0.5),
    ("ct-body", "reading it + 2 × ct", lambda f: f["ct-body-floor: read"] + 2 * f["ct"]),
    ("ct-body MB", "3 × the volume", 3 * 512 * 512 * 1500 * 2 / 1e6),
    ("trus", "a fifth of trus-peer", lambda f: f["trus-peer"] / 5),
    ("trus MB", "1 GB", 1000),
    ("trus-paper", "30 s", 30),
    ("trus-paper", "4 × trus", lambda f: 4 * f["trus"]),
    ("trus-paper MB", "1.5 GB", 1500),
    (f"ct-panel: {APPLY}", "ct-built-in + 2 s", lambda f: f["ct-built-in"] + 2),
    (f"trus-panel: {APPLY}", "trus-built-in + 2 s", lambda f: f["trus-built-in"] + 2),
    (f"ct-panel: {FREEZE}", "0.3 s", 0.3),
    (f"ct-dicom-panel: {FREEZE}", "0.3 s", 0.3),
    (f"trus-panel: {FREEZE}", "0.3 s", 0.3),
    ("ct-panel-clicks: slowest click", "0.3 s", 0.3),
    ("ct-panel-protocol-clicks: slowest click", "0.3 s", 0.3),
    ("trus-panel-clicks: slowest click", "0.3 s", 0.3),
    ("ct-train-185", "15 minutes", 900),
    ("ct-train-185", "linear in the cases, within 20%", lambda f: 1.2 * 185 / 20 * f["ct-train-20"]),
    ("ct-train-185 MB", "3 GB", 3000),
    ("ct-tune-185", "30 minutes", 1800),
    ("ct-tune-185 MB", "3 GB", 3000),
    ("trus-tune-12", "2 minutes", 120),
    ("ct-add-1-to-185", "a twentieth of ct-train-185", lambda f: f["ct-train-185"] / 20),
    ("trus-with-200", "flat past the 15 cases that a run uses, within 30%", lambda f: 1.3 * f["trus-with-15"]),
]
QUICK_S = 4  # a row that takes longer is run once


@dataclass(frozen=True)
class Timing:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    within: dict = field(default_factory=dict)


@cache
def input_named(name, work):
    """Made in a process of its own, as a child's peak memory starts from its parent's."""
    made = subprocess.run([sys.executable, HERE / "inputs.py", work, name], capture_output=True, text=True)
    if made.returncode:
        raise RuntimeError(f"making {name}: {made.stderr.strip()[-300:]}")
    return made.stdout.splitlines()[-1]


def command_of(row, args, out):
    places = {"out": out, "here": HERE, "peer": args.peer, "work": args.work}
    places |= {name: input_named(name, args.work) for name in re.findall(r"{(\w+)}", ROWS[row]) if name not in places}
    program, *words = ROWS[row].split()
    paths = [word.format(**places) for word in words]
    expanded = (sorted(Path(path).parent.iterdir()) if path.endswith("/*") else [path] for path in paths)
    return [*PROGRAMS[program], *(word for group in expanded for word in group)]


def run_once(row, args):
    with (
        tempfile.TemporaryDirectory() as out,
        tempfile.TemporaryFile("w+") as log,
        tempfile.TemporaryFile("w+") as errors,
    ):
        command = command_of(row, args, out)
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, status
        log.seek(0)
        errors.seek(0)
        if status:
            raise RuntimeError((errors.read() or log.read()).strip()[-300:])
        within = [json.loads(line) for line in log if line.startswith("{")]
    peak_mb = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return Timing(seconds, usage.ru_utime + usage.ru_stime, peak_mb, within[-1] if within else {})


def measure(row, args):
    """The run with the median time."""
    runs = [run_once(row, args)]
    if runs[0].seconds < QUICK_S:
        runs += [run_once(row, args) for _ in range(args.repeat - 1)]
    return sorted(runs, key=lambda timing: timing.seconds)[len(runs) // 2]


def print_targets(timings):
    figures = {}
    for row, timing in timings.items():
        figures |= {row: timing.seconds, f"{row} MB": timing.peak_mb}
        figures |= {f"{row}: {part}": value for part, value in timing.within.items()}
    print("\n| Figure | Target | Limit | Measured | |\n|---|---|---|---|---|")
    for name, words, limit in TARGETS:
        try:
            value, most, decimals = figures[name], limit(figures) if callable(limit) else limit, 2 * ("MB" not in name)
        except KeyError:
            print(f"| {name} | {words} | | | not measured |")
        else:
            verdict = "met" if value <= most else "MISSED"
            print(f"| {name} | {words} | {most:.{decimals}f} | {value:.{decimals}f} | {verdict} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", default=["usual"])
    parser.add_argument("--peer", type=Path, help="a plastimatch multi-atlas script, to time on the same cases")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "prostateseg-benchmark"))
    parser.add_argument("--repeat", type=int, default=3, help=f"runs of each row that takes under {QUICK_S} s")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    parser.add_argument("--list", action="store_true", help="show each row's command")
    args = parser.parse_args()
    if args.list:
        print("\n".join(f"{row:<18}{'usual' if row in USUAL else 'large':<7}{ROWS[row]}" for row in ROWS))
        return 0
    chosen = [SETS.get(word) or fnmatch.filter(ROWS, word) or parser.error(f"no row is {word}") for word in args.rows]

    compileall.compile_dir(HERE.parents[1] / "prostateseg", quiet=1)  # as installing it would
    limits = [f"{name}={value}" for name, value in os.environ.items() if name.endswith("_THREADS")]
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}", *limits, sep=", ")
    print("\n| Row | Seconds | CPU seconds | Peak MB |\n|---|---|---|---|")
    timings, failed = {}, False
    for row in dict.fromkeys(row for rows in chosen for row in rows):
        if "{peer}" in ROWS[row] and not args.peer:
            print(f"| {row} | needs --peer | | |")
            continue
        try:
            timing = timings[row] = measure(row, args)
        except RuntimeError as error:
            failed = True
            print(f"| {row} | FAILED: {' '.join(str(error).split())} | | |", flush=True)
            continue
        lines = [f"| {row} | {timing.seconds:.2f} | {timing.cpu_seconds:.2f} | {timing.peak_mb:.0f} |"]
        lines += [f"|    {row}: {part} | {value:.2f} | | |" for part, value in timing.within.items()]
        print("\n".join(lines), flush=True)
    print_targets(timings)
    if args.json:
        args.json.write_text(json.dumps({row: asdict(timing) for row, timing in timings.items()}, indent=2))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
