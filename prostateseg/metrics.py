"""How well contours agree with a reference. docs/commissioning.md defines each score.

A surface is the set of faces between a mask's voxels and the others, each weighted by its area, so that thick slices
do not bias the distances.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial import KDTree

from prostateseg.grid import Grid, bounds, even_directions, with_axes
from prostateseg.structures import PROSTATE, RECTUM, STRUCTURES

TOLERANCE_MM = 2.0  # for surface Dice and added path length
MARGIN_MM = 5.0  # a usual planning margin; it is in the name of a score
RAYS = 1000
RAY_STEP_MM = 0.2

Scores = dict[str, float]  # a score that is undefined, such as a distance to nothing, is left out
type Contours = sitk.Image | Mapping[str, sitk.Image]  # a label map, or masks by structure name


def masks_of(contours: Contours) -> dict[str, sitk.Image]:
    """Return the structures that are not empty, as masks by name."""
    if isinstance(contours, sitk.Image):
        contours = {structure.name: contours == structure.label for structure in STRUCTURES}
    return {name: mask for name, mask in contours.items() if sitk.GetArrayViewFromImage(mask).any()}


def dice(mask: np.ndarray, reference: np.ndarray) -> float:
    """Return the Dice of two boolean arrays on one grid, which is 1 if both are empty."""
    total = np.count_nonzero(mask) + np.count_nonzero(reference)
    return 2 * np.count_nonzero(mask & reference) / total if total else 1.0


def score(
    contours: Contours, reference: Contours, tolerance_mm: float = TOLERANCE_MM, axes: str | None = None
) -> dict[str, Scores]:
    """Score contours against a reference.

    Parameters
    ----------
    contours, reference : SimpleITK.Image or mapping of str to SimpleITK.Image
        Each is a label map, or masks by structure name. They are compared on the reference's voxels.
    tolerance_mm : float
        How far apart two surfaces may lie and still agree, for surface Dice and added path length.
    axes : str, optional
        Where the reference's i, j and k point in the patient, such as "LPS", if its own direction does not say.

    Returns
    -------
    dict of str to dict
        The scores of each structure that the reference has. One that the contours lack gets a Dice of 0, and a
        score that is undefined is left out.
    """
    masks, scores = masks_of(contours), {}
    for name, truth in masks_of(reference).items():
        mask = masks[name] if name in masks else truth * 0
        scores[name] = _score_structure(name, *_upright_crops(mask, truth, axes), tolerance_mm)
    return scores


def corners_mm(mask: sitk.Image) -> np.ndarray:
    """Return the eight corners of the box around a mask that is not empty."""
    return Grid.of(mask).crop(bounds(sitk.GetArrayViewFromImage(mask))).corners_mm()


def _upright_crops(
    mask: sitk.Image, reference: sitk.Image, axes: str | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return both masks, cropped and indexed (superior, posterior, left), and the spacing along those axes."""
    grid = Grid.of(reference)
    truth = sitk.GetArrayViewFromImage(reference)
    if Grid.of(mask).matches(grid):
        found = sitk.GetArrayViewFromImage(mask)
    else:
        grid = _around_both(mask, reference)
        found, truth = (grid.sample(image, interpolator=sitk.sitkNearestNeighbor) for image in (mask, reference))
    window = bounds(np.logical_or(found, truth))
    crops = [
        sitk.DICOMOrient(with_axes(grid.crop(window).image(array[window] != 0), axes), "LPS")
        for array in (found, truth)
    ]
    return (
        sitk.GetArrayFromImage(crops[0]) > 0,
        sitk.GetArrayFromImage(crops[1]) > 0,
        Grid.of(crops[1]).spacing_mm[::-1],
    )


def _around_both(mask: sitk.Image, reference: sitk.Image) -> Grid:
    """Return the reference's voxels around both, carried on past its edge: a cropped reference must hide no excess."""
    grid = Grid.of(reference)
    if not sitk.GetArrayViewFromImage(mask).any() or 0 in grid.crop(grid.window(corners_mm(mask))).shape:
        return grid
    indices = grid.indices_zyx(np.vstack([corners_mm(mask), corners_mm(reference)]))
    room = max(mask.GetSpacing()) / grid.spacing_mm[::-1]  # for the outer half of the mask's last voxels
    low, high = np.floor(indices.min(axis=0) - room).astype(int), np.ceil(indices.max(axis=0) + room).astype(int)
    return grid.crop(tuple(map(slice, low.tolist(), (high + 1).tolist())))


def _score_structure(
    name: str, mask: np.ndarray, reference: np.ndarray, spacing_mm: np.ndarray, tolerance_mm: float
) -> Scores:
    found, wanted, shared = (np.count_nonzero(array) for array in (mask, reference, mask & reference))
    voxel_ml = np.prod(spacing_mm) / 1000
    scores = {
        "dice": dice(mask, reference),
        "overlap_error": 1 - shared / (found + wanted - shared),  # the ultrasound paper's equation 2
        "volume_ml": found * voxel_ml,
        "reference_volume_ml": wanted * voxel_ml,
        "volume_error_percent": 100 * (found - wanted) / wanted,
        "v_d": shared / wanted,
        "surface_dice": 0.0,
        "added_path_mm": _added_path_mm(mask, reference, spacing_mm, tolerance_mm),
    }
    scores |= _coverage_scores(mask, reference, spacing_mm)
    if found:
        scores["v_fa"] = 1 - shared / found
        scores |= _surface_scores(_Surface.of(mask, spacing_mm), _Surface.of(reference, spacing_mm), tolerance_mm)
        scores |= _ray_scores(mask, reference, spacing_mm)
        scores |= _end_scores(mask, reference, spacing_mm)
        scores |= _common_slice_scores(mask, reference, spacing_mm, tolerance_mm)
        if name in (PROSTATE.name, RECTUM.name):
            towards_wall = np.s_[:, :: -1 if name == PROSTATE.name else 1]
            scores |= _wall_scores(mask[towards_wall], reference[towards_wall], spacing_mm)
    return {key: float(value) for key, value in scores.items()}


@dataclass(frozen=True)
class _Surface:
    points_mm: np.ndarray  # the centre of each face, (z, y, x)
    areas_mm2: np.ndarray

    @classmethod
    def of(cls, mask: np.ndarray, spacing_mm: np.ndarray, axes: tuple[int, ...] = (0, 1, 2)) -> "_Surface":
        """Return the faces that look along the given axes."""
        points, areas = [], []
        for axis in axes:
            faces = np.argwhere(np.diff(mask, axis=axis, prepend=False, append=False))
            points.append((faces - 0.5 * np.eye(3)[axis]) * spacing_mm)
            areas.append(np.full(len(faces), np.prod(spacing_mm) / spacing_mm[axis]))
        return cls(np.concatenate(points), np.concatenate(areas))


def _nearest_mm(points_mm: np.ndarray, targets_mm: np.ndarray, limit_mm: float = np.inf) -> np.ndarray:
    tree = KDTree(targets_mm, leafsize=32, balanced_tree=False, compact_nodes=False)
    return tree.query(points_mm, distance_upper_bound=limit_mm)[0]


def _surface_scores(surface: _Surface, reference: _Surface, tolerance_mm: float) -> Scores:
    """Return the scores of the distances of each surface to the other, pooled."""
    a, b = surface.points_mm, reference.points_mm
    distances_mm = np.concatenate([_nearest_mm(a, b), _nearest_mm(b, a)])
    areas = np.concatenate([surface.areas_mm2, reference.areas_mm2])
    return {
        "surface_dice": np.average(distances_mm <= tolerance_mm + 1e-6, weights=areas),
        "mean_distance_mm": np.average(distances_mm, weights=areas),
        "rms_distance_mm": np.sqrt(np.average(distances_mm**2, weights=areas)),
        "distance_95_mm": np.quantile(distances_mm, 0.95, weights=areas, method="inverted_cdf"),
        "max_distance_mm": distances_mm.max(),
    }


def _added_path_mm(mask: np.ndarray, reference: np.ndarray, spacing_mm: np.ndarray, tolerance_mm: float) -> float:
    """Return how much of the reference's outline would have to be drawn, slice by slice."""
    apart_mm = np.array([2 * tolerance_mm + 1, *spacing_mm[1:]])  # so that no outline counts for another slice
    have, need = (_Surface.of(array, apart_mm, axes=(1, 2)) for array in (mask, reference))
    missing = np.isinf(_nearest_mm(need.points_mm, have.points_mm, tolerance_mm + 1e-6))
    return need.areas_mm2[missing].sum() / apart_mm[0]


def _ray_scores(mask: np.ndarray, reference: np.ndarray, spacing_mm: np.ndarray) -> Scores:
    """Return the CT paper's d_s: the gap between the surfaces along even rays from the reference's centroid."""
    directions = (even_directions(RAYS) / spacing_mm).T
    centre = np.argwhere(reference).mean(axis=0)
    reach_mm = np.linalg.norm((np.maximum(centre, mask.shape - centre) + 1) * spacing_mm)
    radii_mm = np.arange(0, reach_mm, RAY_STEP_MM)
    samples = 1 + centre[:, None, None] + directions[:, :, None] * radii_mm
    inside = [ndimage.map_coordinates(np.pad(a, 1), samples, np.float32, order=1) >= 0.5 for a in (mask, reference)]
    meets_both = inside[0].any(axis=1) & inside[1].any(axis=1)
    if not meets_both.any():
        return {}
    exits = [ray[meets_both, ::-1].argmax(axis=1) for ray in inside]
    gaps_mm = np.abs(exits[0] - exits[1]) * RAY_STEP_MM
    return {"ray_mean_mm": gaps_mm.mean(), "ray_median_mm": np.median(gaps_mm), "ray_max_mm": gaps_mm.max()}


def _end_scores(mask: np.ndarray, reference: np.ndarray, spacing_mm: np.ndarray) -> Scores:
    """Return how far the contours reach beyond the reference's ends. The prostate's bottom is its apex."""
    found, wanted = bounds(mask)[0], bounds(reference)[0]
    return {
        "bottom_error_mm": (wanted.start - found.start) * spacing_mm[0],
        "top_error_mm": (found.stop - wanted.stop) * spacing_mm[0],
    }


def _coverage_scores(mask: np.ndarray, reference: np.ndarray, spacing_mm: np.ndarray) -> Scores:
    """Return what Dice hides: how much of each third of the reference's length is covered, and what a margin misses."""
    levels = bounds(reference)[0]
    covered, wanted = (array[levels].sum(axis=(1, 2)) for array in (mask & reference, reference))
    edges = np.linspace(0, len(wanted), 4)  # a slice that straddles two thirds counts towards both
    thirds = [
        np.diff(np.interp(edges, np.arange(len(wanted) + 1), np.append(0, n.cumsum()))) for n in (covered, wanted)
    ]
    names = ("bottom_third_covered", "middle_third_covered", "top_third_covered")
    scores = {name: part / whole for name, part, whole in zip(names, *thirds, strict=True) if whole}
    beyond = ndimage.distance_transform_edt(~mask, spacing_mm)[reference] > MARGIN_MM if mask.any() else reference
    return scores | {"beyond_5_mm_ml": np.count_nonzero(beyond) * np.prod(spacing_mm) / 1000}


def _wall_scores(mask: np.ndarray, reference: np.ndarray, spacing_mm: np.ndarray) -> Scores:
    """Return the mean overshoot towards row 0, across the middle half of the reference's width."""
    width = bounds(reference)[2]
    quarter = (width.stop - width.start) // 4
    mask, reference = (array[:, :, width.start + quarter : width.stop - quarter] for array in (mask, reference))
    both = mask.any(axis=1) & reference.any(axis=1)
    if not both.any():
        return {}
    return {"rectal_wall_error_mm": (reference.argmax(axis=1) - mask.argmax(axis=1))[both].mean() * spacing_mm[1]}


def _common_slice_scores(
    mask: np.ndarray, reference: np.ndarray, spacing_mm: np.ndarray, tolerance_mm: float
) -> Scores:
    """Return the scores that do not depend on where each contour starts and stops."""
    common = mask.max(axis=(1, 2), keepdims=True) & reference.max(axis=(1, 2), keepdims=True)
    if not common.any():
        return {}
    mask, reference = mask & common, reference & common
    sides = (_Surface.of(array, spacing_mm, axes=(1, 2)) for array in (mask, reference))
    distances = _surface_scores(next(sides), next(sides), tolerance_mm)
    return {
        "common_dice": dice(mask, reference),
        "common_mean_distance_mm": distances["mean_distance_mm"],
        "common_distance_95_mm": distances["distance_95_mm"],
    }
