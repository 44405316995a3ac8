"""Contour a planning CT: the bones and pelvic frame, the paper's shape fit, the organ network, and a site's bias."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from prostateseg.ct.absence import MALE_ORGANS, find_absence
from prostateseg.ct.bias import correct_bias
from prostateseg.ct.cost import TERMS
from prostateseg.ct.extent import is_cut_off
from prostateseg.ct.femurs import femur_surfaces
from prostateseg.ct.fit import fit_shapes
from prostateseg.ct.flags import contour_flags, scan_flags
from prostateseg.ct.pelvis import find_pelvis
from prostateseg.ct.planes import in_patient
from prostateseg.ct.settings import settings_of
from prostateseg.ct.shape_model import ORGANS
from prostateseg.ct.soft_organs import expected_dice, score_organs, segment_organs, segment_tuned_organs
from prostateseg.ct.surfaces import fitted_surfaces, label_map
from prostateseg.errors import InputError, Remedy
from prostateseg.grid import Grid
from prostateseg.modalities import CT
from prostateseg.model import Model
from prostateseg.progress import Progress, silent
from prostateseg.result import Flag, Result
from prostateseg.scan import Scan
from prostateseg.structures import BY_NAME, FEMUR_LEFT, FEMUR_RIGHT, PROSTATE
from prostateseg.threads import map_items, thread_pool

_WITHOUT_NETWORK = {structure.name for structure in (*ORGANS, FEMUR_LEFT, FEMUR_RIGHT)}
_FARTHEST_CENTRE_MM = 90  # from the frame's origin: the pelvic cavity is no wider


def choose_structures(
    scan: Scan, model: Model, asked: Collection[str] | None = None, left_out: Collection[str] = (), refine: bool = True
) -> list[str]:
    """Return the names to contour: those asked for, or else all that the model can draw in this patient."""
    if asked is None:
        wanted = [name for name in model.structures if refine or name in _WITHOUT_NETWORK]
        wanted = [name for name in wanted if not (name in MALE_ORGANS and _is_female(scan))]
    else:
        wanted = list(asked)
    wanted = [name for name in wanted if name not in left_out]
    for name in wanted:
        if name not in model.structures:
            raise InputError(f"This model does not contour {name}. It contours {', '.join(model.structures)}.")
        if not refine and name not in _WITHOUT_NETWORK:
            raise InputError(f"The paper's fit has no {name.lower()}. Leave it out, or let the refinement run.")
    if not wanted:
        raise InputError("Every structure was left out, so there is nothing to contour.")
    return wanted


def contour(
    scan: Scan,
    model: Model,
    *,
    refine: bool = True,
    terms: Collection[str] = TERMS,
    structures: Collection[str] | None = None,
    centre_mm: ArrayLike | None = None,
    progress: Progress = silent,
) -> Result:
    """Contour a planning CT.

    Parameters
    ----------
    scan : Scan
        A CT of the pelvis, in Hounsfield units.
    model : Model
        The built-in CT model, or a site's.
    refine : bool
        If False, the organ network is not run. The prostate and rectum are then the paper's fit, and there is no
        other soft organ.
    terms : collection of str
        The terms of equation 14 that the fit minimises.
    structures : collection of str, optional
        TG-263 names. By default, those of `choose_structures`.
    centre_mm : array_like, optional
        A point in the middle of the gland, in LPS. A prostate is then drawn even where the image shows none.
    progress : callable
        It is told each stage's name and the fraction done.

    Returns
    -------
    Result
        The structures on the scan's grid, with their volumes, confidence and flags, and the bones and their planes.

    References
    ----------
    Chen, Lovelock and Radke, Medical Image Analysis, 2011, doi:10.1016/j.media.2010.06.004.
    """
    wanted = choose_structures(scan, model, structures, refine=refine)
    grid, click_mm = Grid.of(scan.image), None if centre_mm is None else np.asarray(centre_mm, float)
    if click_mm is not None and 0 in grid.crop(grid.window([click_mm])).shape:
        raise InputError("The centre point lies outside the scan. Place it in the middle of the prostate.")

    progress("Finding the bones", 0.0)
    pelvis = find_pelvis(scan, model, click_mm)
    bones, frame = pelvis.bones, pelvis.bones.frame
    click_mm = None if click_mm is None else frame.from_patient(click_mm)
    if click_mm is not None and np.linalg.norm(click_mm) > _FARTHEST_CENTRE_MM:
        raise InputError("The centre point lies outside the pelvis. Place it in the middle of the prostate.")

    progress("Fitting the shape model", 0.35)
    with thread_pool(1) as pool:  # the fit and the femurs go on beside the organ network
        fitting = pool.submit(fit_shapes, model, pelvis.hu, pelvis.grid, pelvis.planes, terms, click_mm)
        femurs = pool.submit(femur_surfaces, model, pelvis)
        if refine:
            logits, fit = score_organs(model, pelvis), fitting.result()
            progress("Refining the borders", 0.6)
            organs = segment_organs(logits, model, pelvis, fit, click_mm)
            tuned = segment_tuned_organs(organs, model, pelvis, fit, click_mm)
            found, confidence = organs.surfaces | tuned.surfaces, organs.confidence | tuned.confidence
            confidence |= {name: expected_dice(p[p > 0.5], p) for name, p in bones.femurs.items()}
        else:
            fit = fitting.result()
            found, confidence = fitted_surfaces(fit, pelvis.grid), {}
    found = found | femurs.result()
    cut_off = {name for name, is_cut in map_items(partial(is_cut_off, pelvis=pelvis), found).items() if is_cut}

    # A gland at the edge of the scan may look like none, and a given centre says that there is one.
    # The untuned network judges this, as a site's cases all have a gland.
    absence = find_absence(organs, pelvis) if refine and click_mm is None and PROSTATE.name not in cut_off else None
    absent = [name for name in wanted if absence and name in absence.names]
    if absence and absent == wanted:
        raise InputError(absence.reason, Remedy.CENTRE)
    wanted = [name for name in wanted if name not in absent]
    found = {name: surface for name, surface in found.items() if name in wanted}

    progress("Drawing the contours", 0.85)
    # A bias would land in the wrong place on part of a structure, and a tuned network has learned it already.
    biased = found.keys() - cut_off - tuned.surfaces.keys() if refine else set()
    corrected = map_items(partial(correct_bias, model=model), {name: found[name] for name in biased})
    surfaces = {name: surface for name, surface in (found | corrected).items() if surface}
    corners_mm = np.vstack([pelvis.grid.corners_mm(), *(surface.grid.corners_mm() for surface in surfaces.values())])
    part = grid.crop(grid.window(frame.to_patient(corners_mm)))  # of what may be a whole body
    labels = label_map(surfaces, frame, part, settings_of(model).square_ends)
    if not labels.any():
        raise InputError("None of the structures that were asked for is inside this scan.")
    volumes_ml = {name: int(np.count_nonzero(labels == BY_NAME[name].label)) * grid.voxel_ml for name in found}
    drawn = [name for name in model.structures if volumes_ml.get(name)]

    label_image = part.image(labels)
    confidence = {name: confidence[name] for name in drawn if refine}
    unbiased_ml = {name: found[name].volume_ml(frame) for name in drawn}
    flags = [
        *scan_flags(pelvis, label_image),
        *contour_flags(wanted, fit, unbiased_ml, confidence, cut_off),
    ]
    if absence and absent:
        flags.append(Flag("no_prostate", absence.reason, PROSTATE.name))
    if _is_female(scan):
        flags.append(
            Flag("female", "The patient is recorded as female. Check the rectum and bladder against the uterus.")
        )
    result = Result.of_labels(
        label_image,
        CT.key,
        flags,
        measurements={name: {"volume_ml": volumes_ml[name]} for name in drawn},
        confidence=model.calibrated(confidence, settings_of(model).calibration),
        bones=bones.grid.image(bones.labels),
        planes=in_patient(pelvis.planes, frame),
        provenance={"costs": fit.costs},
    )
    return replace(result, grid=grid)


def _is_female(scan: Scan) -> bool:
    return scan.series is not None and scan.series.header.get("PatientSex") == "F"
