"""A rounded organ's shape as its radius in every direction. Models keep these, and click correction reads them."""

import numpy as np
from scipy import ndimage

from .grid import Grid, bounds
from .structures import BLADDER, PROSTATE

ROUNDED = (PROSTATE.name, BLADDER.name)
RAY_STEP_MM = 0.5


def spread_directions(count: int) -> np.ndarray:
    """Unit vectors spread evenly over the sphere, along a golden-angle spiral."""
    turn, height = np.arange(count) * np.pi * (3 - np.sqrt(5)), 1 - (2 * np.arange(count) + 1) / count
    ring = np.sqrt(1 - height**2)
    return np.column_stack([ring * np.cos(turn), ring * np.sin(turn), height])


DIRECTIONS = spread_directions(300)  # part of the model format


def measure(mask: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The centroid of a mask that is not empty, and how many millimetres of it lie along each of the DIRECTIONS."""
    window = bounds(mask)
    mask, grid = mask[window], grid.crop(window)
    centre_mm = grid.points_mm(np.argwhere(mask).mean(axis=0))
    steps_mm = np.arange(RAY_STEP_MM / 2, np.linalg.norm(grid.corners_mm() - centre_mm, axis=1).max(), RAY_STEP_MM)
    indices = grid.indices_zyx(centre_mm + DIRECTIONS[:, None] * steps_mm[:, None])
    inside = ndimage.map_coordinates(np.pad(mask, 1), np.moveaxis(indices + 1, -1, 0), np.float32, order=1)
    return centre_mm, np.maximum(inside.sum(axis=1), 1) * RAY_STEP_MM


def record(organ: str, mask: np.ndarray, grid: Grid) -> dict[str, np.ndarray]:
    """What a training case's record keeps of one organ for click correction."""
    return {f"{organ}/radii_mm": measure(mask, grid)[1].astype(np.float32)} if organ in ROUNDED and mask.any() else {}
