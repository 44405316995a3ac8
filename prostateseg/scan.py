"""A scan as the engines receive it, and what its geometry means for a result."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from prostateseg.errors import InputError, Remedy
from prostateseg.modalities import MODALITIES
from prostateseg.result import Flag, Result, has_flag
from prostateseg.structures import STRUCTURES

POSITION_TOLERANCE_MM = 0.11  # some scanners round slice positions to a tenth of a millimetre
ASSUMED_SPACING, UNKNOWN_SPACING = "assumed_spacing", "unknown_spacing"  # flags that giving the spacing answers


@dataclass(frozen=True)
class Series:
    """What a DICOM series knows beyond its voxels. Slices are ordered along the image's third axis."""

    positions_mm: np.ndarray  # (slices, 3): the true LPS position of each slice's first pixel
    instance_uids: tuple[str, ...]
    header: dict[str, str]  # patient, study and series attributes, by DICOM keyword
    frame_numbers: tuple[int, ...] = ()  # of each slice within its file, where files hold several
    positioned: bool = True  # False where the positions are ours and not the files', as in most ultrasound
    thickness_mm: tuple[float, ...] = ()  # of each slice; 0 where its file does not say


@dataclass(frozen=True)
class Scan:
    """A 3D scalar image in LPS millimetres. An uneven or tilted series is on a regular grid at its finest spacing."""

    image: sitk.Image
    series: Series | None = None
    spacing_known: bool = True  # False where the file held none, or two that disagree
    orientation_known: bool = True  # False where the file held no directions for its axes
    files: tuple[Path, ...] = ()  # what it was read from, which no writer may replace
    flags: tuple[Flag, ...] = ()  # what the reader has to say of it
    spacing_confirmed: bool = False  # by the user or by each slice's recorded place, so that 1 mm is no default
    # Where an ultrasound's i, j and k truly point, such as "LPS". Only DICOM that places each slice in the patient
    # tells: other files state directions whether or not anyone knew them.
    patient_axes: str | None = None

    @property
    def header(self) -> dict[str, str]:
        """The series' attributes by DICOM keyword, of which a scan that is not DICOM has none."""
        return self.series.header if self.series else {}

    @property
    def patient(self) -> tuple[str, str]:
        """The DICOM patient's ID and name, which may be empty."""
        return self.header.get("PatientID", ""), self.header.get("PatientName", "")

    @property
    def is_multi_frame(self) -> bool:
        """Whether its DICOM files hold many slices each. Its series may then hold other volumes too."""
        return bool(self.series and self.series.frame_numbers)

    @property
    def normal(self) -> np.ndarray:
        """The unit vector at right angles to the slices, towards the last of them."""
        normal = np.linalg.inv(np.reshape(self.image.GetDirection(), (3, 3)))[2]
        return normal / np.linalg.norm(normal)

    @property
    def has_gap(self) -> bool:
        """Whether the slices are unevenly spaced, in a way that a change in their thickness does not explain."""
        steps_mm, (least_mm, most_mm) = np.diff(self.slice_levels_mm()), _usual_steps_mm(self)
        slack_mm = 2 * POSITION_TOLERANCE_MM
        return bool(((steps_mm < least_mm - slack_mm) | (steps_mm > most_mm + slack_mm)).any())

    def grid_levels_mm(self) -> np.ndarray:
        """Return how far along the normal each plane of the image lies."""
        step_mm = np.reshape(self.image.GetDirection(), (3, 3))[:, 2] * self.image.GetSpacing()[2]
        return (self.image.GetOrigin() + np.outer(np.arange(self.image.GetDepth()), step_mm)) @ self.normal

    def slice_levels_mm(self) -> np.ndarray:
        """Return how far along the normal each acquired slice lies."""
        return self.series.positions_mm @ self.normal if self.series else self.grid_levels_mm()

    def require_spacing(self) -> None:
        """Refuse a scan whose voxel size is unknown, for the reason that the reader gave."""
        if not self.spacing_known:
            reasons = " ".join(flag.message for flag in self.flags if flag.code == UNKNOWN_SPACING)
            raise InputError(reasons or "The scan's file does not say how large its voxels are.", Remedy.SPACING)


def geometry_flags(scan: Scan, result: Result) -> list[Flag]:
    """Return the flags that a scan's geometry adds to a result. Refuse missing slices that run through an organ."""
    flags = [*scan.flags, *_defaults(scan, result.modality)]
    if scan.has_gap:
        check_gaps(scan, result.labels)
        steps_mm = np.diff(scan.slice_levels_mm())
        message = (
            f"The slices are unevenly spaced, from {steps_mm.min():.3g} to {steps_mm.max():.3g} mm apart. "
            "Check that none is missing, and review the contours beside the gaps."
        )
        flags.append(Flag("slice_gap", message))
    return [flag for flag in flags if not has_flag(result.flags, flag.code)]


def _defaults(scan: Scan, modality: str) -> Iterator[Flag]:
    """Flag geometry that may be a library's default and not the scanner's."""
    if MODALITIES[modality].trusts_geometry:
        if not scan.orientation_known:
            message = "The file does not say which way the patient lies. Check that left and right are not exchanged."
            yield Flag("no_orientation", message)
    elif not scan.spacing_confirmed and np.isclose(scan.image.GetSpacing(), 1).any():
        size = " × ".join(f"{mm:.3g}" for mm in scan.image.GetSpacing())
        message = f"The voxels are {size} mm. Exactly 1 mm is what converters write for a spacing that they have lost."
        yield Flag("default_spacing", f"{message} Check their size.")


def check_gaps(scan: Scan, label_map: sitk.Image) -> None:
    """Refuse a gap of over twice the usual spacing that runs through an organ of the label map, or touches one."""
    levels_mm = scan.slice_levels_mm()
    steps_mm, (_, usual_mm) = np.diff(levels_mm), _usual_steps_mm(scan)
    labels, planes_mm = sitk.GetArrayViewFromImage(label_map), scan.grid_levels_mm()
    reach_mm = scan.image.GetSpacing()[2] / 2  # an organ that reaches a gap's edge may go on inside it
    for gap in np.flatnonzero(steps_mm > 2 * usual_mm + POSITION_TOLERANCE_MM):
        low_mm, high_mm = levels_mm[gap : gap + 2]
        within = labels[(planes_mm > low_mm - reach_mm) & (planes_mm < high_mm + reach_mm)]
        if organs := [structure.name for structure in STRUCTURES if (within == structure.label).any()]:
            raise InputError(
                f"Slices are missing: a gap of {steps_mm[gap]:.3g} mm, where the usual spacing is "
                f"{usual_mm[gap]:.3g} mm, runs through {', '.join(organs)}. Export the whole series again."
            )


def _usual_steps_mm(scan: Scan) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and the most that is usual for each step. They differ where thin slices meet thick ones."""
    steps_mm = np.diff(scan.slice_levels_mm())
    recorded_mm = scan.series.thickness_mm if scan.series else ()
    thickness_mm = np.round(recorded_mm, 2) if recorded_mm else np.zeros(len(steps_mm) + 1)
    overall_mm = np.quantile(steps_mm, 0.5, method="lower")
    usual_mm = np.empty(len(thickness_mm))
    for thickness in np.unique(thickness_mm):
        alike = thickness_mm == thickness
        between_mm = steps_mm[alike[:-1] & alike[1:]]
        own_mm = np.quantile(between_mm, 0.5, method="lower") if between_mm.size else np.inf
        usual_mm[alike] = min(own_mm, max(thickness, overall_mm))  # or two slices would make their own gap usual
    return np.minimum(usual_mm[:-1], usual_mm[1:]), np.maximum(usual_mm[:-1], usual_mm[1:])
