"""Putting the frames of one series in their true places, as a scan."""

import zlib
from collections import Counter
from dataclasses import dataclass

import numpy as np

from prostateseg.errors import InputError
from prostateseg.io.dicom import sweeps
from prostateseg.io.dicom.consistency import acquisition_flags, check_alike, without_scouts
from prostateseg.io.dicom.frames import Frame
from prostateseg.io.dicom.headers import MAKER, Header, parsing
from prostateseg.io.dicom.pixels import read_voxels
from prostateseg.io.dicom.regions import blank_outside_regions, with_regions
from prostateseg.io.dicom.regrid import regular_voxels, slice_frame
from prostateseg.io.volumes import check_size
from prostateseg.result import Flag
from prostateseg.scan import UNKNOWN_SPACING, Scan, Series

_SAME_PLACE_MM = 0.01
_AXIAL = np.array([1.0, 0, 0, 0, 1, 0])
_MOST_RECAPTURED = 0.25  # of a sweep's positions; more is a second sweep, and the gland may have moved in between
_KEPT = """
    SpecificCharacterSet SOPClassUID Modality Manufacturer ManufacturerModelName
    PatientName PatientID IssuerOfPatientID PatientBirthDate PatientSex PatientPosition
    PatientIdentityRemoved DeidentificationMethod
    StudyInstanceUID StudyDate StudyTime StudyID StudyDescription AccessionNumber ReferringPhysicianName
    SeriesInstanceUID SeriesNumber SeriesDate SeriesTime SeriesDescription
    FrameOfReferenceUID PositionReferenceIndicator
"""


@dataclass(frozen=True)
class Assembly:
    """Frames in order along their normal, with their geometry settled."""

    frames: list[Frame]
    repeats: list[tuple[int, Frame]]  # frames that were left out, each with the index of the one at its position
    series: Series
    axes: np.ndarray
    in_patient: bool  # whether each frame has its own position in the patient
    recorded: bool  # whether each has its own place, in the patient or along a sweep
    flags: list[Flag]


def assembly_of(frames: list[Frame]) -> Assembly:
    """Settle a series' geometry from its headers alone."""
    is_ultrasound = frames[0].header.modality == "US"
    frames, flags = with_regions(without_scouts(_sweep_frames(frames) if is_ultrasound else frames))
    check_alike(frames)
    first = frames[0]
    if first.pixel_mm is None:
        flags.append(Flag(UNKNOWN_SPACING, "The file does not say how large its pixels are."))
    axes = _AXIAL if first.axes is None else first.axes
    if not np.allclose(axes.reshape(2, 3) @ axes.reshape(2, 3).T, np.eye(2), atol=0.01):
        raise InputError(f"{first.header.path} is damaged: its orientation is not two directions at right angles.")
    normal = slice_frame(axes)[:, 2]

    unplaced = [frame for frame in frames if frame.position_mm is None or frame.axes is None]
    positions_mm = np.array([frame.position_mm for frame in frames if frame.position_mm is not None])
    in_patient = recorded = positioned = True
    if is_ultrasound and (unplaced or np.ptp(positions_mm @ normal) <= _SAME_PLACE_MM):
        sweep = sweeps.sweep_of(frames)
        start_mm = first.position_mm if first.count > 1 and first.axes is not None else None
        in_patient, recorded, positioned = False, sweep.recorded, start_mm is not None
        positions_mm = np.outer(sweep.levels_mm - sweep.levels_mm[0], normal) + (0 if start_mm is None else start_mm)
        flags += sweep.flags
    elif unplaced:
        raise InputError(f"{unplaced[0].header.path} does not say where its slice lies. Export the original series.")

    kept, repeats = _one_at_each_level(frames, positions_mm @ normal)
    frames, positions_mm = [frames[n] for n in kept], positions_mm[kept]
    check_size(first.header.path.parent, (*first.shape[::-1], len(frames) + len(repeats)))
    if is_ultrasound and recorded and len(frames) > 1:
        flags += sweeps.contradicted_step(first, float(np.median(np.diff(positions_mm @ normal))))
    series = Series(
        positions_mm,
        tuple(frame.header.text("SOPInstanceUID") for frame in frames),
        {keyword: text for keyword in _KEPT.split() if (text := frames[0].header.text(keyword))},
        tuple(frame.index + 1 for frame in frames) if first.count > 1 else (),
        positioned and _spacing_known(flags),
        tuple(frame.length_mm("SliceThickness") for frame in frames),
    )
    return Assembly(frames, repeats, series, axes, in_patient, recorded, flags)


def assembled_scan(frames: list[Frame]) -> Scan:
    """Read a series' pixels, check that they make one volume, and put them on a regular grid."""
    assembly = assembly_of(frames)
    first, voxels = assembly.frames[0], read_voxels(assembly.frames)
    is_ultrasound = first.header.modality == "US"
    blank_outside_regions(voxels, assembly.frames)
    flags = assembly.flags + _repeat_flags(assembly, voxels)
    if not assembly.recorded:
        sweeps.check_moves(voxels, assembly.frames)
    if not is_ultrasound and len(voxels) > 2:
        flags += acquisition_flags(voxels, assembly.frames)

    pixel_mm = np.ones(2) if first.pixel_mm is None else first.pixel_mm
    voxels, grid = regular_voxels(voxels, assembly.series.positions_mm, assembly.axes, pixel_mm)
    return Scan(
        grid.image(voxels),
        assembly.series,
        spacing_known=_spacing_known(flags),
        orientation_known=first.axes is not None,
        files=tuple(dict.fromkeys(frame.header.path for frame in frames)),
        flags=tuple(flags),
        spacing_confirmed=_one_mm_is_measured(assembly),
        patient_axes=grid.axes if is_ultrasound and _orientation_is_true(assembly) else None,
    )


def _sweep_frames(frames: list[Frame]) -> list[Frame]:
    """Return the frames of one B-mode sweep in the order of their capture, with a file's copy counted once."""

    def captured(frame: Frame) -> tuple[int, int]:
        number = frame.header.text("InstanceNumber")
        return int(number) if number.isdecimal() else 0, frame.index

    files = {frame.header.path: frame.header for frame in frames}
    uids = {path: header.text("SOPInstanceUID") or str(path) for path, header in files.items()}
    uses = Counter(uids.values())
    # A program that edits a file often leaves its UID, so only the pixels tell a copy.
    pixels = {path: _pixel_checksum(header) for path, header in files.items() if uses[uids[path]] > 1}
    distinct = {(uids[f.header.path], pixels.get(f.header.path), captured(f)): f for f in frames}
    return sweeps.b_mode_of_one_time(sorted(distinct.values(), key=captured))


def _pixel_checksum(header: Header) -> int:
    with parsing(header.path):
        return zlib.crc32(header.path.read_bytes()[header.pixel_offset :])


def _one_at_each_level(frames: list[Frame], levels_mm: np.ndarray) -> tuple[list[int], list[tuple[int, Frame]]]:
    """Return the index of the last frame at each level, by level, and the frames that are left out."""
    order = np.argsort(levels_mm, kind="stable")
    places = np.split(order, np.flatnonzero(np.diff(levels_mm[order]) >= _SAME_PLACE_MM) + 1)
    repeats = [(k, frames[n]) for k, place in enumerate(places) for n in place if n != place.max()]
    return [int(place.max()) for place in places], repeats


def _repeat_flags(assembly: Assembly, voxels: np.ndarray) -> list[Flag]:
    """Pass over copies of a slice, flag a stepper's position that was captured again, and refuse anything else."""
    if not assembly.repeats:
        return []
    frames = [frame for _, frame in assembly.repeats]
    repeated = read_voxels(frames)
    differing = {
        k: frame
        for (k, frame), pixels in zip(assembly.repeats, repeated, strict=True)
        if not np.array_equal(pixels[frame.region or ()], voxels[k][frame.region or ()])
    }
    if not differing:
        return []
    if frames[0].header.modality == "US" and len(differing) <= _MOST_RECAPTURED * len(assembly.frames):
        slices = ", ".join(str(k + 1) for k in differing)
        message = f"The probe's position was captured more than once at slice {slices}, and the last capture was used."
        return [Flag("repeated_position", f"{message} Review the contour there.")]
    k, frame = differing.popitem()
    paths = " and ".join(dict.fromkeys(str(each.header.path) for each in (frame, assembly.frames[k])))
    raise InputError(
        f"In {paths} there are different images at one position, as when a series holds several phases or sweeps. "
        "Export one of them."
    )


def _one_mm_is_measured(assembly: Assembly) -> bool:
    """Tell whether a step of 1 mm would be the scanner's. A converter's default or a count of slices looks the same."""
    first = assembly.frames[0]
    from_scanner = assembly.recorded and first.header.text("ImageType").startswith("ORIGINAL")
    pixels_known = first.pixel_mm is not None and 1 not in first.pixel_mm
    return from_scanner and pixels_known and first.length_mm("SliceThickness") <= 1


def _orientation_is_true(assembly: Assembly) -> bool:
    """Tell whether an ultrasound's directions are the patient's. A converter that knows none writes axial ones."""
    header = assembly.frames[0].header
    converted = header.text("ImageType").startswith("DERIVED") and header.text("Manufacturer") != MAKER
    about_the_probe = header.text("UltrasoundAcquisitionGeometry") == "APEX"
    return assembly.in_patient and not ((converted or about_the_probe) and np.allclose(assembly.axes, _AXIAL))


def _spacing_known(flags: list[Flag]) -> bool:
    return all(flag.code != UNKNOWN_SPACING for flag in flags)
