"""Checking a Slicer volume against its files. Where Slicer finds no spacing it makes one up, and does not say so."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from prostateseg.errors import InputError
from prostateseg.io.formats import VOLUME_SUFFIXES, suffix_of
from prostateseg.io.images import scan_of, with_spacing
from prostateseg.io.volumes import read_volume
from prostateseg.modalities import MODALITIES, TRUS
from prostateseg.result import Flag
from prostateseg.scan import POSITION_TOLERANCE_MM, Scan, Series
from prostateseg.scene.worker.stack import Stack

_RELOAD = "Load the series again in the DICOM module, as the “Ultrasound volume” that it offers first."


@dataclass(frozen=True)
class Source:
    """What the scene knows of a volume, beside its voxels."""

    stack: Stack
    header: dict[str, str]  # the DICOM attributes that the scene remembers, should the files be gone
    spacing_mm: tuple[float, ...]  # the node's own, without its transform
    spacing_set: bool  # by the user, so that it is never questioned
    transformed: bool
    file: str | None
    instance_uids: list[str]
    dicom_files: list[str]


def scan_from(voxels: np.ndarray, source: Source, modality: str) -> Scan:
    """Return the volume as it lies in the world, with all that its files say of it."""
    scan = scan_of(source.stack.image(voxels))
    if source.dicom_files and all(Path(file).is_file() for file in source.dicom_files):
        scan = _with_series(scan, source)
    else:
        scan = replace(scan, spacing_known=source.spacing_set or _file_has_spacing(source, modality))
        if source.header or not (source.stack.warped or source.stack.is_regular):
            scan = _placed(scan, source.stack, Series(source.stack.positions_mm, (), source.header))
    return with_spacing(scan, scan.image.GetSpacing()) if source.spacing_set else scan


def _file_has_spacing(source: Source, modality: str) -> bool:
    assumed = np.isclose(source.spacing_mm, 1)
    if not (source.file and Path(source.file).is_file()):
        return True
    if suffix_of(source.file) in VOLUME_SUFFIXES:
        return not assumed.all() or read_volume(Path(source.file)).spacing_known
    return MODALITIES[modality].trusts_geometry or not assumed.any()  # such as a stack of pictures


def _placed(scan: Scan, stack: Stack, series: Series) -> Scan:
    """Return the scan with a series whose slices lie where the scene has them."""
    positions_mm = stack.grid.slice_origins_mm if stack.warped else stack.positions_mm
    order = np.argsort(positions_mm @ scan.normal)
    thickness_mm = series.thickness_mm if len(series.thickness_mm) == len(order) else ()
    return replace(scan, series=replace(series, positions_mm=positions_mm[order], thickness_mm=thickness_mm))


def _with_series(scan: Scan, source: Source) -> Scan:
    from prostateseg.io.dicom.series import read_series, read_series_header

    series = read_series_header(source.dicom_files)
    _check_order(source.instance_uids, series)
    if series.header.get("Modality") != TRUS.dicom_code:
        flags = () if source.spacing_set else _step_flags(source.stack, series)
        return replace(_placed(scan, source.stack, series), flags=flags)

    # Our reader alone decides an ultrasound's geometry.
    read = read_series(source.dicom_files)
    same_size = read.image.GetSize()[::-1] == source.stack.shape
    if not (same_size and (source.spacing_set or np.allclose(read.image.GetSpacing(), source.spacing_mm, rtol=1e-3))):
        raise InputError(f"This ultrasound does not have the voxel size that its DICOM files give. {_RELOAD}")
    if source.spacing_set or source.transformed:
        read = _placed(replace(read, image=scan.image), source.stack, series)
    return replace(read, image=scan.image)


def _check_order(shown_uids: list[str], series: Series) -> None:
    """Refuse slices in the order of their import, which is Slicer's own for those that have no positions."""
    true_uids = list(series.instance_uids)
    if sorted(shown_uids) == sorted(true_uids) and shown_uids not in (true_uids, true_uids[::-1]):
        raise InputError(f"Slicer has stacked this series' slices in the wrong order. {_RELOAD}")


def _step_flags(stack: Stack, series: Series) -> tuple[Flag, ...]:
    """Slicer spaces uneven slices evenly if its geometry regularization is switched off."""
    shown_mm, true_mm = (
        np.sort(np.linalg.norm(np.diff(slices.positions_mm, axis=0), axis=1))[[0, -1]] for slices in (stack, series)
    )
    if np.allclose(shown_mm, true_mm, rtol=0.01, atol=POSITION_TOLERANCE_MM):
        return ()
    shown, true = (" to ".join(dict.fromkeys(f"{mm:.3g}" for mm in ends_mm)) for ends_mm in (shown_mm, true_mm))
    message = (
        f"Slicer has the slices {shown} mm apart, and their DICOM files {true} mm, so shapes and volumes may be "
        "wrong. Load the series again with acquisition geometry regularization on, or correct its spacing."
    )
    return (Flag("not_as_recorded", message),)
