"""What one contoured CT teaches: a small record, from which `shape_model`, `cost` and `bias` derive the rest."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from prostateseg import radii
from prostateseg.ct.bias import bias_key, measure_bias_mm
from prostateseg.ct.border import border_histograms
from prostateseg.ct.cost import TERMS
from prostateseg.ct.extent import is_cut_off
from prostateseg.ct.femurs import femur_surfaces
from prostateseg.ct.fit import fit_shapes
from prostateseg.ct.frame import PelvicFrame
from prostateseg.ct.histograms import Intensities
from prostateseg.ct.landmarks import landmarks_of
from prostateseg.ct.networks import UNKNOWN_LABEL
from prostateseg.ct.pelvis import Pelvis, find_pelvis
from prostateseg.ct.shape_model import ORGANS
from prostateseg.ct.soft_organs import score_organs, segment_organs
from prostateseg.ct.surfaces import Surface
from prostateseg.errors import InputError
from prostateseg.grid import Grid, bounds, largest_piece
from prostateseg.metrics import dice
from prostateseg.model import Example, Model, Network, Record
from prostateseg.scan import Scan
from prostateseg.structures import BY_NAME, Structure

_FEWEST_SLICES = 3
_LEAST_OVERLAP = 0.3  # of the smaller of a mask and the automatic contour: less is a failure, and not a bias
_UNKNOWN_BOX = (7, 11, 11)  # tuned: voxels about the automatic contour of an organ that a case lacks


def make_record(scan: Scan, masks: dict[str, sitk.Image], model: Model) -> Record:
    """Return what a case teaches, which holds none of its voxels. Masks are by structure name; any may be missing."""
    return _record(find_pelvis(scan, model), _cropped_masks(masks, model), model)[0]


def make_record_and_example(scan: Scan, masks: dict[str, sitk.Image], model: Model) -> tuple[Record, Example]:
    """Return the record, and the case's voxels and soft organs on the organ network's grid."""
    pelvis, masks = find_pelvis(scan, model), _cropped_masks(masks, model)
    record, soft_organs = _record(pelvis, masks, model)
    return record, _example(pelvis, masks, soft_organs, model.networks["organs"])


def _record(pelvis: Pelvis, masks: dict[str, sitk.Image], model: Model) -> tuple[Record, dict[str, Surface]]:
    """Return the record, and the automatic soft organs that its biases were measured against."""
    model, frame = replace(model, site=()), pelvis.bones.frame
    for name, mask in masks.items():
        _refuse_misplaced(BY_NAME[name], mask, frame)
    record = shape_record(pelvis, masks)

    fit = fit_shapes(model, pelvis.hu, pelvis.grid, pelvis.planes, TERMS)
    soft_organs = segment_organs(score_organs(model, pelvis), model, pelvis, fit).surfaces
    automatic = soft_organs | femur_surfaces(model, pelvis)
    for name in masks.keys() & automatic.keys():
        surface = automatic[name]
        drawn, found = frame.place(surface.grid).sample(masks[name]) > 0.5, surface.field < 0
        overlapping = (drawn & found).sum() > _LEAST_OVERLAP * min(drawn.sum(), found.sum())
        if overlapping and not is_cut_off(name, surface, pelvis):
            record[bias_key(name)] = measure_bias_mm(surface, masks[name], frame)
    return dict(sorted(record.items())), soft_organs


def with_tuned(model: Model, network: Network | None, structures: Sequence[str] = ()) -> Model:
    """Return `model.with_tuned`. The records stay as they are, since the untuned network made them."""
    return model.with_tuned(network, structures)


def shape_record(pelvis: Pelvis, masks: dict[str, sitk.Image]) -> dict[str, np.ndarray]:
    """Return the planes, landmarks and histograms of sections III to V, and the radii that guide click correction."""
    intensities, placed = Intensities(pelvis.hu, pelvis.grid), pelvis.grid_in_patient
    record, measured = {"planes": pelvis.planes}, []
    for organ in (organ for organ in ORGANS if organ.name in masks):
        mask = largest_piece(placed.sample(masks[organ.name]) > 0.5)
        if np.count_nonzero(mask.any(axis=(1, 2))) < _FEWEST_SLICES:
            raise InputError(f"The {organ.name} contour has hardly any length inside the pelvis. Is it complete?")
        landmarks = landmarks_of(mask, pelvis.grid)
        measured.append(intensities.inside(landmarks))
        record |= {f"{organ.name}/landmarks": landmarks, f"{organ.name}/histogram": measured[-1][0]}
        record[f"{organ.name}/border"] = border_histograms(intensities, landmarks, ORGANS.index(organ))
    if len(measured) == len(ORGANS):
        record["outside_histogram"] = intensities.outside(*map(np.array, zip(*measured, strict=True)))
    return {key: value.astype(np.float32) for key, value in record.items()} | radii.record(masks)


def _example(pelvis: Pelvis, masks: dict[str, sitk.Image], automatic: dict[str, Surface], network: Network) -> Example:
    """Label the organs that were contoured. Round those that were not, nothing is known, and nothing is taught."""
    grid, labels, agreement = pelvis.grid, np.zeros(pelvis.grid.shape, np.uint8), {}
    found = {name: np.zeros(grid.shape, bool) for name in network.classes if name in BY_NAME}
    found |= {name: surface.mask_on(grid) for name, surface in automatic.items()}
    lacking = np.any([labels, *(mask for name, mask in found.items() if name not in masks)], axis=0)
    labels[ndimage.maximum_filter(lacking, _UNKNOWN_BOX)] = UNKNOWN_LABEL
    for name in reversed([name for name in found if name in masks]):  # as in a result, the first keeps a shared voxel
        drawn = (pelvis.grid_in_patient.sample(masks[name]) > 0.5) & ~np.isnan(pelvis.hu)
        labels[drawn], agreement[name] = BY_NAME[name].label, dice(drawn, found[name])
    return Example(pelvis.hu.astype(np.float16), labels, agreement)


def _refuse_misplaced(structure: Structure, mask: sitk.Image, frame: PelvicFrame) -> None:
    if structure.usual_centre_mm is None:
        return
    centre_mm = Grid.of(mask).points_mm(np.argwhere(sitk.GetArrayViewFromImage(mask)).mean(axis=0))
    if np.linalg.norm(frame.from_patient(centre_mm) - structure.usual_centre_mm) > structure.reach_mm:
        raise InputError(
            f"The {structure.name} contour is not where that structure lies. Check its name, side and scan."
        )


def _cropped_masks(masks: dict[str, sitk.Image], model: Model) -> dict[str, sitk.Image]:
    """Return the masks of the model's structures that are not empty, each cut down to its surroundings."""
    cropped = {}
    for name, mask in masks.items():
        voxels = sitk.GetArrayViewFromImage(mask)
        if name in model.structures and voxels.any():
            window = bounds(voxels, margin=2)
            cropped[name] = Grid.of(mask).crop(window).image(voxels[window] != 0)
    return cropped
