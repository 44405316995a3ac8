"""A scan as a new DICOM series with patient geometry, so that an RTSTRUCT can refer to it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from pydicom.uid import CTImageStorage, UltrasoundImageStorage, generate_uid

from prostateseg.errors import InputError
from prostateseg.grid import Grid
from prostateseg.io.contours.datasets import encoded, item, new_series
from prostateseg.io.dicom.headers import MAKER
from prostateseg.modalities import CT, MODALITIES
from prostateseg.scan import Scan, Series

_SERIES_NUMBER = 900  # clear of the scanner's own


def write_series(folder: Path, scan: Scan, modality: str, same_frame: bool = False) -> Scan:
    """Write a scan into a folder as axial slices, one to a file, and return it as a scan of that series.

    The directions of the scan's image must be the patient's. The series is in the scan's patient and study, if it has
    them, and with `same_frame` in its frame of reference.
    """
    image = sitk.DICOMOrient(scan.image, "LPS")
    grid, source = Grid.of(image), scan.header
    if abs(grid.direction[:, 0] @ grid.direction[:, 1]) > 1e-3:
        raise InputError("The scan's rows and columns are not at right angles, so DICOM cannot hold it.")
    voxels = sitk.GetArrayViewFromImage(image)
    pixels, encoding = _ct_pixels(voxels) if modality == CT.key else _ultrasound_pixels(voxels)
    header = new_series(source) | {"Modality": MODALITIES[modality].dicom_code, "SOPClassUID": encoding["SOPClassUID"]}
    header["SpecificCharacterSet"] = source.get("SpecificCharacterSet", "")
    if not (same_frame and header["FrameOfReferenceUID"]):
        header["FrameOfReferenceUID"] = generate_uid(None)
    if modality == CT.key:
        header["PatientPosition"] = source.get("PatientPosition", "")

    positions_mm = grid.slice_origins_mm
    uids = tuple(generate_uid(None) for _ in pixels)
    shared = header | encoding | _geometry(grid) | _derivation(scan.series, header["StudyInstanceUID"])
    for k, (uid, position_mm, plane) in enumerate(zip(uids, positions_mm, pixels, strict=True)):
        dataset = item(**shared, SOPInstanceUID=uid, InstanceNumber=k + 1, ImagePositionPatient=_decimals(position_mm))
        dataset.add_new("PixelData", "OW", plane.tobytes() + bytes(plane.nbytes % 2))
        (folder / f"{header['Modality']}{k + 1:04}.dcm").write_bytes(encoded(dataset, header["SpecificCharacterSet"]))
    return replace(scan, image=grid.image(pixels), series=Series(positions_mm, uids, header), patient_axes=None)


def _ct_pixels(voxels: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
    pixels = np.clip(np.rint(voxels.astype(np.float32)), -(2**15), 2**15 - 1).astype("<i2")
    encoding = {"SOPClassUID": CTImageStorage, "ImageType": ["DERIVED", "SECONDARY", "AXIAL"], **_bits(16, signed=True)}
    return pixels, encoding | {"RescaleIntercept": 0, "RescaleSlope": 1, "KVP": "", "AcquisitionNumber": ""}


def _ultrasound_pixels(voxels: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
    """Return 8-bit grey levels, which are all that an ultrasound image may have."""
    grey = voxels.astype(np.float32)
    if grey.min() < 0 or grey.max() > 255 or (grey % 1).any():
        grey = np.rint(255 * (grey - grey.min()) / (np.ptp(grey) or 1))
    encoding = {"SOPClassUID": UltrasoundImageStorage, "ImageType": ["DERIVED", "SECONDARY"], **_bits(8, signed=False)}
    return grey.astype(np.uint8), encoding | {"PatientOrientation": ["L", "P"]}


def _bits(count: int, signed: bool) -> dict[str, Any]:
    grey = {"SamplesPerPixel": 1, "PhotometricInterpretation": "MONOCHROME2", "PixelRepresentation": int(signed)}
    return grey | {"BitsAllocated": count, "BitsStored": count, "HighBit": count - 1}


def _geometry(grid: Grid) -> dict[str, Any]:
    return {
        "Rows": grid.shape[1],
        "Columns": grid.shape[2],
        "PixelSpacing": _decimals(grid.spacing_mm[1::-1]),
        "SliceThickness": _decimals(grid.spacing_mm)[2],
        "ImageOrientationPatient": _decimals(grid.direction.T[:2].ravel()),
    }


def _derivation(source: Series | None, study_uid: str) -> dict[str, Any]:
    attributes: dict[str, Any] = {
        "SeriesNumber": _SERIES_NUMBER,
        "SeriesDescription": f"{MAKER} derived images",
        "DerivationDescription": "Stored again as axial slices with patient geometry",
        "BodyPartExamined": "PELVIS",
    }
    if source and (uid := source.header.get("SeriesInstanceUID")):
        related = item(StudyInstanceUID=study_uid, SeriesInstanceUID=uid, PurposeOfReferenceCodeSequence=[])
        attributes["RelatedSeriesSequence"] = [related]
    return attributes


def _decimals(values: np.ndarray) -> list[str]:
    return [f"{value:.7f}".rstrip("0").rstrip(".") for value in values.round(7) + 0.0]
