"""Finding one DICOM series among the files that were exported with it."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np

from prostateseg.errors import InputError, Remedy
from prostateseg.io.dicom.assembly import assembled_scan, assembly_of
from prostateseg.io.dicom.frames import Frame, frames_of
from prostateseg.io.dicom.headers import Header, read_header, referenced_series
from prostateseg.io.dicom.regrid import slice_frame
from prostateseg.io.formats import PRIVATE_ULTRASOUND, AnyPath, damaged, files_in, is_dicom, read_start
from prostateseg.io.patients import naming_no_patient
from prostateseg.modalities import CT, MODALITIES
from prostateseg.scan import Scan, Series

Volumes = dict[str, list[Header]]  # the files of each volume, by its series' UID or, if it is one file, by that file's

_PRIVATE_VOLUME_GROUPS = (0x7FE1, 0x200D)  # GE's and Philips's
_PREAMBLE_BYTES = 128
_SELECTION = "The DICOM selection"


def read_dicom(
    path: Path, *, series: str | None = None, modality: str | None = None, prefer_contoured: bool = False
) -> Scan:
    """Read the series in a folder and the folders below it, or the volume of which a file is part.

    The options are those of `read_scan`.
    """
    if path.name.upper() == "DICOMDIR" and path.is_file():
        path = path.parent
    headers = _headers(files_in(path, nested=True)) if path.is_dir() else _headers_around(path)
    with naming_no_patient(header.patient for header in headers):
        volumes = _volumes(headers)
        if modality:
            volumes = _of_modality(volumes, modality, path)
        if series is not None and volumes:
            volumes = _named(volumes, str(series), path)
        if prefer_contoured:
            volumes = _contoured(volumes, headers)
        return assembled_scan(_only(volumes, headers, path))


def read_series(files: Iterable[AnyPath]) -> Scan:
    """Read the scan in one series' files, or in one multi-frame file."""
    headers = [read_header(Path(file)) for file in dict.fromkeys(files)]
    with naming_no_patient(header.patient for header in headers):
        return assembled_scan(_only(_volumes(headers), headers, _SELECTION))


def read_series_header(files: Iterable[AnyPath]) -> Series:
    """Return the series that `read_series` would, without reading its pixels or checking them."""
    headers = [read_header(Path(file)) for file in dict.fromkeys(files)]
    with naming_no_patient(header.patient for header in headers):
        return assembly_of(_only(_volumes(headers), headers, _SELECTION)).series


def _headers(files: list[Path]) -> list[Header]:
    def cut_in_preamble(path: Path) -> bool:
        start = read_start(path, _PREAMBLE_BYTES + len("DICM"))
        only_preamble = len(start) < _PREAMBLE_BYTES + len("DICM") and not start[:_PREAMBLE_BYTES].strip(b"\0")
        return only_preamble and (bool(start) or path.suffix.lower() == ".dcm")

    return [read_header(path) for path in files if is_dicom(path) or cut_in_preamble(path)]


def _headers_around(path: Path) -> list[Header]:
    """Return the header of a file that is a volume in itself, or else those of its series in the same folder."""
    given = read_header(path)
    if not given.is_scan or _is_sweep(given):
        return [given]
    siblings = [header for header in _headers(files_in(path.parent)) if _may_be_of(given.series, header)]
    return siblings if siblings and not _are_whole_volumes(siblings) else [given]


def _may_be_of(series: str, header: Header) -> bool:
    """Tell whether a file may be of a series. One that breaks off early may not say, or not in full."""
    return series == header.series or (header.pixel_offset is None and series.startswith(header.series))


def _is_sweep(header: Header) -> bool:
    """Tell whether a file is a whole ultrasound sweep, of which a series may hold several."""
    return header.modality == "US" and header.is_multi_frame


def _are_whole_volumes(headers: list[Header]) -> bool:
    """Tell whether a series' multi-frame files cover the same anatomy, rather than each a part of one volume."""
    files = {header.text("SOPInstanceUID"): header for header in headers if header.is_multi_frame}
    if len(files) < 2:
        return False
    spans_mm = []
    for header in files.values():
        with suppress(InputError, ValueError, TypeError):  # reading it will say what is wrong
            frames = frames_of(header)
            normal = slice_frame(frames[0].axes)[:, 2]  # type: ignore[arg-type]
            levels_mm = np.array([frame.position_mm for frame in frames], float) @ normal
            spans_mm.append((levels_mm.min(), levels_mm.max()))
    return any(upper[0] < lower[1] for lower, upper in pairwise(sorted(spans_mm)))


def _volumes(headers: list[Header]) -> Volumes:
    by_series: Volumes = defaultdict(list)
    for header in headers:
        if header.is_scan and header.pixel_offset is not None:
            by_series[header.series].append(header)
    volumes: Volumes = defaultdict(list)
    for uid, files in by_series.items():
        whole = _are_whole_volumes(files)
        for header in files:
            stands_alone = header.is_multi_frame and (whole or _is_sweep(header))
            volumes[header.text("SOPInstanceUID") if stands_alone else uid].append(header)
    return {uid: files for uid, files in volumes.items() if _is_3d(files)}


def _is_3d(files: list[Header]) -> bool:
    if len(files) == 2 and files[0].text("ImageOrientationPatient") != files[1].text("ImageOrientationPatient"):
        return False  # a front and a side scout
    return len(files) > 1 or files[0].is_multi_frame


def _of_modality(volumes: Volumes, modality: str, source: Path) -> Volumes:
    # Sites label ultrasound as CT so that planning systems take it. The engines tell the two apart by their voxels.
    for code in (MODALITIES[modality].dicom_code, CT.dicom_code):
        if matching := {uid: files for uid, files in volumes.items() if files[0].modality == code}:
            return matching
    if volumes:
        kinds = " and ".join(sorted({files[0].modality or "unknown" for files in volumes.values()}))
        raise InputError(f"{source} holds {kinds} images, and this needs {MODALITIES[modality].title}.")
    return volumes


def _named(volumes: Volumes, wanted: str, source: Path) -> Volumes:
    def handles(uid: str, header: Header) -> tuple[str, ...]:
        return uid, header.series, header.text("SeriesNumber"), header.text("SeriesDescription")

    if named := {uid: files for uid, files in volumes.items() if wanted.strip() in handles(uid, files[0])}:
        return named
    raise InputError(f"{source} has no series {wanted!r} to contour. It has:{_listing(volumes)}")


def _contoured(volumes: Volumes, headers: list[Header]) -> Volumes:
    """Return those of one patient's volumes on which an RTSTRUCT was drawn, if there are any."""
    if len(volumes) < 2 or len(_patients(volumes)) > 1:
        return volumes
    cited = {uid for header in headers if header.modality == "RTSTRUCT" for uid in referenced_series(header)}
    return {uid: files for uid, files in volumes.items() if files[0].series in cited} or volumes


def _only(volumes: Volumes, headers: list[Header], source: AnyPath) -> list[Frame]:
    """Return the frames of the one volume that is left. Refuse several, none, or one with a damaged file."""
    if len(volumes) > 1:
        raise InputError(f"{source} holds {len(volumes)} series, and one is needed:{_listing(volumes)}", Remedy.SERIES)
    chosen = next(iter(volumes.values()), [])
    for header in headers:
        if header.is_scan and header.pixel_offset is None and not _is_private_volume(header):
            of_chosen = chosen and _may_be_of(chosen[0].series, header) and not _is_sweep(chosen[0])
            if of_chosen or not chosen:
                raise damaged(header.path)
    if chosen:
        return [frame for header in chosen for frame in frames_of(header)]
    if any(header.modality == "US" for header in headers):
        raise InputError(f"{source} holds ultrasound, but no more than a 2D picture. {PRIVATE_ULTRASOUND}")
    found = sorted({"single images" if h.is_scan or h.modality == "CT" else h.modality for h in headers} - {""})
    raise InputError(f"{source} holds no 3D image series{', only ' if found else ''}{', '.join(found)}.")


def _is_private_volume(header: Header) -> bool:
    groups = {tag.group for tag in list(header.dataset.keys())}
    return header.modality == "US" and not groups.isdisjoint(_PRIVATE_VOLUME_GROUPS)


def _patients(volumes: Volumes) -> list[str]:
    return list(dict.fromkeys(files[0].text("PatientID") for files in volumes.values()))


def _listing(volumes: Volumes) -> str:
    """Return a line for each volume. Patients are told apart by a count, never by their ID."""
    lines, patients = [], _patients(volumes)
    for uid, (first, *others) in volumes.items():
        count = len(others) + 1 if others else first.text("NumberOfFrames")
        whose = f"patient {patients.index(first.text('PatientID')) + 1} of {len(patients)}, " if patients[1:] else ""
        lines.append(
            f"\n  {first.text('SeriesNumber') or '-'}: {first.modality} {first.text('SeriesDescription')!r}, "
            f"{count} images, {first.text('SeriesDate') or first.text('StudyDate') or 'no date'}, {whose}UID {uid}"
        )
    return "".join(lines)
