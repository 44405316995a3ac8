"""Whether a scan shows the whole of a structure."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from prostateseg.ct.pelvis import Pelvis
from prostateseg.ct.surfaces import Surface
from prostateseg.grid import Grid

_NEAR_EDGE_MM = 5.0  # the working grids' 3 mm steps can end a contour this far short of the scan's edge
_NEAR_PADDING_MM = 9.0  # tuned: the networks keep further from padding, which they take for the outside of the body
_LINE_SAMPLES = 16
_NO_TISSUE_HU = -900


def is_cut_off(name: str, surface: Surface, pelvis: Pelvis) -> bool:
    """Return whether a structure reaches the edge of the scan, of its field of view or of the searched region."""
    bones, inside = pelvis.bones, surface.field < 0
    border_mm = surface.grid.points_mm(np.argwhere(inside & ~ndimage.binary_erosion(inside)))
    points_mm = bones.frame.to_patient(border_mm)
    if _reaches_edge(points_mm, Grid.of(pelvis.image), _NEAR_EDGE_MM):
        return True
    if _meets_padding(_surroundings_mm(border_mm, pelvis), pelvis.image):
        return True
    if name not in bones.femurs:
        return _reaches_edge(points_mm, pelvis.grid_in_patient, 1)
    # Padding that lies askew to the array is still mostly air or less, which never borders a real femur.
    air = bones.frame.place(surface.grid).sample(bones.grid.image(bones.hu), extend=True) < _NO_TISSUE_HU
    return bool(air.any() and (ndimage.binary_dilation(inside, iterations=3) & air).any())


def _surroundings_mm(border_mm: np.ndarray, pelvis: Pelvis) -> np.ndarray:
    """Return points in the patient that lie a little way from a border in the frame, in each of six directions."""
    steps_mm = _NEAR_PADDING_MM * np.vstack([np.eye(3), -np.eye(3)])
    return pelvis.bones.frame.to_patient(border_mm[::5, None] + steps_mm).reshape(-1, 3)


def _meets_padding(points_mm: np.ndarray, image: sitk.Image) -> bool:
    """Return whether any point lies where the scanner saw nothing, whatever value it wrote there.

    Such padding has one value along a whole row, column or stack of the array. No line through a patient has.
    """
    voxels = sitk.GetArrayViewFromImage(image)
    indices = np.rint(Grid.of(image).indices_zyx(points_mm)).astype(int)
    indices = indices[((indices >= 0) & (indices < voxels.shape)).all(axis=1)]
    for axis, count in enumerate(voxels.shape):
        lines, others = np.moveaxis(voxels, axis, -1), np.delete(indices, axis, axis=1)
        samples = lines[others[:, :1], others[:, 1:], np.linspace(0, count - 1, _LINE_SAMPLES).astype(int)]
        if (samples == voxels[tuple(indices.T)][:, None]).all(axis=1).any():
            return True
    return False


def _reaches_edge(points_mm: np.ndarray, grid: Grid, within_mm: float) -> bool:
    indices = grid.indices_zyx(points_mm)
    clear = np.minimum(indices.min(axis=0), np.subtract(grid.shape, 1) - indices.max(axis=0))
    return bool((clear * grid.spacing_mm[::-1] < within_mm).any())
