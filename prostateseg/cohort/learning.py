"""Reading a clinic's cases into records, and putting those into a model or taking them out.

`Model.site_entries` has an entry for each of a model's site records, in their order: digests of the scan, the
contours and the files, by which a case is learned only once, and its traits.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import date
from importlib import import_module
from pathlib import Path
from typing import Any

from prostateseg import __version__
from prostateseg.cohort.definitions import mixed_extents, traits
from prostateseg.cohort.each_case import each_case
from prostateseg.cohort.identity import files_stamp, fingerprint, masks_digest, scan_digest
from prostateseg.cohort.reading import Reader, nothing_usable
from prostateseg.errors import InputError
from prostateseg.io.contours.names import mixed_definitions
from prostateseg.model import Example, Model, Record
from prostateseg.progress import Progress

Entry = dict[str, Any]


@dataclass(frozen=True)
class TrainingCase:
    """One case of a cohort, as a model may learn it."""

    name: str
    folder: Path
    status: str  # "new"; "known" to the model; or "changed", where the model has its scan with other contours
    entry: Entry
    record: Record | None = None  # only where it had to be made
    example: Example | None = None  # only for fine-tuning
    patient: str = ""  # this and the rest only where it had to be read
    chosen: Mapping[str, str] | None = None
    notes: tuple[str, ...] = ()


def entries_of(model: Model) -> list[Entry]:
    """Return an entry for each site record; empty for a record that was added by other means."""
    entries = model.site_entries
    return [*entries, *({} for _ in model.site[len(entries) :])]


def survey(
    folders: Mapping[str, Path],
    model: Model,
    reader: Reader,
    skipped: dict[str, InputError],
    jobs: int | None,
    progress: Progress,
    *,
    learn: bool,
    fine_tune: bool = False,
    trust_files: bool = False,
) -> list[TrainingCase]:
    """Read each case, one to a scan, and with `learn` make the records that the model lacks.

    With `fine_tune`, every case gets a record and an example. With `trust_files`, a case whose files are as the model
    last saw them is not even read.
    """
    records = import_module(f"prostateseg.{model.modality}.records")
    by_files, by_scan = ({entry.get(key): entry for entry in entries_of(model)} for key in ("files", "scan"))

    def read(name: str, folder: Path) -> TrainingCase:
        stamp = fingerprint(files_stamp(folder), sorted(reader.names.aliases.items()), reader.spacing_mm)
        if trust_files and stamp in by_files:
            return TrainingCase(name, folder, "known", by_files[stamp])
        case = reader.read(folder)
        masks = {organ: mask for organ, mask in case.masks.items() if organ in model.structures}
        if not masks:
            raise InputError(" ".join([f"It has no contour of {', '.join(model.structures)}.", *case.notes]))
        entry: Entry = {"scan": scan_digest(case.scan.image), "contours": masks_digest(masks), "files": stamp}
        entry["traits"] = traits(masks)
        before = by_scan.get(entry["scan"])
        status = "new" if not before else "known" if before["contours"] == entry["contours"] else "changed"
        record = example = None
        if learn and fine_tune:
            record, example = records.make_record_and_example(case.scan, masks, model)
        elif learn and status != "known":
            record = records.make_record(case.scan, masks, model)
        return TrainingCase(name, folder, status, entry, record, example, case.patient, case.chosen, tuple(case.notes))

    found = list(each_case(read, folders, skipped, jobs, progress, "Learning case" if learn else "Reading case"))
    if not found:
        raise nothing_usable(skipped)
    first_of: dict[str, str] = {}
    for case in sorted(found, key=lambda case: case.status != "known"):
        if first_of.setdefault(case.entry["scan"], case.name) != case.name:
            skipped[case.name] = InputError(f"It is the same scan as {first_of[case.entry['scan']]}.")
    return [case for case in found if case.name not in skipped]


def with_learned(model: Model, cases: Iterable[TrainingCase]) -> Model:
    """Return the model with these cases' records, each in the place of any earlier one of the same scan."""
    earlier = zip(entries_of(model), model.site, strict=True)
    held = {entry.get("scan", index): (entry, record) for index, (entry, record) in enumerate(earlier)}
    for case in cases:
        scan = case.entry["scan"]
        held[scan] = (case.entry, held[scan][1] if case.record is None else case.record)
    site, entries = tuple(record for _, record in held.values()), tuple(entry for entry, _ in held.values())
    return stamped(replace(model, site=site, site_entries=entries))


def stamped(model: Model) -> Model:
    """Return the model with a record of this training, and an ID that changes with its networks and cases."""
    learned = sorted((entry.get("scan", ""), entry.get("contours", "")) for entry in model.site_entries)
    provenance = {
        "site_id": fingerprint(model.weights_id, learned)[:12],
        "site_trained_on": date.today().isoformat(),
        "site_trained_with": __version__,
    }
    return replace(model, provenance=model.provenance | provenance)


def without_cases(model: Model, cases: Iterable[TrainingCase]) -> Model:
    """Return the model less its records of these cases' scans."""
    scans = {case.entry["scan"] for case in cases}
    kept = [pair for pair in zip(entries_of(model), model.site, strict=True) if pair[0].get("scan") not in scans]
    return replace(model, site=tuple(record for _, record in kept), site_entries=tuple(entry for entry, _ in kept))


def definition_warnings(cases: list[TrainingCase], model: Model) -> list[str]:
    """Warn of mixed definitions among these cases and those that the model already holds."""
    scans = {case.entry["scan"] for case in cases}
    earlier = enumerate((entry for entry in entries_of(model) if entry and entry["scan"] not in scans), 1)
    measured = {f"earlier case {n}": entry["traits"] for n, entry in earlier}
    measured |= {case.name: case.entry["traits"] for case in cases}
    return mixed_definitions(case.chosen for case in cases if case.chosen) + mixed_extents(measured)
