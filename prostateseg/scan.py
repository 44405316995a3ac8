"""A scan as the engines receive it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from prostateseg.errors import InputError
from prostateseg.result import Flag, Result
from prostateseg.structures import STRUCTURES

POSITION_TOLERANCE_MM = 0.11  # some scanners round slice positions to a tenth of a millimetre


@dataclass(frozen=True)
class Series:
    """What a DICOM series knows beyond its voxels. Slices are ordered along the image's third axis."""

    positions_mm: np.ndarray  # (slices, 3): the true LPS position of each slice's first pixel
    instance_uids: tuple[str, ...]
    header: dict[str, str]  # patient, study and series attributes, by DICOM keyword
    frame_numbers: tuple[int, ...] = ()  # of each slice within its file, where files hold several
    positioned: bool = True  # False where the positions are ours and not the files', as in most ultrasound


@dataclass(frozen=True)
class Scan:
    """A 3D scalar image in LPS millimetres. An uneven or tilted series is on a regular grid at its finest spacing."""

    image: sitk.Image
    series: Series | None = None
    spacing_known: bool = True  # False where the file held none, so that the image's spacing is a default
    orientation_known: bool = True  # likewise for the directions of its axes
    files: tuple[Path, ...] = ()  # what it was read from, which no writer may replace

    @property
    def normal(self) -> np.ndarray:
        """The unit vector at right angles to the slices, towards the last of them."""
        normal = np.linalg.inv(np.reshape(self.image.GetDirection(), (3, 3)))[2]
        return normal / np.linalg.norm(normal)

    def grid_levels_mm(self) -> np.ndarray:
        """How far along the normal each plane of the image lies."""
        step_mm = np.reshape(self.image.GetDirection(), (3, 3))[:, 2] * self.image.GetSpacing()[2]
        return (self.image.GetOrigin() + np.outer(np.arange(self.image.GetDepth()), step_mm)) @ self.normal

    def slice_levels_mm(self) -> np.ndarray:
        """How far along the normal each acquired slice lies."""
        return self.series.positions_mm @ self.normal if self.series else self.grid_levels_mm()


def geometry_flags(scan: Scan, result: Result) -> list[Flag]:
    """Flag slice gaps and a CT with no orientation. Refuse a gap of over twice the usual spacing through an organ."""
    flags = []
    if result.modality == "ct" and not scan.orientation_known:
        message = "The file does not say which way the patient lies. Check that left and right are not exchanged."
        flags.append(Flag("no_orientation", message))

    steps_mm = np.diff(scan.slice_levels_mm())
    if np.ptp(steps_mm) > 2 * POSITION_TOLERANCE_MM:
        check_gaps(scan, result.labels)
        message = (
            f"The slices are unevenly spaced, from {steps_mm.min():.3g} to {steps_mm.max():.3g} mm apart. "
            "Check that none is missing, and review the contours beside the gaps."
        )
        flags.append(Flag("slice_gap", message))
    return flags


def check_gaps(scan: Scan, label_map: sitk.Image) -> None:
    levels_mm = scan.slice_levels_mm()
    steps_mm = np.diff(levels_mm)
    usual_mm = np.quantile(steps_mm, 0.5, method="lower")
    labels, planes_mm = sitk.GetArrayViewFromImage(label_map), scan.grid_levels_mm()
    reach_mm = scan.image.GetSpacing()[2] / 2  # an organ that reaches a gap's edge may go on inside it
    for gap in np.flatnonzero(steps_mm > 2 * usual_mm + POSITION_TOLERANCE_MM):
        low_mm, high_mm = levels_mm[gap : gap + 2]
        within = labels[(planes_mm > low_mm - reach_mm) & (planes_mm < high_mm + reach_mm)]
        if organs := [structure.name for structure in STRUCTURES if (within == structure.label).any()]:
            raise InputError(
                f"Slices are missing: a gap of {steps_mm[gap]:.3g} mm, where the usual spacing is {usual_mm:.3g} mm, "
                f"runs through {', '.join(organs)}. Export the whole series again."
            )
