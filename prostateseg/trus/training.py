"""Make an atlas case of one contoured volume."""

from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from prostateseg import radii
from prostateseg.errors import InputError
from prostateseg.grid import Grid
from prostateseg.metrics import dice
from prostateseg.model import Model, Record
from prostateseg.scan import Scan
from prostateseg.structures import PROSTATE
from prostateseg.trus.atlas import Case, distance_map
from prostateseg.trus.block import Block
from prostateseg.trus.doubts import POSSIBLE_ML
from prostateseg.trus.intake import echoes, voxel_axes_mm
from prostateseg.trus.locate import estimate_gland, find_gland

_LEAST_OVERLAP = 0.3  # Dice, between the contour and the gland that is found round its centre


def make_record(scan: Scan, masks: dict[str, sitk.Image], model: Model) -> Record:
    """Masks are by structure name. The record holds a coarse window of the scan round the gland, and no header."""
    scanned, grid = echoes(scan), Grid.of(scan.image)
    voxels = grid.sample(masks[PROSTATE.name], interpolator=sitk.sitkNearestNeighbor) != 0
    volume_ml = np.count_nonzero(voxels) * grid.voxel_ml
    if not POSSIBLE_ML[0] <= volume_ml <= POSSIBLE_ML[1]:
        raise InputError(f"The prostate contour measures {volume_ml:.1f} mL. Check the contour and the voxel size.")
    drawn = Block(voxels, voxel_axes_mm(scan.image)).at(scanned.axes_mm)

    sighting = find_gland(scanned, model, centre_mm=drawn.centroid_mm())
    upright = sighting.orientation.upright
    # The outliner gets no hint from the contour, so that it errs here as it will on a new patient.
    estimate = estimate_gland(upright(scanned), sighting.place, model)
    case, gland = Case.of(estimate), upright(drawn).at(estimate.place.axes_mm()).values > 0.5
    if dice(gland[estimate.part], estimate.log_odds > 0) < _LEAST_OVERLAP:
        raise InputError("The prostate contour is not where the gland lies. Check that it belongs to this scan.")
    return {**replace(case, gland=distance_map(gland)).record(), **radii.record(masks)}
