"""How one click moves a border.

The border is the zero level of a distance map, and its error is taken to be a Gaussian process: alike at places that
are near each other and face the same way, known at the click, and zero at earlier clicks. Where the click has shown the
border to be wrong, it is also drawn towards a known shape, smoothed, and fitted to the image.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import cdist

from prostateseg import radii
from prostateseg.correct import border
from prostateseg.correct.border import WORKING_MM, Patch, wendland
from prostateseg.grid import Grid, Window, bounds, overlap

REACH_MM = 40.0  # nothing moves that is further from the line between the click and the border
HOLD_MM = 12.0  # how much of the border around it a click keeps in place

# The numbers from here on are tuned, with the simulated reviewer of docs/correcting.md.
_WIDTH_MM = 5.0  # of the moved area, and more for each millimetre that the border was off
_WIDER_OUT, _WIDER_IN, _WIDEST_AT_MM = 0.8, 1.1, 12
_PEAK_OUT, _PEAK_IN = 0.3, 0.15  # the share of a move that stays close to the click: what was missed is often a corner
_PEAK_NARROWER = 3
_THICK_OUT, _THICK_IN = 0.6, 0.3  # contours change more across thick slices than within one, by this power of thickness
_THICKNESS_RANGE_MM = (1, 3)
_TURN = 0.9  # in widths, how far apart two places count for each radian between their normals
_CLICK_NOISE, _MOST_OVERSHOOT = 0.02, 0.1  # the process's own variance is 1
_LEAST_REACH_MM, _FADE_MM = 26, 10  # a move fades out over the last of its reach
_AVERTED_COSINE = 0.6  # a border that faces this far away from the click's does not move
_FREE_FROM = 0.25  # the covariance with the click above which the border is wholly free
_SHAPE, _SMOOTHING, _MM_PER_LOG_ODDS = 0.5, 0.8, 0.6  # how hard each of the three pulls
_SHAPE_BLUR_MM, _BORDER_BLUR_MM, _ODDS_BLUR_MM, _NORMAL_BLUR_MM = 2, 3, 1.5, 4
_LEAST_SLOPE = 0.3  # of the distance map; where it is flatter, as in an organ's middle, normals shrink
_WRONG_MM = 5.0  # a click nearer to the border than this is a nudge, and frees it less
_ROOM_MM, _MOST_GROWTH_MM = 5, 5  # around the organ, always and for a click outside it
_SHAPE_SLACK_MM = 2  # how much further than the click the known shape may move the border
_MOVED_BAND_MM, _PINNED_BAND_MM = 7, 8  # how far from the border the distance map is kept up
_PIN_RADII_MM, _PIN_NOISE = (HOLD_MM, 5), 0.01
_INSIDE_VOXELS = 0.25  # a click is aimed a little inside, or one on a tip would be left with no voxel
_ISLAND_ML = 1.0
_BAND_MM = 5.0  # on either side of the border, where its grey levels are learned
_GREY_BINS, _MOST_LOG_ODDS = 16, 3


@dataclass(frozen=True)
class Request:
    """One click, with what is known around it."""

    click_mm: np.ndarray
    foot_mm: np.ndarray  # the nearest point of the border
    outline_mm: np.ndarray | None  # the point of the border that has to go to the click, if not the nearest
    held_mm: np.ndarray  # earlier clicks, on this organ or a neighbour
    organ_mm: np.ndarray  # the corners of the organ's bounding box
    misfit: radii.Misfit | None

    @property
    def gap_mm(self) -> float:
        return float(np.linalg.norm(self.foot_mm - self.click_mm))


def move_border(image: np.ndarray, labels: np.ndarray, grid: Grid, label: int, request: Request) -> None:
    """Move the border of a label, in place, to within the working grid's accuracy of the click."""
    near = grid.window([request.click_mm, request.foot_mm], REACH_MM)
    room_mm = _ROOM_MM + min(request.gap_mm / 2, _MOST_GROWTH_MM)
    organ = grid.window(np.vstack([request.organ_mm, request.click_mm]), room_mm)
    window = overlap(near, organ)
    patch = Patch.around(request.click_mm, window, grid)
    share = patch.take(labels, label)
    if not share.min() < 0.5 < share.max():
        return
    before_mm = level_mm = border.distance_map_mm(share)
    if request.outline_mm is not None:
        radius_mm = _FADE_MM + border.SLIDE_REACH * float(np.linalg.norm(request.outline_mm - request.click_mm))
        level_mm = border.slide(level_mm, patch.grid, request.outline_mm, request.click_mm, radius_mm)

    spread = _Spread.of(patch, level_mm, request)
    points_mm = np.vstack([request.click_mm, request.held_mm])
    targets_mm = patch.at(before_mm, points_mm)
    targets_mm[0] = -_INSIDE_VOXELS * np.linalg.norm(spread.normal * grid.spacing_mm[::-1])

    def through_click(values_mm: np.ndarray) -> np.ndarray:
        return values_mm + spread.influence * (targets_mm - patch.at(values_mm, points_mm))[0]

    if request.misfit is not None:
        level_mm = level_mm + _SHAPE * spread.freedom * _excess_mm(patch, spread.freedom > 0, request.misfit, request)
    level_mm = through_click(level_mm)
    blurred_mm = _blur(level_mm, _BORDER_BLUR_MM)
    smooth_mm = 2 * blurred_mm - _blur(blurred_mm, _BORDER_BLUR_MM)  # one blur alone would shrink the organ
    level_mm = through_click(level_mm + _SMOOTHING * spread.freedom * (smooth_mm - level_mm))
    odds = _log_odds(patch.take(image), level_mm, spread.freedom)
    level_mm = through_click(level_mm - _MM_PER_LOG_ODDS * spread.freedom * _blur(odds, _ODDS_BLUR_MM))
    _interpolate(patch, level_mm, points_mm, targets_mm)
    part, part_grid = labels[window], grid.crop(window)
    coarse, coarse_grid = border.thinned(part, part_grid)
    was = coarse == label
    patch.put(labels, label, before_mm, level_mm)
    # Looked for on the coarse view, and then changed on the scan's own voxels, of which there can be 50 times as many.
    for box, inside in _islands(coarse == label, was, coarse_grid, points_mm):
        around = part[part_grid.window(coarse_grid.crop(box).corners_mm())]
        pieces = ndimage.label((around == label) == inside)[0]
        around[_enclosed(pieces)[pieces]] = 0 if inside else label


@dataclass(frozen=True)
class _Spread:
    """What a click says about each voxel of a patch."""

    influence: np.ndarray  # the share of the click's move that it takes
    freedom: np.ndarray  # from 0, where the border is trusted, to 1, where shape and image may draw it afresh
    normal: np.ndarray  # at the click

    @classmethod
    def of(cls, patch: Patch, level_mm: np.ndarray, request: Request) -> Self:
        gap_mm, points_mm = request.gap_mm, np.vstack([request.click_mm, request.held_mm])
        normals = np.array(np.gradient(_blur(level_mm, _NORMAL_BLUR_MM), WORKING_MM))
        normals /= np.maximum(np.linalg.norm(normals, axis=0), _LEAST_SLOPE)
        inwards = patch.at(level_mm, points_mm)[0] < 0
        # Near the middle of an organ, a click faces no way of its own.
        facing_mm = [(request.click_mm + request.foot_mm) / 2 if inwards else request.click_mm, *request.held_mm]
        point_normals = np.transpose([patch.at(component, np.array(facing_mm)) for component in normals])

        wider, peak = (_WIDER_IN, _PEAK_IN) if inwards else (_WIDER_OUT, _PEAK_OUT)
        narrower = np.clip(patch.scan_grid.spacing_mm[::-1], *_THICKNESS_RANGE_MM) ** (
            _THICK_IN if inwards else _THICK_OUT
        )
        widths_mm = (_WIDTH_MM + wider * min(gap_mm, _WIDEST_AT_MM)) / narrower
        start_mm, end_mm = patch.offsets_mm(np.array([request.click_mm, request.foot_mm]))

        def off_path_mm(places_mm: np.ndarray) -> np.ndarray:
            along = (places_mm - start_mm) @ (end_mm - start_mm) / max(gap_mm**2, 1e-6)
            return places_mm - start_mm - np.outer(np.clip(along, 0, 1), end_mm - start_mm)

        known = np.hstack([off_path_mm(patch.offsets_mm(points_mm)) / widths_mm, _TURN * point_normals])

        def covariance(features: np.ndarray) -> np.ndarray:
            squares = cdist(features, known, "sqeuclidean").astype(np.float32)
            return (1 - peak) * np.exp(-squares / 2) + peak * np.exp(-(_PEAK_NARROWER**2) * squares / 2)

        band = np.abs(level_mm) < gap_mm + _MOVED_BAND_MM
        places_mm, facing = np.argwhere(band) * np.float32(WORKING_MM), normals[:, band].T
        away_mm = off_path_mm(places_mm)
        reach_mm = min(_LEAST_REACH_MM + 2 * gap_mm, REACH_MM - WORKING_MM)
        in_reach = _fade((reach_mm - np.linalg.norm(away_mm, axis=1)) / _FADE_MM)
        within = in_reach * _fade(1 + facing @ point_normals[0] / _AVERTED_COSINE)
        alike = covariance(np.hstack([away_mm / widths_mm, _TURN * facing]))
        weights = np.linalg.inv(covariance(known) + _CLICK_NOISE * np.eye(len(known)))[0]
        from_held_mm = cdist(places_mm, patch.offsets_mm(request.held_mm)).min(axis=1, initial=HOLD_MM)
        unheld = 1 - wendland(from_held_mm / HOLD_MM)

        influence, freedom = np.zeros((2, *level_mm.shape), np.float32)
        influence[band] = within * np.clip(alike @ weights, -_MOST_OVERSHOOT, 1)
        freedom[band] = within * unheld * np.minimum(1, alike[:, 0] / _FREE_FROM) * min(1, gap_mm / _WRONG_MM)
        return cls(influence, freedom, point_normals[0])


def _excess_mm(patch: Patch, where: np.ndarray, misfit: radii.Misfit, request: Request) -> np.ndarray:
    """Return how far the border stands out from the known shape, up to about what the click found."""
    rays = np.argwhere(where).astype(np.float32) * np.float32(WORKING_MM) - patch.offsets_mm(misfit.centre_mm)
    excess_mm = np.zeros(where.shape, np.float32)
    directions = radii.DIRECTIONS.T.astype(np.float32)
    nearest = [(some @ directions).argmax(axis=1) for some in np.array_split(rays, len(where))]  # to stay in the cache
    excess_mm[where] = misfit.excess_mm[np.concatenate(nearest)]
    most_mm = request.gap_mm + _SHAPE_SLACK_MM
    return _blur(np.clip(excess_mm, -most_mm, most_mm), _SHAPE_BLUR_MM)


def _log_odds(image: np.ndarray, level_mm: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the log odds that each voxel is the organ's, by the grey levels on either side of the border."""
    band, count = (np.abs(level_mm) < _BAND_MM) & (weight > 0), _GREY_BINS
    if not band.any():
        return np.zeros_like(image)
    bins = np.searchsorted(np.quantile(image[band], np.arange(1, count) / count), image)
    sides = band & (level_mm < 0), band & (level_mm >= 0)
    histograms = (np.bincount(bins[side], weight[side], count) + 1 for side in sides)
    inside, outside = (ndimage.gaussian_filter1d(each / each.sum(), 1, mode="nearest") for each in histograms)
    return np.clip(np.log(inside / outside), -_MOST_LOG_ODDS, _MOST_LOG_ODDS).astype(np.float32)[bins]


def _interpolate(patch: Patch, level_mm: np.ndarray, points_mm: np.ndarray, targets_mm: np.ndarray) -> None:
    """Bring the distance map to its target at every point, in place, with small bumps and then with smaller ones."""
    band = np.abs(level_mm) < _PINNED_BAND_MM
    offsets_mm = patch.offsets_mm(points_mm)
    between_mm, around_mm = cdist(offsets_mm, offsets_mm), cdist(np.argwhere(band) * WORKING_MM, offsets_mm)
    for radius_mm in _PIN_RADII_MM:
        bumps = wendland(between_mm / radius_mm) + _PIN_NOISE * np.eye(len(points_mm))
        heights_mm = np.linalg.solve(bumps, targets_mm - patch.at(level_mm, points_mm))
        level_mm[band] += wendland(around_mm / radius_mm) @ heights_mm


def _islands(mask: np.ndarray, was: np.ndarray, grid: Grid, clicks_mm: np.ndarray) -> Iterator[tuple[Window, bool]]:
    """Yield a box around each small island (True) and hole (False) that the move made, unless a click is on it."""
    moved = ndimage.binary_dilation(mask != was)
    for inside in (True, False):
        pieces = ndimage.label(mask == inside)[0]
        is_new = _enclosed(pieces)
        is_new &= np.bincount(pieces[moved], minlength=len(is_new)) > 0
        for click_mm in clicks_mm:
            is_new[pieces[grid.window([click_mm])]] = False
        for piece in (pieces == number for number in np.flatnonzero(is_new)):
            if np.count_nonzero(piece) * grid.voxel_ml < _ISLAND_ML:
                yield bounds(piece, margin=1), inside


def _enclosed(pieces: np.ndarray) -> np.ndarray:
    """Say for each numbered piece whether it keeps clear of the array's sides, beyond which it might go on."""
    enclosed = np.arange(pieces.max() + 1) > 0
    for axis in range(3):
        enclosed[pieces.take([0, -1], axis)] = False
    return enclosed


def _blur(values: np.ndarray, sigma_mm: float) -> np.ndarray:
    return ndimage.gaussian_filter(values, sigma_mm / WORKING_MM, mode="nearest", truncate=3)


def _fade(fraction: np.ndarray) -> np.ndarray:
    """Return a smooth step from 0 to 1."""
    fraction = np.clip(fraction, 0, 1)
    return fraction * fraction * (3 - 2 * fraction)
