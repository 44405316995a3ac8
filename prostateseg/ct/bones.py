"""Section III, first half: find the pelvis and name its bones.

The paper thresholds by 3-means and names the pieces by tracking them from slice to slice. Tracking breaks on metal,
contrast and scans that do not start at the thighs, so here a network does the naming.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.special import softmax

from prostateseg.ct.frame import GLAND_CENTRE_MM, HIP_OFFSET_MM, PelvicFrame
from prostateseg.ct.networks import BonePart, bone_logits
from prostateseg.ct.sampling import averaged
from prostateseg.errors import InputError
from prostateseg.grid import Grid, bounds, centroid_zyx, largest_piece
from prostateseg.model import Model
from prostateseg.structures import COCCYX, FEMUR_LEFT, FEMUR_RIGHT, FEMURS, FRONT_PELVIS, LEFT_PELVIS, RIGHT_PELVIS

# Anatomy, with room to spare. A box is two opposite corners, from the frame's origin.
_PELVIS_BOX_MM = (-180, -100, -130), (180, 135, 175)
_ISCHIA_BOX_MM = (-110, 0, -60), (110, 70, 20)
_PUBIS_BOX_MM = (-55, -75, -65), (55, -5, 20)
_BONELESS_BOX_MM = (-25, 5, -50), (25, 60, 15)  # where the prostate and rectum lie
_HEAD_ML = (12, 160)
_HIP_WIDTH_MM = (125, 235)
_LEAST_HIP_COSINE = 0.85  # between the scan's x axis and the line through the heads
_HALF_WIDTH_MM = 200.0  # no hip lies further than this from the middle of the body
_USUAL_FLOOR_MM, _FLOOR_RANGE_MM = -74.0, (-95, -55)
_MAX_EXTENT_MM = np.array([1000, 1000, 2400])
_BODY_HU, _BONE_HU = -200, 150  # the least of each
# These are tuned.
_LEAST_PUBIS_ML, _LEAST_ISCHIUM_ML, _LEAST_PIECE_ML = 5, 15, 3
_SLAB_SLICES, _HIP_SLICES, _HIP_HALF_WIDTH_MM = 144, 15, 30
_LIKELY_BONE, _BONE_IF_BRIGHT, _NEAR_BONE = 0.5, 0.1, 0.001  # probabilities
_CLUSTERED_HU, _FIRST_MEANS_HU, _CLUSTER_STEPS = (-150, 400), (-100.0, 40.0, 300.0), 8
_NO_PELVIS = (
    "No pelvis was found: the scan shows no hip joint with a pubic bone in front of it. It must cover the hips, "
    "with its true spacing and orientation."
)


@dataclass(frozen=True)
class Bones:
    """The pelvic bones of one scan, and the frame that they give."""

    frame: PelvicFrame
    heads_mm: dict[str, np.ndarray]  # the centres of those that were found, by structure name
    grid: Grid  # in the patient, along the LPS axes
    hu: np.ndarray
    labels: np.ndarray  # values of structures.BONES
    femurs: dict[str, np.ndarray]  # each whole femur's probability
    floor_mm: float  # the bottom of the ischial tuberosities, as z in the frame


def find_bones(image: sitk.Image, model: Model, centre_mm: np.ndarray | None = None) -> Bones:
    """Find and label the pelvic bones. `centre_mm`, a point in the gland, gives the frame where the hips do not."""
    body, body_hu = _body(image, model.networks["bones"].spacing)
    for levels in _levels_to_search(body_hu, body):
        grid, hu = body.crop((levels, *(slice(0, count) for count in body.shape[1:]))), body_hu[levels]
        logits = bone_logits(model, hu)
        parts = _likeliest_parts(logits) * ~np.isnan(hu)
        heads_mm = _find_heads(parts, grid)
        if len(heads_mm) == 2 and np.abs(grid.indices_zyx(_midline_mm(heads_mm))[0] - len(hu) / 2) < _SLAB_SLICES / 5:
            break  # both hips lie near the middle of this slab
    frame = _frame(heads_mm, parts, grid, centre_mm)

    window = grid.window(frame.place(Grid.box(*_PELVIS_BOX_MM, grid.spacing_mm)).corners_mm())
    grid, hu, p = grid.crop(window), hu[window], softmax(logits[:, *window], axis=0)
    p[1:] *= ~np.isnan(hu)
    left = frame.coordinate(grid, 0) > 0
    femur, hip = p[BonePart.LEFT_HEAD] + p[BonePart.RIGHT_HEAD] + p[BonePart.FEMUR], p[BonePart.HIP_BONE]
    femurs = {name: femur * (left == (name == FEMUR_LEFT.name)) for name in heads_mm}

    bone = p[1 : BonePart.OTHER_BONE].sum(axis=0)
    bright = (bone > _BONE_IF_BRIGHT) & _bright_cluster(hu, bone > _NEAR_BONE)
    labels, labelled = np.zeros(grid.shape, np.uint8), (bone > _LIKELY_BONE) | bright
    values = np.array([b.label for b in (FEMURS, LEFT_PELVIS, RIGHT_PELVIS, FRONT_PELVIS, COCCYX)])
    choices = (femur, hip * left, hip * ~left, p[BonePart.PUBIS], p[BonePart.SACRUM])
    labels[labelled] = values[np.argmax([choice[labelled] for choice in choices], axis=0)]
    _drop_islands(labels, grid)
    return Bones(frame, heads_mm, grid, hu, labels, femurs, _floor_mm(labels, hu, grid, frame))


def _likeliest_parts(logits: np.ndarray) -> np.ndarray:
    """Return each voxel's BonePart. Few voxels are bone, and only those are searched."""
    parts, bone = np.zeros(logits.shape[1:], np.uint8), logits.max(axis=0) > logits[BonePart.SOFT_TISSUE]
    parts[bone] = logits[:, bone].argmax(axis=0)
    return parts


def _frame(heads_mm: dict[str, np.ndarray], parts: np.ndarray, grid: Grid, centre_mm: np.ndarray | None) -> PelvicFrame:
    """Return the frame through both heads, or else round a given centre that has a pubis, or else beside one head."""
    if len(heads_mm) == 2:
        return PelvicFrame.through(heads_mm[FEMUR_LEFT.name], heads_mm[FEMUR_RIGHT.name])
    if centre_mm is not None and _pubis_ml(parts, grid, centre_mm - GLAND_CENTRE_MM) > _LEAST_PUBIS_ML:
        return PelvicFrame(centre_mm - GLAND_CENTRE_MM, np.eye(3))
    if heads_mm:
        return PelvicFrame(_midline_mm(heads_mm), np.eye(3))
    raise InputError(_NO_PELVIS)


def _body(image: sitk.Image, spacing_mm: tuple[float, ...]) -> tuple[Grid, np.ndarray]:
    """Return a grid round the patient's trunk, along the LPS axes, and the Hounsfield values on it."""
    extent_mm = np.ptp(Grid.of(image).corners_mm(), axis=0)
    if (extent_mm > _MAX_EXTENT_MM).any():
        size = " × ".join(f"{mm:.0f}" for mm in extent_mm)
        raise InputError(f"The scan measures {size} mm, more than any patient. Check its voxel spacing and units.")
    coarse = averaged(image, Grid.box((0, 0, 0), (0, 0, 0), spacing_mm))
    body = sitk.GetArrayViewFromImage(coarse) > _BODY_HU
    for axis in range(3):  # only what is thick counts, which leaves out the couch
        body = body & np.roll(body, 2, axis) & np.roll(body, -2, axis)
    if not body.any():
        raise InputError(_NO_PELVIS)
    corners_mm = Grid.of(coarse).crop(bounds(body, margin=2)).corners_mm()
    middle_mm = Grid.of(coarse).points_mm(centroid_zyx(body))
    corners_mm[:, 0] = np.clip(corners_mm[:, 0], middle_mm[0] - _HALF_WIDTH_MM, middle_mm[0] + _HALF_WIDTH_MM)
    grid = Grid.box(corners_mm.min(axis=0), corners_mm.max(axis=0), spacing_mm)
    return grid, grid.sample(coarse, outside=np.nan)


def _levels_to_search(hu: np.ndarray, grid: Grid) -> Iterator[slice]:
    """Yield a long scan's slab with most bone where hips would be. That is a guess, so then yield the whole scan."""
    if len(hu) > 1.3 * _SLAB_SLICES:
        from_middle_mm = grid.spacing_mm[0] * np.abs(np.arange(hu.shape[2]) - hu.shape[2] / 2)
        bone = (hu[..., np.abs(from_middle_mm - HIP_OFFSET_MM) < _HIP_HALF_WIDTH_MM] > _BONE_HU).sum(axis=(1, 2))
        start = max(int(ndimage.uniform_filter1d(bone, _HIP_SLICES).argmax()) - _SLAB_SLICES // 2, 0)
        yield slice(start, min(start + _SLAB_SLICES, len(hu)))
    yield slice(0, len(hu))


def _find_heads(parts: np.ndarray, grid: Grid) -> dict[str, np.ndarray]:
    """Return the centres of the two femoral heads, or else the one, with a pubis and hip bones where they belong."""
    pieces, _ = ndimage.label((parts == BonePart.LEFT_HEAD) | (parts == BonePart.RIGHT_HEAD))
    singles = []
    for number, window in enumerate(ndimage.find_objects(pieces), 1):
        piece = pieces[window] == number
        if _HEAD_ML[0] < piece.sum() * grid.voxel_ml < _HEAD_ML[1]:
            side = FEMUR_LEFT if np.mean(parts[window][piece] == BonePart.LEFT_HEAD) > 0.5 else FEMUR_RIGHT
            singles.append((side.name, grid.crop(window).points_mm(np.argwhere(piece).mean(axis=0))))
    pairs = []
    for (_, left_mm), (_, right_mm) in product(singles, repeat=2):
        width_mm = np.linalg.norm(left_mm - right_mm)
        if _HIP_WIDTH_MM[0] < width_mm < _HIP_WIDTH_MM[1] and left_mm[0] - right_mm[0] > _LEAST_HIP_COSINE * width_mm:
            pairs.append({FEMUR_LEFT.name: left_mm, FEMUR_RIGHT.name: right_mm})

    def support_ml(heads_mm: dict[str, np.ndarray]) -> float:
        origin_mm = _midline_mm(heads_mm)
        ischia_ml = _volume_ml(parts, grid, [BonePart.HIP_BONE], origin_mm + _ISCHIA_BOX_MM)
        return _pubis_ml(parts, grid, origin_mm) / len(heads_mm) if ischia_ml > _LEAST_ISCHIUM_ML * len(heads_mm) else 0

    for candidates in (pairs, [dict([single]) for single in singles]):
        best = max(candidates, key=support_ml, default=None)
        if best and support_ml(best) > _LEAST_PUBIS_ML:
            return best
    return {}


def _pubis_ml(parts: np.ndarray, grid: Grid, origin_mm: np.ndarray) -> float:
    """Measure the pubis in front of an origin, less any bone behind, where a header that swaps the two puts it."""
    front_mm, behind_mm = origin_mm + _PUBIS_BOX_MM, origin_mm + _BONELESS_BOX_MM
    misplaced_ml = _volume_ml(parts, grid, [BonePart.PUBIS, BonePart.HIP_BONE, BonePart.SACRUM], behind_mm)
    return _volume_ml(parts, grid, [BonePart.PUBIS], front_mm) - misplaced_ml / 2  # half, as it may be rectal contrast


def _volume_ml(parts: np.ndarray, grid: Grid, wanted: list[BonePart], corners_mm: np.ndarray) -> float:
    return np.count_nonzero(np.isin(parts[grid.window(corners_mm)], wanted)) * grid.voxel_ml


def _midline_mm(heads_mm: dict[str, np.ndarray]) -> np.ndarray:
    inwards = {FEMUR_LEFT.name: -HIP_OFFSET_MM, FEMUR_RIGHT.name: HIP_OFFSET_MM}
    return np.mean([centre + np.array([inwards[name], 0, 0]) for name, centre in heads_mm.items()], axis=0)


def _bright_cluster(hu: np.ndarray, near_bone: np.ndarray) -> np.ndarray:
    """Run the paper's 3-means on clipped values near the bones, where metal, air and the couch cannot drag it."""
    values, means = np.clip(hu[near_bone], *_CLUSTERED_HU), np.array(_FIRST_MEANS_HU)
    for _ in range(_CLUSTER_STEPS):
        cluster = np.digitize(values, (means[1:] + means[:-1]) / 2)
        means = (np.bincount(cluster, values, 3) + means) / (np.bincount(cluster, minlength=3) + 1)
    return hu > (means[1] + means[2]) / 2


def _drop_islands(labels: np.ndarray, grid: Grid) -> None:
    pieces, _ = ndimage.label(labels)
    labels[(np.bincount(pieces.ravel()) * grid.voxel_ml < _LEAST_PIECE_ML)[pieces]] = 0


def _floor_mm(labels: np.ndarray, hu: np.ndarray, grid: Grid, frame: PelvicFrame) -> float:
    """Return the height in the frame at which the ischial tuberosities end, or the usual one if they are unseen."""
    lowest = []
    for bone in (LEFT_PELVIS, RIGHT_PELVIS):
        if (labels == bone.label).any():
            window = bounds(labels == bone.label)
            voxels = np.argwhere(largest_piece(labels[window] == bone.label)) + [s.start for s in window]
            heights_mm = frame.from_patient(grid.points_mm(voxels))[:, 2]
            k, j, i = voxels[heights_mm.argmin()]
            if k >= 2 and not np.isnan(hu[k - 2, j, i]):  # otherwise the scan ends before the bone does
                lowest.append(heights_mm.min() - grid.spacing_mm[2])  # the bone's tip is too thin to be labelled
    return float(np.clip(np.mean(lowest), *_FLOOR_RANGE_MM)) if lowest else _USUAL_FLOOR_MM
