"""Check a CT's Hounsfield values against the patient's own fat and muscle, and undo a shift or a clipped floor."""

from itertools import combinations, product

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from prostateseg.ct.sampling import AIR_HU, LEAST_IMPLANT_ML, LEAST_METAL_HU
from prostateseg.errors import InputError
from prostateseg.grid import Grid
from prostateseg.hounsfield import is_ct, sample_of
from prostateseg.result import Flag
from prostateseg.scan import Scan

# In seven real scans, fat and muscle peak 130 to 150 HU apart, and within 11 HU of this midpoint.
USUAL_MIDPOINT_HU, _FAT_TO_MUSCLE_HU = -29, (100, 200)
_TOLERATED_SHIFT_HU = 20
_BIN_EDGES_HU, _SMOOTHING_BINS = np.arange(-400, 401, 2), 4
_MOST_AIR_HU, _LEAST_FAT_HU = -850, -200
_PILED_UP = 0.02  # the share of the voxels at the lowest value that shows that lower ones were clipped
CHECK = "Check the contours, and do not calculate a dose on this scan."


def calibrated(scan: Scan) -> tuple[sitk.Image, list[Flag]]:
    """Return a CT as the networks expect it, and flags for what was unusual. Refuse what is not a usable CT."""
    voxels, grid = sitk.GetArrayViewFromImage(scan.image), Grid.of(scan.image)
    _require_ct(scan, voxels)
    floor_hu, ceiling_hu, shift_hu = _clipped_floor_hu(voxels), _clipped_ceiling_hu(voxels, grid), _shift_hu(voxels)
    if floor_hu is not None and floor_hu > _LEAST_FAT_HU + (shift_hu or 0):
        raise InputError(
            f"The Hounsfield values are clipped at {floor_hu:g}, so air cannot be told from fat. "
            "Use the CT as the scanner wrote it, with no display window applied."
        )

    image, findings = scan.image, []
    if floor_hu is not None or shift_hu:
        air = voxels <= (AIR_HU if floor_hu is None else floor_hu)
        image = grid.image(np.where(air, AIR_HU, voxels - (shift_hu or 0)))
    if floor_hu is not None:
        findings.append(f"The Hounsfield values are clipped at {floor_hu:g}, which was taken for air.")
    if ceiling_hu is not None:
        findings.append(f"The Hounsfield values are clipped at {ceiling_hu:g}, which hides metal and seeds.")
    if shift_hu is None:
        findings.append("Fat and muscle do not have their usual Hounsfield values.")
    elif shift_hu:
        findings.append(f"The Hounsfield values of fat and muscle are off by {shift_hu:+d}, which was allowed for.")
    return image, [Flag("unusual_hu", " ".join([*findings, CHECK]))] if findings else []


def _require_ct(scan: Scan, voxels: np.ndarray) -> None:
    modality = scan.series.header.get("Modality", "CT") if scan.series else "CT"
    if modality != "CT":
        raise InputError(f"This series is {modality}, not CT. Choose the planning CT.")
    if not is_ct(voxels):
        raise InputError(
            f"The voxels are not a CT in Hounsfield units: they run from {voxels.min():g} to {voxels.max():g}, without "
            "fat near -100, muscle near 40 and bone. Use the CT as the scanner wrote it, with no rescaling."
        )
    scan.require_spacing()


def _clipped_floor_hu(voxels: np.ndarray) -> float | None:
    """Return the lowest value above air, if many voxels have exactly that one. Padding may lie below it."""
    sample = sample_of(voxels)
    sample = sample[sample > _MOST_AIR_HU]
    return float(sample.min()) if np.mean(sample == sample.min()) > _PILED_UP else None


def _clipped_ceiling_hu(voxels: np.ndarray, grid: Grid) -> float | None:
    """Return the highest value, if it is below that of metal and an implant could be hiding at it."""
    peaks = voxels.max(axis=(1, 2))
    highest = peaks.max()
    count = sum(np.count_nonzero(voxels[k] == highest) for k in np.flatnonzero(peaks == highest))
    return float(highest) if highest <= LEAST_METAL_HU and count * grid.voxel_ml > LEAST_IMPLANT_ML else None


def _shift_hu(voxels: np.ndarray) -> int | None:
    """Return by how much fat and muscle are too bright: 0 if that is tolerable, and None if they are not found."""
    rows, columns = voxels.shape[1] - 2, voxels.shape[2] - 2
    patches = np.stack([sample_of(voxels[:, j : j + rows, i : i + columns]) for j, i in product(range(3), repeat=2)])
    means = patches.mean(axis=0)[np.ptp(patches, axis=0) > 0]  # a patch with no noise is padding, or clipped
    counts = ndimage.gaussian_filter1d(np.histogram(means, _BIN_EDGES_HU)[0].astype(float), _SMOOTHING_BINS)
    peaks = np.flatnonzero((counts == ndimage.maximum_filter1d(counts, 21)) & (counts > counts.max() / 30))
    heights = dict(zip((_BIN_EDGES_HU[peaks] + 1).tolist(), counts[peaks], strict=True))
    least_hu, most_hu = _FAT_TO_MUSCLE_HU
    pairs = [(fat, muscle) for fat, muscle in combinations(heights, 2) if least_hu < muscle - fat < most_hu]
    if not pairs:
        return None
    fat, muscle = max(pairs, key=lambda pair: heights[pair[0]] * heights[pair[1]])
    shift_hu = round((fat + muscle) / 2 - USUAL_MIDPOINT_HU)
    return shift_hu if abs(shift_hu) > _TOLERATED_SHIFT_HU else 0
