"""A result as the worker hands it to Slicer: in the volume's voxel indices, which no transform changes."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import SimpleITK as sitk

from prostateseg.grid import Grid
from prostateseg.masks import Mask
from prostateseg.result import Flag, Plane, Result
from prostateseg.scene.worker.stack import Stack, matrix_of

FILE_NAME = "delivery.pickle"
_PLANE_SIDE_MM = 70


class Placed(NamedTuple):
    """An array, and the 4 × 4 matrix from its (x, y, z) indices to the volume's."""

    voxels: np.ndarray
    to_volume: np.ndarray

    @classmethod
    def of(cls, image: sitk.Image, stack: Stack) -> Self:
        """Return the part of an image that is not zero, on the stack's voxels."""
        gathered = stack.gather(image)
        return cls(sitk.GetArrayFromImage(gathered), matrix_of(Grid.of(gathered)))


@dataclass(frozen=True)
class Stored:
    """What a segmentation remembers of its run, through saving and reopening the scene."""

    flags: list[Flag]
    confidence: dict[str, float]
    provenance: dict[str, Any]
    model_name: str
    extents: dict[str, str]  # by TG-263 name: how far each organ reaches, as that model draws it
    axes: str | None
    axes_given: bool
    cut_off: list[str]
    planes: dict[str, list[list[float]]]  # three corners of each bone's plane, in the volume's (x, y, z) indices


@dataclass(frozen=True)
class Delivery:
    """All that the scene needs to show a result."""

    modality: str
    masks: dict[str, Mask]  # by TG-263 name
    tags: dict[str, dict[str, str]]  # likewise
    uncertainty: Placed | None
    bones: Placed | None
    stored: Stored

    @classmethod
    def of(cls, result: Result, stack: Stack, tags: dict[str, dict[str, str]], model_name: str) -> Self:
        """Return a result in the voxels of the stack that was contoured."""
        masks = {name: stack.gather_mask(roi.mask) for name, roi in result.organs.items()}
        images = (result.uncertainty, result.bones)
        uncertainty, bones = (None if image is None else Placed.of(image, stack) for image in images)
        stored = Stored(
            flags=result.flags,
            confidence=result.confidence,
            provenance=result.provenance,
            model_name=model_name,
            extents={name: roi.description for name, roi in result.organs.items()},
            axes=result.axes,
            axes_given=result.axes_given,
            cut_off=result.cut_off,
            planes={plane.name: _corners_xyz(plane, stack.grid) for plane in result.planes},
        )
        return cls(result.modality, masks, tags, uncertainty, bones, stored)


def _corners_xyz(plane: Plane, grid: Grid) -> list[list[float]]:
    across_mm = np.linalg.svd([plane.normal])[2][1:] * _PLANE_SIDE_MM / 2
    corners_mm = plane.centre_mm + np.array([[-1, -1], [1, -1], [-1, 1]]) @ across_mm
    return grid.indices_zyx(corners_mm)[:, ::-1].tolist()
