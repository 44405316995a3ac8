"""Segment the soft organs: the organ network scores every voxel, and the paper's fit nudges two of its classes."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import ndimage
from scipy.special import softmax

from prostateseg.ct.ends import at_full_section, below_mm
from prostateseg.ct.fit import Fit
from prostateseg.ct.landmarks import distance_field
from prostateseg.ct.networks import FEMALE_ORGANS, organ_logits
from prostateseg.ct.pelvis import Pelvis
from prostateseg.ct.settings import Settings, settings_of
from prostateseg.ct.shape_model import ORGANS
from prostateseg.ct.streaks import implant_mm
from prostateseg.ct.surfaces import Surface
from prostateseg.grid import Grid
from prostateseg.metrics import dice
from prostateseg.model import TUNED, Model
from prostateseg.structures import BLADDER, BY_NAME, PROSTATE, RECTUM
from prostateseg.threads import map_items

# All of these are tuned.
_LEANING_SHARES = (0.1, 0.55, 0.95)  # of an organ's volume, below its bottom, middle and top
# In full, the leanings would swell a small gland by a third, and could make one of a trace where there is none.
_GLAND_ML, _GLAND_STRENGTHS = (4, 5, 27, 36), (0, 0.3, 0.3, 1)
_PRIOR_REACH_MM = 12.0
_PRIOR_BESIDE_METAL = 4  # times as much: streaks mislead the network more than they do a histogram
_BONE_HU = 200
_LEAST_TUNED_DICE = 0.4  # with the untuned contour: a way of drawing makes less difference than this
_AGAINST_BONE = 2.0  # a logit that the organ network can outvote, as the bone network may take contrast for bone
_BARRED = 100.0  # the logit against any organ outside the scan
_SURE = 5.0  # larger logits are clipped, so that smoothing treats both sides of a border alike
# Round a given centre, the gland is forced within the core and barred beyond its reach. Each fades over its ramp.
_CORE_MM, _CORE_RAMP_MM = 10, 8
_FRINGE_RAMP_MM, _AGAINST_FRINGE = 10, 20


@dataclass(frozen=True)
class SoftOrgans:
    """What the organ network found, by structure name."""

    surfaces: dict[str, Surface]
    confidence: dict[str, float]
    female_ml: float  # how much looks like a vagina and a uterus


def score_organs(model: Model, pelvis: Pelvis, network_name: str = "organs") -> np.ndarray:
    """Return a network's logits (class, z, y, x), by default the untuned one's. They do not depend on the fit."""
    network = model.networks[network_name]
    logits = organ_logits(network, pelvis.hu)
    if settings_of(model).mirrored:
        logits += organ_logits(network, pelvis.hu[..., ::-1])[..., ::-1]
        logits /= 2
    return logits


def segment_organs(
    logits: np.ndarray, model: Model, pelvis: Pelvis, fit: Fit, centre_mm: np.ndarray | None = None
) -> SoftOrgans:
    """Find the structures in the untuned logits, which it changes. `centre_mm`, in the frame, must lie in the gland."""
    return _segment(logits, model.networks["organs"].classes, settings_of(model), pelvis, fit, centre_mm)


def segment_tuned_organs(
    untuned: SoftOrgans, model: Model, pelvis: Pelvis, fit: Fit, centre_mm: np.ndarray | None = None
) -> SoftOrgans:
    """Find the structures that a site's tuned network draws. It has seen real scans, and so needs no leanings."""
    if not model.tuned_structures:
        return SoftOrgans({}, {}, 0)
    logits, settings = score_organs(model, pelvis, TUNED), replace(settings_of(model), leanings={})
    found = _segment(logits, model.networks[TUNED].classes, settings, pelvis, fit, centre_mm)
    names = [name for name in model.tuned_structures if prefers_tuned(name, found, untuned, pelvis.grid)]
    surfaces = {name: found.surfaces[name] for name in names}
    return replace(found, surfaces=surfaces, confidence={name: found.confidence[name] for name in names})


def prefers_tuned(name: str, tuned: SoftOrgans, untuned: SoftOrgans, grid: Grid) -> bool:
    """Return whether to take the tuned contour. Where the two have little in common, the surer network wins.

    A tuned network can forget a kind of patient that none of the site's cases was.
    """
    if name not in tuned.surfaces or name not in untuned.surfaces:
        return name in tuned.surfaces
    overlap = dice(tuned.surfaces[name].mask_on(grid), untuned.surfaces[name].mask_on(grid))
    return overlap > _LEAST_TUNED_DICE or tuned.confidence[name] > untuned.confidence[name]


def _segment(
    logits: np.ndarray,
    classes: tuple[str, ...],
    settings: Settings,
    pelvis: Pelvis,
    fit: Fit,
    centre_mm: np.ndarray | None,
) -> SoftOrgans:
    grid = pelvis.grid
    fitted = {organ.name: shape for organ, shape in zip(ORGANS, fit.landmarks, strict=True)}
    from_fit_mm = map_items(lambda _, shape: distance_field(shape, grid), fitted)
    _add_leanings(logits, classes, grid, settings)
    _add_priors(logits, classes, pelvis, from_fit_mm, settings)

    # Confidence comes from the image alone, so that a click which the image contradicts is flagged.
    probabilities = unforced = softmax(logits, axis=0)
    if centre_mm is not None:
        _insist_on_gland(logits, classes.index(PROSTATE.name), grid, centre_mm, settings.gland_reach_mm)
        probabilities = softmax(logits, axis=0)

    by_name = {name: probabilities[classes.index(name)] for name in BY_NAME if name in classes}
    found = map_items(partial(_surface, pelvis=pelvis, settings=settings), by_name)
    surfaces, confidence = {name: surface for name, surface in found.items() if surface}, {}
    above_cut = grid.axes_mm()[0].ravel() > pelvis.bones.floor_mm - settings.rectum_below_floor_mm
    for name, surface in surfaces.items():
        own = unforced[classes.index(name)]
        inside = surface.grid.sample(grid.image(own))[surface.field < 0]
        confidence[name] = expected_dice(inside, own[above_cut] if name == RECTUM.name else own)
    female = probabilities[classes.index(FEMALE_ORGANS)] > 0.5 if FEMALE_ORGANS in classes else []
    return SoftOrgans(surfaces, confidence, np.count_nonzero(female) * pelvis.grid_in_patient.voxel_ml)


def expected_dice(inside: np.ndarray, everywhere: np.ndarray) -> float:
    """Return the Dice that a contour would score if a network's probabilities, inside it and everywhere, were true."""
    return float(2 * inside.sum() / max(inside.size + everywhere.sum(), 1))


def _surface(name: str, probability: np.ndarray, pelvis: Pelvis, settings: Settings) -> Surface | None:
    grid, bottom_mm = pelvis.grid, pelvis.bones.floor_mm - settings.rectum_below_floor_mm
    if settings.square_ends and name in (PROSTATE.name, RECTUM.name, BLADDER.name):
        probability = at_full_section(probability, grid)
    field = np.clip(np.log((1.0001 - probability) / (probability + 1e-4)), -_SURE, _SURE)  # the log odds against it
    if name == RECTUM.name and not settings.square_ends:
        field = np.maximum(field, bottom_mm - grid.axes_mm()[0])
    surface = Surface.around(grid, field, settings.smoothing_mm, BY_NAME[name].paired)
    if surface and name == RECTUM.name and settings.square_ends:  # after the smoothing, which would round the cut
        cut = below_mm(bottom_mm, surface.field < 0, surface.grid, pelvis.bones.frame)
        return Surface.around(surface.grid, np.maximum(surface.field, cut), 0)
    return surface


def _add_leanings(logits: np.ndarray, classes: tuple[str, ...], grid: Grid, settings: Settings) -> None:
    """Favour or disfavour each organ along its length."""
    best = logits.max(axis=0)
    for name in (name for name in settings.leanings if name in classes):
        own = logits[classes.index(name)]
        slices_ml = (own >= best).sum(axis=(1, 2)) * grid.voxel_ml
        if slices_ml.any():
            strength = np.interp(slices_ml.sum(), _GLAND_ML, _GLAND_STRENGTHS) if name == PROSTATE.name else 1
            shares = np.cumsum(slices_ml) / slices_ml.sum()  # of its volume, up to each slice
            leanings = strength * np.interp(shares, _LEANING_SHARES, settings.leanings[name])
            own += leanings.astype(np.float32)[:, None, None]


def _add_priors(
    logits: np.ndarray, classes: tuple[str, ...], pelvis: Pelvis, from_fit_mm: dict[str, np.ndarray], settings: Settings
) -> None:
    """Favour each fitted organ inside its fit, and the background in bone and outside the scan."""
    bones, background = pelvis.bones, logits[0]
    trust = _PRIOR_BESIDE_METAL if any(len(implant_mm(bones, sign)) for sign in (1, -1)) else 1
    for name, distance_mm in from_fit_mm.items():
        logits[classes.index(name)] -= trust * settings.prior[name] * np.clip(distance_mm / _PRIOR_REACH_MM, -1, 1)
    dense = np.nonzero(pelvis.hu > _BONE_HU)
    on_bone_grid = bones.grid.indices_zyx(pelvis.grid_in_patient.points_mm(np.transpose(dense)))
    background[dense] += _AGAINST_BONE * (ndimage.map_coordinates(bones.labels, on_bone_grid.T, order=0) > 0)
    background[np.isnan(pelvis.hu)] += _BARRED


def _insist_on_gland(logits: np.ndarray, gland: int, grid: Grid, centre_mm: np.ndarray, reach_mm: float) -> None:
    """Make the class `gland` win close to the centre, and lose further from it than any gland reaches."""
    offsets_mm = (axis - float(at) for axis, at in zip(grid.axes_mm()[::-1], centre_mm, strict=True))
    distance_mm = np.sqrt(sum(offset**2 for offset in offsets_mm))
    core = np.clip(1 - (distance_mm - _CORE_MM) / _CORE_RAMP_MM, 0, 1)
    fringe = np.clip((distance_mm - reach_mm) / _FRINGE_RAMP_MM, 0, 1)
    shortfall = np.clip(logits.max(axis=0) + _SURE - logits[gland], 0, _BARRED / 2)
    logits[gland] += core * shortfall - _AGAINST_FRINGE * fringe
