"""Reasons to review a CT result with more care than usual."""

from collections.abc import Iterator

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from prostateseg.ct.bones import Bones
from prostateseg.ct.fit import Fit
from prostateseg.ct.pelvis import Pelvis
from prostateseg.ct.streaks import implant_mm
from prostateseg.grid import Grid, bounds
from prostateseg.result import Flag
from prostateseg.structures import (
    BLADDER,
    BY_NAME,
    FEMUR_LEFT,
    FEMUR_RIGHT,
    PENILE_BULB,
    PROSTATE,
    RECTUM,
    SEMINAL_VESICLES,
)

# All of these are tuned.
_SEED_HU, _SEEDS = 900, 10  # three or four markers are routine, and no cause for a flag
_CONTRAST_HU, _CONTRAST_SHARE = 90, 0.1
_VESSEL_HU, _VESSEL_ML = (120, 500), 2.0
_LEFT_GROIN_BOX_MM = np.array([(45, -80, -75), (95, -30, -15)])
_LEAST_CONFIDENCE = 0.87  # good contours have 0.89 or more, and failed ones about 0.8
_LEAST_IF_SMALL = {SEMINAL_VESICLES.name: 0.7, PENILE_BULB.name: 0.7}  # these are nearly all border


def scan_flags(pelvis: Pelvis, labels: sitk.Image) -> Iterator[Flag]:
    """Flag what is unusual in the scan: its values, metal, a missing hip, seeds and contrast."""
    yield from pelvis.flags
    image, bones, placed = pelvis.image, pelvis.bones, pelvis.grid_in_patient
    for side, femur, sign in (("left", FEMUR_LEFT, 1), ("right", FEMUR_RIGHT, -1)):
        if len(implant_mm(bones, sign)):
            yield Flag("hip_implant", f"The {side} hip holds metal. Check the contours where its streaks cross them.")
        if femur.name not in bones.heads_mm:
            yield Flag(
                "hip_missing", f"The {side} femoral head was not found, so the organs' position is less certain."
            )

    organs = placed.sample(labels, interpolator=sitk.sitkNearestNeighbor)
    if (organs == PROSTATE.label).any():
        window = Grid.of(image).window(placed.crop(bounds(organs == PROSTATE.label)).corners_mm())
        gland = Grid.of(image).crop(window).sample(labels, interpolator=sitk.sitkNearestNeighbor) == PROSTATE.label
        dense = gland & (sitk.GetArrayViewFromImage(image)[window] > _SEED_HU)
        if (count := ndimage.label(dense, np.ones((3, 3, 3)))[1]) >= _SEEDS:
            yield Flag(
                "seeds", f"The prostate holds about {count} seeds or clips, which hide its border.", PROSTATE.name
            )
    for organ in (RECTUM, BLADDER):
        inside = pelvis.hu[organs == organ.label]
        if np.count_nonzero(inside > _CONTRAST_HU) > _CONTRAST_SHARE * inside.size:
            yield Flag("contrast", f"The {organ.name.lower()} holds contrast. Check its border.", organ.name)
    if _vessels_enhance(bones):
        yield Flag("contrast", "The scan has intravenous contrast. Check the prostate against the vessels around it.")


def contour_flags(
    wanted: list[str], fit: Fit, volumes_ml: dict[str, float], confidence: dict[str, float], cut_off: set[str]
) -> Iterator[Flag]:
    """Flag what is doubtful in the contours. `volumes_ml` are of those that were drawn, before a site's bias."""
    if fit.is_poor:
        yield Flag("poor_fit", "The anatomy fits the shape model poorly. Check the prostate and the rectum throughout.")
    for name in wanted:
        if name not in volumes_ml:
            yield Flag("poor_fit", f"{name} was not found.", name)
            continue
        least_ml, most_ml = BY_NAME[name].plausible_ml or (0, np.inf)
        if name in cut_off:
            yield Flag(
                "cut_off", f"{name} reaches the edge of the view, so its contour and volume may be incomplete.", name
            )
            least_ml = 0
        if not least_ml <= volumes_ml[name] <= most_ml:
            yield Flag("poor_fit", f"{name} has an unusual volume. Check it throughout.", name)
        elif confidence.get(name, 1) < _LEAST_IF_SMALL.get(name, _LEAST_CONFIDENCE):
            yield Flag("poor_fit", f"The border of {name} is unclear. Check it throughout.", name)


def _vessels_enhance(bones: Bones) -> bool:
    """Return whether the femoral vessels are bright on both sides."""
    for sign in (1, -1):
        groin = bones.grid.window(bones.frame.to_patient(_LEFT_GROIN_BOX_MM * (sign, 1, 1)))
        if not bones.hu[groin].size:
            return False
        soft = ~ndimage.binary_dilation(bones.labels[groin] > 0, iterations=2)
        bright = (bones.hu[groin] > _VESSEL_HU[0]) & (bones.hu[groin] < _VESSEL_HU[1]) & soft
        if np.count_nonzero(bright) * bones.grid.voxel_ml < _VESSEL_ML:
            return False
    return True
