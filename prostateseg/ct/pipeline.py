"""Contour a planning CT: bones, pelvic frame, the paper's shape fit, local refinement."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from prostateseg.ct.bones import Bones, find_bones
from prostateseg.ct.cost import TERMS
from prostateseg.ct.fit import fit_shapes
from prostateseg.ct.flags import contour_flags, scan_flags
from prostateseg.ct.habits import follow_habits
from prostateseg.ct.landmarks import distance_field
from prostateseg.ct.planes import bone_planes, in_patient
from prostateseg.ct.refine import refine_organs
from prostateseg.ct.sampling import hounsfield, require_ct
from prostateseg.ct.shape_model import ORGANS
from prostateseg.ct.streaks import without_streaks
from prostateseg.ct.surfaces import Surface, femur_surface, label_map
from prostateseg.ct.tissues import ORGAN_GRID
from prostateseg.errors import InputError
from prostateseg.grid import Grid, bounds
from prostateseg.model import Model
from prostateseg.progress import Progress, silent
from prostateseg.result import Flag, Result
from prostateseg.scan import Scan
from prostateseg.structures import BLADDER, BY_NAME, PROSTATE


@dataclass(frozen=True)
class Pelvis:
    """What contouring and training both start from."""

    bones: Bones
    planes: np.ndarray
    hu: np.ndarray  # on ORGAN_GRID


def find_pelvis(scan: Scan, model: Model, centre_mm: np.ndarray | None = None) -> Pelvis:
    require_ct(scan)
    bones = find_bones(scan.image, model, centre_mm)
    hu = hounsfield(scan.image, bones.frame.place(ORGAN_GRID))
    return Pelvis(bones, bone_planes(bones), without_streaks(hu, bones))


def default_structures(scan: Scan) -> list[str]:
    female = scan.series is not None and scan.series.header.get("PatientSex") == "F"
    return [name for name in BY_NAME if not (female and name == PROSTATE.name)]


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
    """Without `refine` the result is the paper's fit, which has no bladder. `centre_mm` is a point mid-gland."""
    wanted = [name for name in BY_NAME if name in (default_structures(scan) if structures is None else structures)]
    grid, click_mm = Grid.of(scan.image), None if centre_mm is None else np.asarray(centre_mm, float)
    if click_mm is not None and 0 in grid.crop(grid.window([click_mm])).shape:
        raise InputError("The centre point lies outside the scan. Place it in the middle of the prostate.")

    progress("Finding the bones", 0.0)
    pelvis = find_pelvis(scan, model, click_mm)
    bones, frame = pelvis.bones, pelvis.bones.frame
    click_mm = None if click_mm is None else frame.from_patient(click_mm)
    if click_mm is not None and np.linalg.norm(click_mm) > 90:
        raise InputError("The centre point lies outside the pelvis. Place it in the middle of the prostate.")

    progress("Fitting the shape model", 0.35)
    fit = fit_shapes(model, pelvis.hu, pelvis.planes, terms, click_mm)
    surfaces: dict[str, Surface | None]
    if refine:
        progress("Refining the borders", 0.5)
        refinement = refine_organs(model, pelvis.hu, bones, fit, click_mm)
        surfaces = {**refinement.surfaces, **femur_surfaces(bones)}
        surfaces = {name: s and follow_habits(name, s, model) for name, s in surfaces.items()}
    else:
        wanted = [name for name in wanted if name != BLADDER.name]
        fields = (distance_field(landmarks, ORGAN_GRID) for landmarks in fit.landmarks)
        surfaces = {o.name: Surface.around(ORGAN_GRID, f, 1) for o, f in zip(ORGANS, fields, strict=True)}
        surfaces |= femur_surfaces(bones)

    progress("Drawing the contours", 0.85)
    labels = label_map({name: s for name in wanted if (s := surfaces.get(name))}, frame, grid)
    if not labels.any():
        raise InputError("None of the structures that were asked for is inside this scan.")
    result = Result(
        grid.image(labels), "ct", bones=bones.grid.image(bones.labels), planes=in_patient(pelvis.planes, frame)
    )
    boxes = _measure(result, wanted)
    if refine:
        result.confidence = {name: value for name, value in refinement.confidence.items() if name in boxes}
        result.uncertainty = frame.place(ORGAN_GRID).image(refinement.uncertainty)
    result.flags = [
        *scan_flags(scan.image, pelvis.hu, bones, result.labels),
        *contour_flags(result, wanted, fit, boxes),
    ]
    if PROSTATE.name not in default_structures(scan):
        result.flags.append(
            Flag("female", "The patient is recorded as female, and the model knows only male pelvises.")
        )
    result.provenance["costs"] = fit.costs
    return result


def femur_surfaces(bones: Bones) -> dict[str, Surface]:
    return {name: surface for name in bones.femurs if (surface := femur_surface(name, bones))}


def _measure(result: Result, wanted: list[str]) -> dict[str, tuple[slice, ...]]:
    """Fill in the volumes, and return each structure's bounds."""
    labels, boxes = sitk.GetArrayViewFromImage(result.labels), {}
    window = bounds(labels)
    for name in wanted:
        if (mask := labels[window] == BY_NAME[name].label).any():
            result.measurements[name] = {"volume_ml": np.count_nonzero(mask) * Grid.of(result.labels).voxel_ml}
            boxes[name] = tuple(
                slice(w.start + s.start, w.start + s.stop) for w, s in zip(window, bounds(mask), strict=True)
            )
    return boxes
