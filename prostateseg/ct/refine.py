"""Local refinement: the organ network judges every voxel, with the paper's fit as its prior. It adds the bladder."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.special import softmax

from prostateseg.ct import tissues
from prostateseg.ct.bones import Bones
from prostateseg.ct.fit import Fit
from prostateseg.ct.landmarks import distance_field
from prostateseg.ct.shape_model import ORGANS
from prostateseg.ct.streaks import implant_mm
from prostateseg.ct.surfaces import Surface
from prostateseg.ct.tissues import ORGAN_GRID
from prostateseg.grid import bounds, largest_piece
from prostateseg.model import Model
from prostateseg.structures import BLADDER, PROSTATE, RECTUM

# The most that the fit adds to an organ's logit, or takes from it. It places the gland far better than the rectum.
_PRIOR = {PROSTATE.name: 1.5, RECTUM.name: 0.5}
_PRIOR_REACH_MM = 12.0
_PRIOR_BESIDE_METAL = 4  # times as much: streaks mislead the network more than they do a histogram
_SMOOTHING_MM = 2.0
_END_MM, _END_DOUBT = 12.0, 0.4
_BONE_HU = 200
_AGAINST_BONE = 2.0  # a logit that the organ network can outvote, as the bone network may take contrast for bone
_BARRED = 100.0  # the logit against any organ outside the scan
_SURE = 5.0  # larger logits are clipped, so that smoothing treats both sides of a border alike


@dataclass(frozen=True)
class Refinement:
    surfaces: dict[str, Surface]
    confidence: dict[str, float]
    uncertainty: np.ndarray  # on ORGAN_GRID


def refine_organs(model: Model, hu: np.ndarray, bones: Bones, fit: Fit, centre_mm: np.ndarray | None) -> Refinement:
    logits = tissues.scores(model, "organs", tissues.organ_channels(hu, ORGAN_GRID))
    trust = _PRIOR_BESIDE_METAL if any(len(implant_mm(bones, sign)) for sign in (1, -1)) else 1
    from_fit_mm = [distance_field(landmarks, ORGAN_GRID) for landmarks in fit.landmarks]
    for organ, distance_mm in zip(ORGANS, from_fit_mm, strict=True):
        logits[organ.label] -= trust * _PRIOR[organ.name] * np.clip(distance_mm / _PRIOR_REACH_MM, -1, 1)
    z, y, x = ORGAN_GRID.axes_mm()
    dense = np.nonzero(hu > _BONE_HU)
    at = bones.grid.indices_zyx(bones.frame.place(ORGAN_GRID).points_mm(np.transpose(dense)))
    logits[0][dense] += _AGAINST_BONE * (ndimage.map_coordinates(bones.labels, at.T, order=0) > 0)
    logits[0][np.isnan(hu)] += _BARRED

    # Confidence comes from the image alone, so that a click which the image contradicts is flagged.
    p = unforced = softmax(logits, axis=0)
    if centre_mm is not None:
        _insist_on_gland(logits, np.sqrt(sum((a - float(c)) ** 2 for a, c in zip((x, y, z), centre_mm, strict=True))))
        p = softmax(logits, axis=0)
    surfaces, confidence = {}, {}
    for organ in (PROSTATE, RECTUM, BLADDER):
        own = p[organ.label]
        field = np.clip(np.log((1.0001 - own) / (own + 1e-4)), -_SURE, _SURE)
        if organ is RECTUM:
            field = np.maximum(field, bones.floor_mm - 3 - z)
        if surface := Surface.around(ORGAN_GRID, field, _SMOOTHING_MM):
            surfaces[organ.name] = surface
            inside = surface.grid.sample(ORGAN_GRID.image(unforced[organ.label]))[surface.field < 0]
            confidence[organ.name] = _expected_dice(inside, unforced[organ.label])
    confidence |= {name: _expected_dice(femur[femur > 0.5], femur) for name, femur in bones.femurs.items()}
    return Refinement(surfaces, confidence, _uncertainty(p, from_fit_mm[0]))


def _insist_on_gland(logits: np.ndarray, distance_mm: np.ndarray) -> None:
    """Every gland fills 12 mm around its centre, and none reaches 45 mm from it."""
    core, fringe = np.clip(1 - (distance_mm - 10) / 8, 0, 1), np.clip((distance_mm - 35) / 10, 0, 1)
    shortfall = np.clip(logits.max(axis=0) + _SURE - logits[PROSTATE.label], 0, _BARRED / 2)
    logits[PROSTATE.label] += core * shortfall - 20 * fringe


def _expected_dice(inside: np.ndarray, everywhere: np.ndarray) -> float:
    """The Dice that a contour would score if the network's probabilities, inside it and everywhere, were true."""
    return float(2 * inside.sum() / max(inside.size + everywhere.sum(), 1))


def _uncertainty(p: np.ndarray, from_fit_mm: np.ndarray) -> np.ndarray:
    """Where the network is undecided, where the fit puts the gland elsewhere, and the ends of the gland and rectum.

    Ends are a matter of convention, which the simulator settles in one way: there the network is sure and often wrong.
    """
    classes, doubt = tissues.winners(p), 1 - (p * p).sum(axis=0)
    for organ in (organ for organ in (RECTUM, PROSTATE) if (classes == organ.label).any()):
        window = bounds(classes == organ.label, margin=2)
        mask = largest_piece(classes[window] == organ.label)
        levels, near = bounds(mask)[0], ndimage.maximum_filter(mask, (3, 5, 5))
        steps = np.arange(len(mask)).reshape(-1, 1, 1)
        from_end_mm = np.minimum(steps - levels.start, levels.stop - 1 - steps) * ORGAN_GRID.spacing_mm[2]
        doubt[window] += near * _END_DOUBT * np.clip(1 - from_end_mm / _END_MM, 0, 1)
        if organ is PROSTATE:
            doubt[window] += near * _END_DOUBT * np.minimum(np.abs(from_fit_mm[window]) / _PRIOR_REACH_MM, 1)
    if (doubt > 0.03).any():
        window = bounds(doubt > 0.03, margin=3)
        doubt[window] = ndimage.gaussian_filter(doubt[window], 3 / ORGAN_GRID.spacing_mm[::-1], truncate=2)
    return np.clip(doubt, 0, 1)
