"""How one click moves a border.

The border is the zero level of a distance map, and its error is taken to be a Gaussian process: alike at places that
are near each other and face the same way, known at the click, and zero at earlier clicks.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import cdist

from . import border
from .border import WORKING_MM, Patch, wendland
from .grid import Grid

P = {
    "r0": 22.0,
    "r1": 2.5,
    "rmax": 45.0,
    "turn": 0.35,
    "nsig": 4.0,
    "bias": 0.25,
    "smooth": 1.0,
    "ssig": 3.0,
    "img": 1.0,
    "isig": 1.5,
    "ridge": 0.02,
    "peak": 0.15,
    "edge": 2.0,
    "band": 5.0,
}


@dataclass(frozen=True)
class Request:
    click_mm: np.ndarray
    faces_mm: np.ndarray  # the organ's border as it is
    outline_mm: np.ndarray | None  # the point of the border that has to go to the click, if not the nearest
    held_mm: np.ndarray  # earlier clicks on this organ
    others_mm: np.ndarray  # and on its neighbours


def move_border(image: np.ndarray, labels: np.ndarray, grid: Grid, label: int, request: Request) -> None:
    click_mm = request.click_mm
    foot_mm = request.faces_mm[np.linalg.norm(request.faces_mm - click_mm, axis=1).argmin()]
    gap_mm = float(np.linalg.norm(foot_mm - click_mm))
    reach_mm = min(P["r0"] + P["r1"] * gap_mm, P["rmax"])
    near = grid.window([click_mm, foot_mm], reach_mm)
    organ = grid.window(np.vstack([request.faces_mm, click_mm]), 6 + min(gap_mm, 10) / 2)
    window = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(near, organ, strict=True))
    patch = Patch.around(click_mm, window, grid)
    share = patch.take(labels, label)
    if not share.min() < 0.5 < share.max():
        return
    before_mm = level_mm = border.distance_map_mm(share)
    points_mm = np.vstack([click_mm, request.held_mm, request.others_mm])
    if request.outline_mm is not None:
        radius_mm = 10 + 2.5 * float(np.linalg.norm(request.outline_mm - click_mm))
        level_mm = border.slide(level_mm, patch.grid, request.outline_mm, click_mm, radius_mm)

    normals = np.array(np.gradient(_blur(level_mm, P["nsig"]), WORKING_MM))
    normals /= np.maximum(np.linalg.norm(normals, axis=0), 0.3)
    point_normals = np.transpose([patch.at(component, points_mm) for component in normals])
    targets_mm = patch.at(before_mm, points_mm)
    targets_mm[0] = -P["bias"] * np.linalg.norm(point_normals[0] * grid.spacing_mm[::-1])
    index = grid.indices_zyx(points_mm)
    outward = np.where(index < 0.75, -1, 0) + np.where(index > np.array(grid.shape) - 1.75, 1, 0)
    on_edge = np.maximum(0, (outward * point_normals).sum(axis=1))
    if patch.at(level_mm, points_mm)[0] > 0:
        targets_mm[0] -= P["edge"] * on_edge[0] ** 2

    voxels_mm = np.indices(level_mm.shape, np.float32).reshape(3, -1).T * np.float32(WORKING_MM)
    offsets_mm = patch.offsets_mm(points_mm)
    path_mm = patch.offsets_mm(foot_mm) - offsets_mm[0]

    def features(places_mm: np.ndarray, facing: np.ndarray) -> np.ndarray:
        along = np.clip((places_mm - offsets_mm[0]) @ path_mm / max(gap_mm**2, 1e-6), 0, 1)
        return np.hstack([(places_mm - along[:, None] * path_mm) / reach_mm, P["turn"] * facing])

    def kernel(distance: np.ndarray) -> np.ndarray:
        return (1 - P["peak"]) * wendland(distance) + P["peak"] * wendland(3 * distance)

    known = features(offsets_mm, point_normals)
    everywhere = features(voxels_mm, normals.reshape(3, -1).T)
    distance = cdist(known[:1], everywhere)[0].astype(np.float32)
    free = (distance < 1) & (np.abs(level_mm.ravel()) < gap_mm + 8)
    covariance = kernel(cdist(everywhere[free], known).astype(np.float32))
    inverse = np.linalg.inv(kernel(cdist(known, known)) + P["ridge"] * np.eye(len(known)))
    influence = np.zeros(level_mm.size, np.float32)
    taper = np.minimum(1, 4 * (1 - distance[free]))
    influence[free] = covariance @ inverse[0] * taper
    influence = influence.reshape(level_mm.shape)
    freedom = np.zeros(level_mm.size, np.float32)
    freedom[free] = np.minimum(1, 3 * covariance[:, 0])
    freedom = freedom.reshape(level_mm.shape)

    def through(values_mm: np.ndarray) -> np.ndarray:
        return values_mm + influence * (targets_mm - patch.at(values_mm, points_mm))[0]

    start_mm = level_mm
    level_mm = through(level_mm)
    if P["smooth"]:
        once_mm = _blur(level_mm, P["ssig"])
        level_mm = through(level_mm + P["smooth"] * freedom * (2 * once_mm - _blur(once_mm, P["ssig"]) - level_mm))
    if P["img"]:
        odds = _log_odds(patch.take(image), level_mm, start_mm, freedom)
        level_mm = through(level_mm - P["img"] * min(1, gap_mm / 4) * freedom * _blur(odds, P["isig"]))
    for radius_mm in (12, 5):
        near_enough = patch.at(freedom, points_mm) > 0
        weights = np.linalg.solve(
            wendland(cdist(offsets_mm, offsets_mm) / radius_mm) + 0.01 * np.eye(len(points_mm)),
            (targets_mm - patch.at(level_mm, points_mm)) * near_enough,
        )
        level_mm.ravel()[free] += wendland(cdist(voxels_mm[free], offsets_mm) / radius_mm) @ weights
    patch.put(labels, label, before_mm, level_mm)


def _blur(values: np.ndarray, sigma_mm: float) -> np.ndarray:
    return ndimage.gaussian_filter(values, sigma_mm / WORKING_MM, mode="nearest", truncate=3)


def _log_odds(image: np.ndarray, level_mm: np.ndarray, start_mm: np.ndarray, weight: np.ndarray) -> np.ndarray:
    band = (np.abs(level_mm) < P["band"]) & (weight > 0)
    if not band.any():
        return np.zeros_like(image)
    bins = np.searchsorted(np.quantile(image[band], np.linspace(0, 1, 17)[1:-1]), image)
    counts = [np.bincount(bins[side], weight[side], 16) + 1 for side in (band & (level_mm < 0), band & (level_mm >= 0))]
    inside, outside = (ndimage.gaussian_filter1d(c / c.sum(), 1, mode="nearest") for c in counts)
    return np.clip(np.log(inside / outside), -3, 3).astype(np.float32)[bins]
