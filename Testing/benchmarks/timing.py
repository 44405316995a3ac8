"""Time every feature through each interface, and hold the figures against the targets. Linux and macOS.

    python Testing/benchmarks/timing.py [ROW...] [--peer atlas_peer.py]

A ROW is a name, a pattern such as 'ct*', or a set: `usual` (the default), `large` or `all`. --list shows them.
Each row is a fresh process, timed from outside. Its memory is the peak of the largest process in it. Indented rows are
what a process timed within itself, after its imports. Inputs are made by inputs.py, once, and kept in --work.
"""

import argparse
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
from pathlib import Path

HERE = Path(__file__).parent
PROGRAMS = {
    "prostateseg": [sys.executable, "-m", "prostateseg"],
    "calls": [sys.executable, HERE / "calls.py"],
    "host": [sys.executable, HERE.parent / "host"],
    "python": [sys.executable],
}
# In a command, {name} is that input of inputs.py, {out} an empty folder and {here} this one. A * is expanded.
CT, TRUS = "{ct}/scan/ct.nii.gz", "{trus}/scan/us.nii.gz"
USUAL = {
    "help": "prostateseg --help",
    "ct-floor": f"calls floor {CT} {{out}}",
    "ct": f"prostateseg ct {CT} --model {{ct_model}} -o {{out}}/labels.nii.gz",
    "ct-peer": f"python {{peer}} ct {CT} -o {{out}}/labels.nii.gz {{ct}}/others/*",
    "ct-preview": f"prostateseg ct {CT} -o {{out}}/labels.seg.nrrd --report {{out}}/r.json --preview {{out}}/p.png",
    "ct-dicom-floor": "calls floor {dicom} {out}",
    "ct-dicom": "prostateseg ct {dicom} --model {ct_model} -o {out}/rtstruct.dcm",
    "ct-correct": f"prostateseg correct {CT} {{ct_labels}} --organ prostate --points {{ct_points}} -o {{out}}/l.nii.gz",
    "ct-export": "prostateseg convert {dicom} {dicom_labels} -o {out}/rtstruct.dcm",
    "ct-train": "prostateseg train-ct {ct}/others -o {out}/model.npz",
    "ct-evaluate": "prostateseg evaluate {ct} --leave-one-out -o {out}",
    "ct-batch": "prostateseg batch ct {ct} -o {out}",
    "ct-python": "calls ct {ct} {out}",
    "ct-dicom-python": "calls dicom {dicom} {out}",
    "ct-panel": f"host {{here}}/panel.py ct {CT}",
    "ct-panel-clicks": f"host {{here}}/click_panel.py ct {CT}",
    "trus-floor": f"calls floor {TRUS} {{out}}",
    "trus": f"prostateseg trus {TRUS} --atlas {{trus_atlas}} -o {{out}}/labels.nii.gz",
    "trus-peer": f"python {{peer}} trus {TRUS} -o {{out}}/labels.nii.gz {{trus}}/others/*",
    "trus-train": "prostateseg build-atlas {trus}/others -o {out}/atlas.npz",
    "trus-evaluate": "prostateseg evaluate {trus} --leave-one-out -o {out}",
    "trus-batch": "prostateseg batch trus {trus} -o {out}",
    "trus-python": "calls trus {trus} {out}",
    "trus-panel": f"host {{here}}/panel.py trus {TRUS}",
    "trus-panel-clicks": f"host {{here}}/click_panel.py trus {TRUS}",
    "ct-body-floor": "calls floor {ct_body} {out}",
    "ct-body": "prostateseg ct {ct_body} --model {ct_model} -o {out}/labels.nii.gz",
    "trus-paper-floor": "calls floor {trus_paper} {out}",
    "trus-paper": "prostateseg trus {trus_paper} --atlas {trus_atlas_15} -o {out}/labels.nii.gz",
}
LARGE = {
    "ct-fine": "prostateseg ct {ct_fine} -o {out}/labels.nii.gz",
    "ct-body-correct": "prostateseg correct {ct_body} {ct_body_labels} --organ prostate --points {ct_points} "
    "-o {out}/labels.nii.gz",
    "ct-body-export": "prostateseg convert {ct_body} {ct_body_labels} -o {out}/labels.seg.nrrd",
    "ct-train-20": "prostateseg train-ct {ct_20} -o {out}/model.npz",
    "ct-train-185": "prostateseg train-ct {ct_185} -o {out}/model.npz",
    "ct-add-1-to-185": "prostateseg train-ct {ct_185} {ct}/scan --add-to {ct_model_185} -o {out}/model.npz",
    "ct-with-185": f"prostateseg ct {CT} --model {{ct_model_185}} -o {{out}}/labels.nii.gz",
    "ct-evaluate-20": "prostateseg evaluate {ct_20} --folds 5 -o {out}",
    "ct-batch-20": "prostateseg batch ct {ct_20} -o {out}",
    "trus-train-200": "prostateseg build-atlas {trus_200} -o {out}/atlas.npz",
    "trus-with-200": f"prostateseg trus {TRUS} --atlas {{trus_atlas_200}} -o {{out}}/labels.nii.gz",
}
ROWS = USUAL | LARGE
SETS = {"usual": USUAL, "large": LARGE, "all": ROWS}
BODY_MB = 512 * 512 * 1500 * 2 / 1e6
# By row: the most seconds, given the other rows' seconds; that limit in words; and the most megabytes.
TARGETS = {
    "help": (lambda s: 0.2, "0.2 s", None),
    "ct": (lambda s: s["ct-peer"] / 10, "a tenth of ct-peer", 1000),
    "ct-dicom": (lambda s: 1.5 * s["ct"], "1.5 × ct", 1000),
    "ct-body": (lambda s: s["ct-body-floor: read"] + 2 * s["ct"], "reading it + 2 × ct", 3 * BODY_MB),
    "trus": (lambda s: s["trus-peer"] / 3, "a third of trus-peer", 1000),
    "trus-paper": (lambda s: 4 * s["trus"], "4 × trus", 1500),
    "ct-train-185": (lambda s: 900, "15 minutes", 3000),
}
QUICK_S = 4  # a row that takes longer is run once


@dataclass(frozen=True)
class Timing:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    within: dict = field(default_factory=dict)


class Unavailable(Exception):
    pass


def command_of(row, args, out):
    places = {"out": out, "here": HERE, "peer": args.peer}
    for name in re.findall(r"{(\w+)}", ROWS[row]):
        if name == "peer" and not args.peer:
            raise Unavailable("needs --peer")
        if name not in places:
            # In a process of its own: a child's peak memory starts from its parent's.
            made = subprocess.run([sys.executable, HERE / "inputs.py", args.work, name], capture_output=True, text=True)
            if made.returncode:
                raise Unavailable(made.stderr.strip().splitlines()[-1])
            places[name] = made.stdout.splitlines()[-1]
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
    seconds = {row: timing.seconds for row, timing in timings.items()}
    seconds |= {f"{row}: {part}": value for row, timing in timings.items() for part, value in timing.within.items()}
    print("\n| Row | Seconds | Target | Peak MB | Target |\n|---|---|---|---|---|")
    for row, (limit, words, most_mb) in TARGETS.items():
        if timing := timings.get(row):
            try:
                time_target = f"{words} = {limit(seconds):.2f}: {verdict(timing.seconds, limit(seconds))}"
            except KeyError:
                time_target = f"{words}: not measured"
            memory_target = f"{most_mb:.0f}: {verdict(timing.peak_mb, most_mb)}" if most_mb else ""
            print(f"| {row} | {timing.seconds:.2f} | {time_target} | {timing.peak_mb:.0f} | {memory_target} |")


def verdict(value, limit):
    return "met" if value <= limit else "MISSED"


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

    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}. Cohorts of 20 and more")
    print("repeat a few simulated scans, each changed in one voxel so that it counts as another.\n")
    print("| Row | Seconds | CPU seconds | Peak MB |\n|---|---|---|---|")
    timings, failed = {}, False
    for row in dict.fromkeys(row for rows in chosen for row in rows):
        try:
            timing = timings[row] = measure(row, args)
        except (Unavailable, RuntimeError) as error:
            failed |= isinstance(error, RuntimeError)
            print(f"| {row} | {'FAILED' if isinstance(error, RuntimeError) else 'skipped'}: {error} | | |", flush=True)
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
