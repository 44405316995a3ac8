"""Reasons to review a CT result with more care than usual."""

from collections.abc import Iterator

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from prostateseg.ct.bones import Bones
from prostateseg.ct.fit import Fit
from prostateseg.ct.frame import HIP_OFFSET_MM
from prostateseg.ct.tissues import ORGAN_GRID
from prostateseg.grid import Grid, bounds
from prostateseg.result import Flag, Result
from prostateseg.structures import BLADDER, BY_NAME, FEMUR_LEFT, FEMUR_RIGHT, PROSTATE, RECTUM

_IMPLANT_HU, _IMPLANT_ML = 2200, 3.0
_SEED_HU, _SEEDS = 900, 10  # three or four markers are routine, and no cause for a flag
_CONTRAST_HU, _CONTRAST_SHARE = 90, 0.1
_VESSEL_HU, _VESSEL_ML = 120, 2.0
_HIGH_COST = 12.0
_PLAUSIBLE_ML = {
    PROSTATE.name: (12, 200),
    RECTUM.name: (25, 300),
    BLADDER.name: (25, 1200),
    FEMUR_LEFT.name: (70, 330),
    FEMUR_RIGHT.name: (70, 330),
}
_LEAST_CONFIDENCE = {PROSTATE.name: 0.80, RECTUM.name: 0.80, BLADDER.name: 0.82}


def scan_flags(image: sitk.Image, hu: np.ndarray, bones: Bones, labels: sitk.Image) -> Iterator[Flag]:
    """What is unusual in the scan. `hu` is on ORGAN_GRID."""
    for side, femur, sign in (("left", FEMUR_LEFT, 1), ("right", FEMUR_RIGHT, -1)):
        hip = _box(bones, (sign * (HIP_OFFSET_MM - 35), -40, -70), (sign * (HIP_OFFSET_MM + 60), 40, 35))
        if np.count_nonzero(bones.hu[hip] > _IMPLANT_HU) * bones.grid.voxel_ml > _IMPLANT_ML:
            yield Flag("hip_implant", f"The {side} hip holds metal. Check the contours where its streaks cross them.")
        if femur.name not in bones.heads_mm:
            yield Flag(
                "hip_missing", f"The {side} femoral head was not found, so the organs' position is less certain."
            )

    placed = bones.frame.place(ORGAN_GRID)
    organs = placed.sample(labels, interpolator=sitk.sitkNearestNeighbor)
    if (organs == PROSTATE.label).any():
        window = Grid.of(image).window(placed.crop(bounds(organs == PROSTATE.label)).corners_mm())
        dense = (sitk.GetArrayViewFromImage(image)[window] > _SEED_HU) & (
            sitk.GetArrayViewFromImage(labels)[window] == PROSTATE.label
        )
        if (count := ndimage.label(dense, np.ones((3, 3, 3)))[1]) >= _SEEDS:
            yield Flag(
                "seeds", f"The prostate holds about {count} seeds or clips, which hide its border.", PROSTATE.name
            )
    for organ in (RECTUM, BLADDER):
        inside = hu[organs == organ.label]
        if np.count_nonzero(inside > _CONTRAST_HU) > _CONTRAST_SHARE * inside.size:
            yield Flag("contrast", f"The {organ.name.lower()} holds contrast. Check its border.", organ.name)
    if _vessels_enhance(bones):
        yield Flag("contrast", "The scan has intravenous contrast. Check the prostate against the vessels around it.")


def contour_flags(result: Result, wanted: list[str], fit: Fit, boxes: dict[str, tuple[slice, ...]]) -> Iterator[Flag]:
    """What is doubtful in the contours. `boxes` bound those that were found, on the scan's grid."""
    if sum(fit.costs.values()) > _HIGH_COST:
        yield Flag("poor_fit", "The anatomy fits the shape model poorly. Check the prostate and the rectum throughout.")
    for name in wanted:
        if name not in boxes:
            yield Flag("poor_fit", f"{name} was not found.", name)
            continue
        volume_ml, (least_ml, most_ml) = result.measurements[name]["volume_ml"], _PLAUSIBLE_ML[name]
        shape = result.labels.GetSize()[::-1]
        if any(s.start == 0 or s.stop == count for s, count in zip(boxes[name], shape, strict=True)):
            yield Flag("cut_off", f"The scan ends inside {name}, so its contour and volume are incomplete.", name)
            least_ml = 0
        if not least_ml <= volume_ml <= most_ml:
            yield Flag("poor_fit", f"{name} measures {volume_ml:.0f} mL, which is unusual. Check it throughout.", name)
        elif result.confidence.get(name, 1) < _LEAST_CONFIDENCE.get(name, 0):
            yield Flag("poor_fit", f"The border of {BY_NAME[name].name} is unclear. Check it throughout.", name)


def _box(bones: Bones, corner_mm: tuple[float, ...], opposite_mm: tuple[float, ...]) -> tuple[slice, ...]:
    return bones.grid.window(bones.frame.to_patient([corner_mm, opposite_mm]))


def _vessels_enhance(bones: Bones) -> bool:
    """Whether the femoral vessels are bright on both sides."""
    for sign in (1, -1):
        groin = _box(bones, (sign * 45, -80, -75), (sign * 95, -30, -15))
        if not bones.hu[groin].size:
            return False
        soft = ~ndimage.binary_dilation(bones.labels[groin] > 0, iterations=2)
        bright = (bones.hu[groin] > _VESSEL_HU) & (bones.hu[groin] < 500) & soft
        if np.count_nonzero(bright) * bones.grid.voxel_ml < _VESSEL_ML:
            return False
    return True
