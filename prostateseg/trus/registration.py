"""Register the atlas to the new patient: the template rigidly, then each case deformably.

Both sides are known by their image and the outliner's estimate, never by a reference. So a case's reference arrives
as far from the patient's estimate as it was from its own, and carries the site's way of drawing with it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from prostateseg.trus.atlas import Case
from prostateseg.trus.block import Block, centred_axes
from prostateseg.trus.window import WINDOW_SHAPE, local_contrast

_STIFFNESS = 0.05
_DEMONS_STEPS, _DEMONS_SMOOTHING = 5, 1.5
_OUTLINE_CONTRAST = 1.5
_CENTRE = (np.array(WINDOW_SHAPE) - 1) / 2
_AXES = centred_axes(WINDOW_SHAPE, 1)
_COARSE_AXES = centred_axes(np.array(WINDOW_SHAPE) // 2, 2)  # demons works at half the resolution
_UNIT = np.eye(12).reshape(12, 3, 4)
_SHIFTS = _UNIT[3::4]
_TURNS = _UNIT[[1, 2, 6]] - _UNIT[[4, 8, 9]]


@dataclass(frozen=True)
class Target:
    """What registration needs of the new patient."""

    border: np.ndarray  # (n, 4): points near the estimated border, from the window's centre, each with a 1
    distances: np.ndarray  # their signed distances to it
    look: np.ndarray

    @classmethod
    def of(cls, patient: Case) -> Self:
        near = np.argwhere((np.abs(patient.outline) < 0.8) & patient.seen)[::7]
        border = np.column_stack([near - _CENTRE, np.ones(len(near))])
        return cls(border, patient.outline[tuple(near.T)], _look(patient))


def align_template(cases: list[Case], target: Target) -> np.ndarray:
    """The rigid motion, as a 3 × 4 matrix about the window's centre, from the patient to the cases' mean outline."""
    template = np.mean([case.outline for case in cases], axis=0)
    matrix = _fitted(template, target, np.eye(3, 4), np.concatenate([_SHIFTS, _TURNS]))
    left, _, right = np.linalg.svd(matrix[:, :3])
    return np.column_stack([left @ right, matrix[:, 3]])


def register(case: Case, target: Target, rigid: np.ndarray) -> Case:
    """The case on the patient's window, after an affine fit of the outlines and then demons on the images."""
    matrix = _fitted(case.outline, target, rigid, _UNIT)
    points = np.stack(np.meshgrid(*_COARSE_AXES, indexing="ij"))
    (moving,) = _sampled([_look(case)], _moved(matrix, points) / 2)
    demons = sitk.FastSymmetricForcesDemonsRegistrationFilter()
    demons.SetNumberOfIterations(_DEMONS_STEPS)
    demons.SetStandardDeviations(_DEMONS_SMOOTHING)
    demons.SetMaximumRMSError(0)
    demons.SetNumberOfThreads(1)  # the cases run side by side
    field = sitk.GetArrayFromImage(demons.Execute(*map(sitk.GetImageFromArray, (target.look, moving))))
    points = _moved(matrix, points + 2 * np.moveaxis(field, -1, 0)[::-1])
    # Only the image has detail that the coarse points would miss.
    (image,) = _sampled([case.image], np.stack([_refined(axis) for axis in points]))
    smooth = _sampled([case.log_odds, case.outline, case.seen, case.gland], points)
    log_odds, outline, seen, gland = map(_refined, smooth)
    return Case(image, log_odds, outline, seen > 0.5, gland)


def match_histogram(case: Case, patient: Case) -> np.ndarray:
    """The registered case's image with the patient's grey levels, judged in and around the gland."""
    around = (patient.seen & (patient.outline < 6))[::2, ::2, ::2]
    levels = np.linspace(0, 1, 17)
    own, wanted = (np.quantile(image[::2, ::2, ::2][around], levels) for image in (case.image, patient.image))
    return np.interp(case.image, own, wanted).astype(np.float32)


def _fitted(outline: np.ndarray, target: Target, start: np.ndarray, motions: np.ndarray) -> np.ndarray:
    """Gauss-Newton over the given motions, held gently to the start, to bring the border's points onto an outline."""
    moves = np.einsum("mij,nj->nmi", motions, target.border)
    stiffness = _STIFFNESS * np.diag((moves**2).sum(axis=(0, 2)))
    amounts = np.zeros(len(motions))
    for _ in range(5):
        points = target.border @ (start + np.tensordot(amounts, motions, 1)).T + _CENTRE
        probes = points + np.vstack([np.zeros(3), np.eye(3) / 2, -np.eye(3) / 2])[:, None]
        values = ndimage.map_coordinates(outline, np.moveaxis(probes, -1, 0), order=1, mode="nearest")
        slopes = np.einsum("in,nmi->nm", values[1:4] - values[4:], moves)
        pull = slopes.T @ (values[0] - target.distances) + stiffness @ amounts
        amounts -= np.linalg.solve(slopes.T @ slopes + stiffness, pull)
    return start + np.tensordot(amounts, motions, 1)


def _moved(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return np.tensordot(matrix[:, :3], points, 1) + matrix[:, 3, None, None, None]


def _sampled(arrays: list[np.ndarray], points: np.ndarray) -> list[np.ndarray]:
    """Each array at points (3, ...), which count voxels from its centre."""
    indices = points + (np.array(arrays[0].shape)[:, None, None, None] - 1) / 2
    return [ndimage.map_coordinates(array, indices, np.float32, order=1, mode="nearest") for array in arrays]


def _refined(coarse: np.ndarray) -> np.ndarray:
    return Block(coarse, _COARSE_AXES).at(_AXES).values


def _look(case: Case) -> np.ndarray:
    """What demons compares: local contrast, on a step at the estimated border."""
    return (
        Block(local_contrast(case.image) + _OUTLINE_CONTRAST * np.tanh(case.outline / 3), _AXES).at(_COARSE_AXES).values
    )
