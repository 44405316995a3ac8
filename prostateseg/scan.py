"""A scan as the engines receive it."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk


@dataclass(frozen=True)
class Series:
    """What a DICOM series knows beyond its voxels. Slices are ordered along the image's third axis."""

    positions_mm: np.ndarray  # (slices, 3): the true LPS position of each slice's first pixel
    instance_uids: tuple[str, ...]
    header: dict[str, str]  # patient, study and series attributes, by DICOM keyword


@dataclass(frozen=True)
class Scan:
    """A 3D scalar image in LPS millimetres. An uneven or tilted series is on a regular grid at its finest spacing."""

    image: sitk.Image
    series: Series | None = None
    spacing_known: bool = True  # False where the file held none, so that the image's spacing is a default
