"""Writes DICOM series for tests. It shares no code with the product, so each checks the other."""

import warnings
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, UltrasoundImageStorage, generate_uid

# ImageOrientationPatient for each PatientPosition
ORIENTATIONS = {
    "HFS": (1, 0, 0, 0, 1, 0),
    "HFP": (-1, 0, 0, 0, -1, 0),
    "FFS": (-1, 0, 0, 0, 1, 0),
    "FFP": (1, 0, 0, 0, -1, 0),
    "HFDL": (0, -1, 0, 1, 0, 0),
    "HFDR": (0, 1, 0, -1, 0, 0),
}
_AXIS_CODES = {"HFS": "LPS", "HFP": "RAS", "FFS": "RPI", "FFP": "LAI", "HFDL": "ALS", "HFDR": "PRS"}


def write_series(folder, image, *, position=None, keep=None, tilt_degrees=0, edit=None, **attributes):
    """Write an image as a file per slice, and return the paths in the order of its slices.

    `position` stores the same anatomy as a scanner would for that PatientPosition, and `keep` lists the slices to
    write. `edit(dataset, k)` may change each before it is saved. Attributes go by keyword; None leaves one out.
    """
    datasets = slices(image, position=position, keep=keep, tilt_degrees=tilt_degrees, **attributes)
    for k, dataset in enumerate(datasets if edit else ()):
        edit(dataset, k)
    return [save(dataset, Path(folder) / f"IM{dataset.SOPInstanceUID[-12:]}.dcm") for dataset in datasets]


def slices(image, *, position=None, keep=None, tilt_degrees=0, **attributes):
    if position:
        image = sitk.DICOMOrient(image, _AXIS_CODES[position])
    if tilt_degrees:
        image = _as_a_tilted_gantry_sees(image, tilt_degrees)
    is_ct = attributes.get("Modality", "CT") != "US"
    voxels, direction = sitk.GetArrayFromImage(image), np.reshape(image.GetDirection(), (3, 3))
    shared = {
        "SOPClassUID": CTImageStorage if is_ct else UltrasoundImageStorage,
        "Modality": "CT",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "PatientName": "Phantom^Pelvis",
        "PatientID": "PHANTOM-1",
        "PatientSex": "M",
        "PatientPosition": position or "HFS",
        "StudyInstanceUID": generate_uid(),
        "StudyID": "1",
        "StudyDate": "20240102",
        "StudyTime": "090000",
        "SeriesInstanceUID": generate_uid(),
        "SeriesDate": "20240102",
        "SeriesNumber": 2,
        "FrameOfReferenceUID": generate_uid(),
        "ImageOrientationPatient": decimals(direction.T[:2].ravel()),
        "PixelSpacing": decimals(image.GetSpacing()[1::-1]),
        "SliceThickness": decimals(image.GetSpacing())[2],
        "Rows": voxels.shape[1],
        "Columns": voxels.shape[2],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16 if is_ct else 8,
        "BitsStored": 16 if is_ct else 8,
        "HighBit": 15 if is_ct else 7,
        "PixelRepresentation": int(is_ct),
        "RescaleSlope": 1 if is_ct else None,
        "RescaleIntercept": -1024 if is_ct else None,
    }
    datasets = []
    for k in range(len(voxels)) if keep is None else keep:
        own = {
            "SOPInstanceUID": generate_uid(),
            "InstanceNumber": int(k) + 1,
            "ImagePositionPatient": decimals(image.TransformIndexToPhysicalPoint((0, 0, int(k)))),
            "PixelData": (np.rint(voxels[k] + 1024.0).astype("<i2") if is_ct else voxels[k].astype("u1")).tobytes(),
        }
        datasets.append(item(**(shared | own | attributes)))
    return datasets


def multi_frame(datasets, **attributes):
    """One dataset of all these slices, with no geometry but what the attributes give."""
    geometry = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "SliceThickness")
    first = {element.keyword: element.value for element in datasets[0] if element.keyword not in geometry}
    pixels = b"".join(dataset.PixelData for dataset in datasets)
    return item(**(first | {"NumberOfFrames": len(datasets), "PixelData": pixels} | attributes))


def item(**attributes):
    dataset = Dataset()
    for keyword, value in attributes.items():
        if value is not None:
            setattr(dataset, keyword, value)
    return dataset


def decimals(values):
    return [f"{value:.6f}" for value in values]


def save(dataset, path, syntax=ExplicitVRLittleEndian):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    with warnings.catch_warnings(action="ignore"):  # this spelling suits pydicom 2 and 3, though 3 deprecates it
        dataset.is_little_endian, dataset.is_implicit_VR = syntax.is_little_endian, syntax.is_implicit_VR
        dataset.save_as(path, write_like_original=False)
    return path


def _as_a_tilted_gantry_sees(image, degrees):
    """Slices that lean about the left-right axis, while the couch still moves straight through them."""
    across, down, along = np.reshape(image.GetDirection(), (3, 3)).T
    leaning = np.cos(np.radians(degrees)) * down + np.sin(np.radians(degrees)) * along
    origin = image.GetOrigin() + (down - leaning) * image.GetSpacing()[1] * image.GetHeight() / 2
    direction = np.column_stack([across, leaning, along]).ravel().tolist()
    air = float(sitk.GetArrayViewFromImage(image).min())
    return sitk.Resample(
        image, image.GetSize(), sitk.Transform(), sitk.sitkLinear, origin.tolist(), image.GetSpacing(), direction, air
    )
