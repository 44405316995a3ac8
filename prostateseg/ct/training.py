"""What one contoured CT teaches: a small record, from which `shape_model`, `cost` and `habits` derive the rest."""

from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from prostateseg import radii
from prostateseg.ct.cost import TERMS
from prostateseg.ct.extent import is_cut_off
from prostateseg.ct.fit import fit_shapes
from prostateseg.ct.frame import GLAND_CENTRE_MM
from prostateseg.ct.habits import habit_mm
from prostateseg.ct.histograms import Intensities
from prostateseg.ct.landmarks import resample
from prostateseg.ct.pipeline import Pelvis, femur_surfaces, find_pelvis
from prostateseg.ct.refine import refine_organs
from prostateseg.ct.shape_model import ORGANS
from prostateseg.ct.tissues import ORGAN_GRID
from prostateseg.errors import InputError
from prostateseg.grid import Grid, bounds, largest_piece
from prostateseg.model import Model, Record
from prostateseg.scan import Scan
from prostateseg.structures import BLADDER, FEMUR_LEFT, FEMUR_RIGHT, PROSTATE, RECTUM

# The middle of each structure in the pelvic frame, and how far from there any patient's can lie.
_USUAL_PLACE_MM = {
    PROSTATE.name: (GLAND_CENTRE_MM, 35),
    RECTUM.name: ((0, 50, -10), 50),
    BLADDER.name: ((0, -10, 40), 65),
    FEMUR_LEFT.name: ((105, 5, -30), 90),
    FEMUR_RIGHT.name: ((-105, 5, -30), 90),
}
_LEAST_OVERLAP = 0.3  # of the smaller of a mask and the automatic contour: less is a failure, and not a habit


def make_record(scan: Scan, masks: dict[str, sitk.Image], model: Model) -> Record:
    """Masks are by structure name, and any may be missing. The record holds no voxels of the scan."""
    model = replace(model, site=())
    pelvis = find_pelvis(scan, model)
    masks = {name: cropped for name, mask in masks.items() if (cropped := _cropped(mask))}
    frame = pelvis.bones.frame
    for name, mask in masks.items():
        middle_mm = Grid.of(mask).points_mm(np.argwhere(sitk.GetArrayViewFromImage(mask)).mean(axis=0))
        usual_mm, reach_mm = _USUAL_PLACE_MM[name]
        if np.linalg.norm(frame.from_patient(middle_mm) - usual_mm) > reach_mm:
            raise InputError(f"The {name} contour is not where that structure lies. Check its name, side and scan.")
    record = shape_record(pelvis, masks)

    fit = fit_shapes(model, pelvis.hu, pelvis.planes, TERMS)
    automatic = refine_organs(model, pelvis.hu, pelvis.bones, fit, None).surfaces | femur_surfaces(pelvis.bones)
    for name in masks.keys() & automatic.keys():
        surface = automatic[name]
        drawn, found = frame.place(surface.grid).sample(masks[name]) > 0.5, surface.field < 0
        overlapping = (drawn & found).sum() > _LEAST_OVERLAP * min(drawn.sum(), found.sum())
        if overlapping and not is_cut_off(name, surface, pelvis.bones, Grid.of(scan.image)):
            record[f"{name}/habit"] = habit_mm(surface, masks[name], frame)
    return dict(sorted(record.items()))


def shape_record(pelvis: Pelvis, masks: dict[str, sitk.Image]) -> dict[str, np.ndarray]:
    """The planes, landmarks and histograms of sections III to V, and the radii that guide click correction."""
    intensities, placed = Intensities(pelvis.hu), pelvis.bones.frame.place(ORGAN_GRID)
    record, measured = {"planes": pelvis.planes}, []
    for organ in (organ for organ in ORGANS if organ.name in masks):
        mask = largest_piece(placed.sample(masks[organ.name]) > 0.5)
        if np.count_nonzero(mask.any(axis=(1, 2))) < 3:
            raise InputError(f"The {organ.name} contour has under 9 mm of length inside the pelvis. Is it complete?")
        landmarks = resample(mask, ORGAN_GRID)
        measured.append(intensities.inside(landmarks))
        record |= {f"{organ.name}/landmarks": landmarks, f"{organ.name}/histogram": measured[-1][0]}
    if len(measured) == len(ORGANS):
        record["outside_histogram"] = intensities.outside(*map(np.array, zip(*measured, strict=True)))
    return {key: value.astype(np.float32) for key, value in record.items()} | radii.record(masks)


def _cropped(mask: sitk.Image) -> sitk.Image | None:
    voxels = sitk.GetArrayViewFromImage(mask)
    if not voxels.any():
        return None
    window = bounds(voxels, margin=2)
    return Grid.of(mask).crop(window).image(voxels[window] != 0)
