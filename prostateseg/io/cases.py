"""Case folders as they lie: one image with its masks, or a DICOM series with its RTSTRUCT."""

import os
import secrets
import shutil
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import SimpleITK as sitk

from prostateseg.errors import InputError
from prostateseg.grid import Grid
from prostateseg.io.formats import AnyPath, files_in, is_dicom, read_small, stem_of, subfolders
from prostateseg.io.images import SCAN_STEMS, likely_scans, read_scan, volume_files, with_spacing
from prostateseg.io.labels import choose_some, read_contents
from prostateseg.io.names import Names
from prostateseg.io.rois import digest, painted
from prostateseg.io.volumes import write_volume
from prostateseg.scan import Scan

PATIENT_FILE = "patient.txt"


@dataclass(frozen=True)
class Case:
    name: str  # of its folder
    patient: str  # equal for scans of one patient; for grouping, and never to be stored in a model
    scan: Scan
    masks: dict[str, sitk.Image]  # by TG-263 name: uint8, 0 or 1, on the scan's grid; they may overlap
    chosen: dict[str, str]  # by TG-263 name: what the structure that was taken is called in the case
    notes: Sequence[str] = ()  # on organs that are missing although something like them is there


def read_case(
    folder: AnyPath,
    names: Names | None = None,
    *,
    modality: str | None = None,
    spacing_mm: Sequence[float] | None = None,
) -> Case:
    folder, names = Path(folder), names or Names()
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. A case is a folder that holds a scan and its contours.")
    scan = read_case_scan(folder, modality=modality)
    organs, notes = choose_some(read_contents(folder, scan, names), names, folder)
    masks = {organ.name: painted([(1, roi.mask)], Grid.of(scan.image)) for organ, roi in organs.items()}
    if outside := [name for name, mask in masks.items() if not sitk.GetArrayViewFromImage(mask).any()]:
        raise InputError(f"In {folder}, the {outside[0]} lies outside the scan.")
    if spacing_mm is not None:
        scan = with_spacing(scan, spacing_mm)
        for mask in masks.values():
            mask.CopyInformation(scan.image)
    chosen = {organ.name: roi.name for organ, roi in organs.items()}
    return Case(Path(os.path.normpath(folder.absolute())).name, patient_key(scan, folder), scan, masks, chosen, notes)


def read_case_scan(folder: AnyPath, *, modality: str | None = None, spacing_mm: Sequence[float] | None = None) -> Scan:
    """A case's scan. Of several DICOM series, it is the one that the case's RTSTRUCT was drawn on."""
    return read_scan(folder, modality=modality, spacing_mm=spacing_mm, prefer_contoured=True)


def patient_key(scan: Scan, folder: Path | None = None) -> str:
    """From the folder's `patient.txt`, else the DICOM patient, else the voxels, so that copies of a scan share it."""
    if folder and (folder / PATIENT_FILE).is_file():
        return read_small(folder / PATIENT_FILE, "a patient's key", 1).decode("utf-8-sig", "replace").strip()
    header = scan.series.header if scan.series else {}
    if identity := header.get("PatientID") or header.get("PatientName"):
        return digest(identity)
    return f"{zlib.crc32(sitk.GetArrayViewFromImage(scan.image).data):08x}"


def write_case(
    folder: AnyPath, image: sitk.Image, masks: Mapping[str, sitk.Image], *, patient: str | None = None
) -> None:
    """Make a case folder, whole or not at all. One that holds anything is never replaced."""
    folder = Path(folder)
    partial = folder.with_name(f".partial-{secrets.token_hex(6)}")
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} exists. Give the case another name.")
        write_volume(partial / "image.nii.gz", image)
        for name, mask in masks.items():
            if Path(name).name != name:
                raise InputError(f"{name!r} cannot be the name of a mask's file.")
            write_volume(partial / f"{name}.nii.gz", mask != 0)
        if patient:
            (partial / PATIENT_FILE).write_text(patient + "\n", encoding="utf-8")
        if folder.exists():
            folder.rmdir()
        partial.rename(folder)
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}.") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def find_cases(paths: Iterable[AnyPath]) -> list[Path]:
    """The case folders at or below these paths, each once. Broken cases are among them, so that they get reported."""
    cases: dict[Path, Path] = {}
    for path in map(Path, paths):
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        found = [part.folder for part in _find(path, top=True)] if path.is_dir() else []
        for folder in found or [path]:
            cases.setdefault(folder.resolve(), folder)
    return list(cases.values())


def find_scans(paths: Iterable[AnyPath]) -> list[Path]:
    """What to contour in a cohort: its case folders, and each image of a folder that holds only images."""
    scans = []
    for case in find_cases(paths):
        images = likely_scans(case) if case.is_dir() else []
        is_pile = len(images) > 1 and len(images) == len(volume_files(case))
        scans += images if is_pile else [case]
    return scans


@dataclass(frozen=True)
class _Part:
    """A folder that is a case or, lacking a scan, may belong to the case beside it."""

    folder: Path
    has_scan: bool
    has_rtstruct: bool = False
    patients: frozenset[str] = frozenset()


def _find(folder: Path, top: bool = False) -> list[_Part]:
    try:
        own = _own_part(folder)
        if own and own.has_scan and not own.patients and not any(map(_holds_named_scan, subfolders(folder))):
            return [own]  # an image, whose masks may be in folders below it
        below = [part for child in subfolders(folder) for part in _find(child)]
    except InputError:
        return [_Part(folder, True)]  # reading it as a case will say what is wrong
    parts = [own, *below] if own else below
    if not parts:
        return []
    scans, patients = sum(part.has_scan for part in parts), frozenset().union(*(part.patients for part in parts))
    loose_rtstruct = any(part.has_rtstruct and not part.has_scan for part in parts)
    one_case = len(patients) <= 1 and (scans == 1 or (scans > 1 and loose_rtstruct))
    if len(parts) == 1 and (top or not patients):
        return parts
    if len(parts) == 1 or one_case:  # DICOM exports nest patient, study and series, and the outermost names the case
        return [_Part(folder, scans > 0, any(part.has_rtstruct for part in parts), patients)]
    # Beside several cases, a scout or a dose of the same patient is not a case of its own.
    return [part for part in below if part.has_scan or part.has_rtstruct or len(patients) != 1] or parts


def _holds_named_scan(folder: Path) -> bool:
    """Whether a folder is a case in its own right, by the look of an image among masks."""
    images = likely_scans(folder)
    return len(images) == 1 and stem_of(images[0]).lower() in SCAN_STEMS


def _own_part(folder: Path) -> _Part | None:
    """What the files directly in a folder amount to."""
    if dicom_files := [path for path in files_in(folder) if is_dicom(path) and path.name.upper() != "DICOMDIR"]:
        from prostateseg.io.dicom_headers import read_header

        headers = []
        for path in dicom_files:
            headers.append(read_header(path))
            if headers[-1].is_scan and len(headers) > 1:
                break
        has_scan, patients = (
            any(h.is_scan for h in headers),
            frozenset(h.text("PatientID") for h in headers if h.series),
        )
        return _Part(folder, has_scan, any(h.modality == "RTSTRUCT" for h in headers), patients)
    return _Part(folder, bool(likely_scans(folder))) if volume_files(folder) else None
