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

from prostateseg.ct import tissues
from prostateseg.ct.frame import GLAND_CENTRE_MM, HIP_OFFSET_MM, Frame
from prostateseg.ct.sampling import averaged
from prostateseg.ct.tissues import BONE_SPACING_MM, Part
from prostateseg.errors import InputError
from prostateseg.grid import Grid, bounds, largest_piece
from prostateseg.model import Model
from prostateseg.structures import COCCYX, FEMUR_LEFT, FEMUR_RIGHT, FEMURS, FRONT_PELVIS, LEFT_PELVIS, RIGHT_PELVIS

_PELVIS = Grid.box((-180, -100, -130), (180, 135, 175), BONE_SPACING_MM)  # in the frame
_HEAD_ML = (12, 160)
_LEAST_PUBIS_ML = 5
_SLAB_SLICES = 144
_HIP_WIDTH_MM = (125, 235)
_HALF_WIDTH_MM = 200.0  # no hip lies further than this from the middle of the body
_USUAL_FLOOR_MM = -74.0
_MAX_EXTENT_MM = np.array([1000, 1000, 2400])
_NO_PELVIS = (
    "No pelvis was found: the scan shows no hip joint with a pubic bone in front of it. It must cover the hips, "
    "with its true spacing and orientation."
)


@dataclass(frozen=True)
class Bones:
    frame: Frame
    heads_mm: dict[str, np.ndarray]  # the centres of those that were found, by structure name
    grid: Grid  # in the patient, along the LPS axes
    hu: np.ndarray
    labels: np.ndarray  # values of structures.BONES
    femurs: dict[str, np.ndarray]  # each whole femur's probability
    floor_mm: float  # the bottom of the ischial tuberosities, as z in the frame


def find_bones(image: sitk.Image, model: Model, centre_mm: np.ndarray | None = None) -> Bones:
    """`centre_mm`, a point in the gland, gives the frame where the bones do not."""
    body, body_hu = _body(image)
    for levels in _levels_to_search(body_hu):
        grid, hu = body.crop((levels, *(slice(0, count) for count in body.shape[1:]))), body_hu[levels]
        scores = tissues.scores(model, "bones", tissues.bone_channels(hu))
        parts = tissues.winners(scores) * ~np.isnan(hu)
        heads_mm = _find_heads(parts, grid)
        if len(heads_mm) == 2 and np.abs(grid.indices_zyx(_midline_mm(heads_mm))[0] - len(hu) / 2) < _SLAB_SLICES / 5:
            break
    if len(heads_mm) == 2:
        frame = Frame.through(heads_mm[FEMUR_LEFT.name], heads_mm[FEMUR_RIGHT.name])
    elif centre_mm is not None and _pubis_ml(parts, grid, centre_mm - GLAND_CENTRE_MM) > _LEAST_PUBIS_ML:
        frame = Frame(centre_mm - GLAND_CENTRE_MM, np.eye(3))
    elif heads_mm:
        frame = Frame(_midline_mm(heads_mm), np.eye(3))
    else:
        raise InputError(_NO_PELVIS)

    window = grid.window(frame.place(_PELVIS).corners_mm())
    grid, hu, p = grid.crop(window), hu[window], softmax(scores[:, *window], axis=0)
    p[1:] *= ~np.isnan(hu)
    left = frame.coordinate(grid, 0) > 0
    femur = p[Part.LEFT_HEAD] + p[Part.RIGHT_HEAD] + p[Part.FEMUR]
    femurs = {name: femur * (left == (name == FEMUR_LEFT.name)) for name in heads_mm}

    names = tissues.winners(
        np.stack([femur, p[Part.HIP_BONE] * left, p[Part.HIP_BONE] * ~left, p[Part.PUBIS], p[Part.SACRUM]])
    )
    values = np.array([b.label for b in (FEMURS, LEFT_PELVIS, RIGHT_PELVIS, FRONT_PELVIS, COCCYX)], np.uint8)
    bone = p[1 : Part.OTHER_BONE].sum(axis=0)
    labels = values[names] * ((bone > 0.5) | (bone > 0.1) & _bright_cluster(hu, bone > 0.001))
    _drop_specks(labels, grid)
    return Bones(frame, heads_mm, grid, hu, labels, femurs, _floor_mm(labels, hu, grid, frame))


def _body(image: sitk.Image) -> tuple[Grid, np.ndarray]:
    extent_mm = np.ptp(Grid.of(image).corners_mm(), axis=0)
    if (extent_mm > _MAX_EXTENT_MM).any():
        size = " × ".join(f"{mm:.0f}" for mm in extent_mm)
        raise InputError(f"The scan measures {size} mm, more than any patient. Check its voxel spacing and units.")
    coarse = averaged(image, Grid.box((0, 0, 0), (0, 0, 0), BONE_SPACING_MM))
    body = sitk.GetArrayViewFromImage(coarse) > -200
    for axis in range(3):  # only what is thick counts, which leaves out the couch
        body = body & np.roll(body, 2, axis) & np.roll(body, -2, axis)
    if not body.any():
        raise InputError(_NO_PELVIS)
    corners_mm = Grid.of(coarse).crop(bounds(body, margin=2)).corners_mm()
    middle_mm = Grid.of(coarse).points_mm(ndimage.center_of_mass(body))
    corners_mm[:, 0] = np.clip(corners_mm[:, 0], middle_mm[0] - _HALF_WIDTH_MM, middle_mm[0] + _HALF_WIDTH_MM)
    grid = Grid.box(corners_mm.min(axis=0), corners_mm.max(axis=0), BONE_SPACING_MM)
    return grid, grid.sample(coarse, outside=np.nan)


def _levels_to_search(hu: np.ndarray) -> Iterator[slice]:
    """In a long scan, first the slab with most bone where hips would be. That is a guess, so then the whole scan."""
    if len(hu) > 1.3 * _SLAB_SLICES:
        from_middle_mm = BONE_SPACING_MM * np.abs(np.arange(hu.shape[2]) - hu.shape[2] / 2)
        bone = (hu[..., np.abs(from_middle_mm - HIP_OFFSET_MM) < 30] > 150).sum(axis=(1, 2))
        start = max(int(ndimage.uniform_filter1d(bone, 15).argmax()) - _SLAB_SLICES // 2, 0)
        yield slice(start, min(start + _SLAB_SLICES, len(hu)))
    yield slice(0, len(hu))


def _find_heads(parts: np.ndarray, grid: Grid) -> dict[str, np.ndarray]:
    """The pair of femoral heads, or failing that the one, that has a pubis and hip bones where they belong."""
    pieces, _ = ndimage.label((parts == Part.LEFT_HEAD) | (parts == Part.RIGHT_HEAD))
    singles = []
    for number, window in enumerate(ndimage.find_objects(pieces), 1):
        piece = pieces[window] == number
        if _HEAD_ML[0] < piece.sum() * grid.voxel_ml < _HEAD_ML[1]:
            side = FEMUR_LEFT if np.mean(parts[window][piece] == Part.LEFT_HEAD) > 0.5 else FEMUR_RIGHT
            singles.append((side.name, grid.crop(window).points_mm(np.argwhere(piece).mean(axis=0))))
    pairs = [
        {FEMUR_LEFT.name: a, FEMUR_RIGHT.name: b}
        for (_, a), (_, b) in product(singles, repeat=2)
        if _HIP_WIDTH_MM[0] < np.linalg.norm(a - b) < _HIP_WIDTH_MM[1] and a[0] - b[0] > 0.85 * np.linalg.norm(a - b)
    ]

    def support_ml(heads_mm: dict[str, np.ndarray]) -> float:
        origin_mm = _midline_mm(heads_mm)
        ischia_ml = _volume_ml(parts, grid, [Part.HIP_BONE], origin_mm + np.array([(-110, 0, -60), (110, 70, 20)]))
        return _pubis_ml(parts, grid, origin_mm) / len(heads_mm) if ischia_ml > 15 * len(heads_mm) else 0

    for candidates in (pairs, [dict([single]) for single in singles]):
        best = max(candidates, key=support_ml, default=None)
        if best and support_ml(best) > _LEAST_PUBIS_ML:
            return best
    return {}


def _pubis_ml(parts: np.ndarray, grid: Grid, origin_mm: np.ndarray) -> float:
    """The pubis in front of a frame's origin, less any bone behind, where a header that swaps the two would put it."""
    front_mm, behind_mm = origin_mm + np.array([[(-55, -75, -65), (55, -5, 20)], [(-25, 5, -50), (25, 60, 15)]])
    misplaced_ml = _volume_ml(parts, grid, [Part.PUBIS, Part.HIP_BONE, Part.SACRUM], behind_mm)
    return _volume_ml(parts, grid, [Part.PUBIS], front_mm) - misplaced_ml / 2  # half, as it may be rectal contrast


def _volume_ml(parts: np.ndarray, grid: Grid, wanted: list[Part], corners_mm: np.ndarray) -> float:
    return np.count_nonzero(np.isin(parts[grid.window(corners_mm)], wanted)) * grid.voxel_ml


def _midline_mm(heads_mm: dict[str, np.ndarray]) -> np.ndarray:
    inwards = {FEMUR_LEFT.name: -HIP_OFFSET_MM, FEMUR_RIGHT.name: HIP_OFFSET_MM}
    return np.mean([centre + np.array([inwards[name], 0, 0]) for name, centre in heads_mm.items()], axis=0)


def _bright_cluster(hu: np.ndarray, near_bone: np.ndarray) -> np.ndarray:
    """The paper's 3-means, on clipped values near the bones, where metal, air and the couch cannot drag it."""
    values, means = np.clip(hu[near_bone], -150, 400), np.array([-100.0, 40.0, 300.0])
    for _ in range(8):
        cluster = np.digitize(values, (means[1:] + means[:-1]) / 2)
        means = (np.bincount(cluster, values, 3) + means) / (np.bincount(cluster, minlength=3) + 1)
    return hu > (means[1] + means[2]) / 2


def _drop_specks(labels: np.ndarray, grid: Grid) -> None:
    pieces, _ = ndimage.label(labels)
    labels[(np.bincount(pieces.ravel()) * grid.voxel_ml < 3)[pieces]] = 0


def _floor_mm(labels: np.ndarray, hu: np.ndarray, grid: Grid, frame: Frame) -> float:
    lowest = []
    for bone in (LEFT_PELVIS, RIGHT_PELVIS):
        if (labels == bone.label).any():
            window = bounds(labels == bone.label)
            voxels = np.argwhere(largest_piece(labels[window] == bone.label)) + [s.start for s in window]
            heights_mm = frame.from_patient(grid.points_mm(voxels))[:, 2]
            k, j, i = voxels[heights_mm.argmin()]
            if k >= 2 and not np.isnan(hu[k - 2, j, i]):  # otherwise the scan ends before the bone does
                lowest.append(heights_mm.min() - BONE_SPACING_MM)  # the bone's tip is too thin to be labelled
    return float(np.clip(np.mean(lowest), -95, -55)) if lowest else _USUAL_FLOOR_MM
