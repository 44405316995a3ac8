"""One ROI's contours as a mask on a scan, with an account of whatever the mask cannot hold."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from pydicom.dataset import Dataset

from prostateseg.errors import InputError
from prostateseg.grid import Grid
from prostateseg.io.contours.datasets import contour_text
from prostateseg.io.contours.outlines import fill
from prostateseg.masks import EMPTY, Mask
from prostateseg.result import Loss
from prostateseg.scan import POSITION_TOLERANCE_MM, Scan

XOR, INTERPOLATED = "CLOSEDPLANAR_XOR", "INTERPOLATED_PLANAR"  # the second is a vendor's, and no term of DICOM's
_CLOSED = ("CLOSED_PLANAR", XOR, INTERPOLATED)


class Contour(NamedTuple):
    """One contour, as points in the patient."""

    kind: str  # its geometric type
    points_mm: np.ndarray

    @classmethod
    def of(cls, contour: Dataset) -> Self:
        """Read an item of a Contour Sequence. Raises ValueError if it is damaged."""
        text = contour_text(contour)
        points_mm = np.array([float(value) for value in text.split(b"\\")] if text else []).reshape(-1, 3)
        if len(points_mm) < int(contour.get("NumberOfContourPoints") or 0) or not np.isfinite(points_mm).all():
            raise ValueError
        offset_mm = np.array(contour.get("ContourOffsetVector") or 0, float)
        return cls(str(contour.ContourGeometricType).strip().upper(), points_mm + offset_mm)


def rasterised(contours: Sequence[Contour], scan: Scan, subject: str) -> Mask:
    """Return the voxels inside the closed contours. Each plane takes what is on the nearest slice or contoured plane.

    Refuses contours that cannot have been drawn on this scan. `subject` names them.
    """
    closed = _closed(contours)
    if not closed:
        return EMPTY
    grid, normal, slices_mm = Grid.of(scan.image), scan.normal, scan.slice_levels_mm()
    if max(np.ptp(each.points_mm @ normal) for each in closed) > max(grid.spacing_mm[2] / 2, POSITION_TOLERANCE_MM):
        raise InputError(f"{subject} is not drawn parallel to the scan's slices. Give the scan that it was drawn on.")
    levels_mm = _levels_mm(closed, scan)
    in_order = np.sort(levels_mm)
    contoured_mm = in_order[np.diff(in_order, prepend=-np.inf) > min(POSITION_TOLERANCE_MM, grid.spacing_mm[2] / 2)]
    apart_mm = np.abs(slices_mm[:, None] - contoured_mm)
    window = grid.window(np.concatenate([each.points_mm for each in closed]), np.diff(slices_mm).max())
    part = grid.crop(window)
    within = (contoured_mm > slices_mm[0] - 1) & (contoured_mm < slices_mm[-1] + 1)
    if scan.series is None:  # then nothing else ties the contours to the scan
        if not (min(part.shape) and within.any()):
            raise InputError(f"{subject} lies outside the scan. Give the scan that it was drawn on.")
        if np.median(apart_mm.min(axis=0)[within]) > POSITION_TOLERANCE_MM:
            raise InputError(f"{subject} does not lie on the scan's slices. Give the scan that it was drawn on.")
    if not min(part.shape):
        return EMPTY

    reach_mm = np.minimum(np.diff(slices_mm, prepend=-np.inf), np.diff(slices_mm, append=np.inf)) / 2
    bare_mm = slices_mm[apart_mm.min(axis=1) > reach_mm + 1e-6]
    nearest = np.abs(scan.grid_levels_mm()[window[0], None] - np.concatenate([contoured_mm, bare_mm])).argmin(axis=1)
    planes = np.searchsorted(contoured_mm, levels_mm, side="right") - 1
    voxels, exclusive = np.zeros(part.shape, bool), any(each.kind == XOR for each in closed)
    for plane in np.unique(nearest[nearest < len(contoured_mm)]):
        polygons = [part.indices_zyx(closed[n].points_mm)[:, :0:-1] for n in np.flatnonzero(planes == plane)]
        fillings = [fill([polygon], part.shape[1:]) for polygon in polygons] if exclusive else None
        voxels[nearest == plane] = np.logical_xor.reduce(fillings) if fillings else fill(polygons, part.shape[1:])
    return Mask.of(voxels, window)


def losses(contours: Sequence[Contour], scan: Scan) -> Iterator[Loss]:
    """Say what of the contours is not in their mask as it was drawn."""
    if open_count := sum(each.kind not in _CLOSED for each in contours):
        yield Loss("incomplete", f"{open_count} of its contours, which are points or open lines")
    closed = _closed(contours)
    if not closed:
        return
    grid, slices_mm, levels_mm = Grid.of(scan.image), scan.slice_levels_mm(), _levels_mm(closed, scan)
    steps_mm = np.diff(slices_mm)
    beyond = (levels_mm < slices_mm[0] - steps_mm[0] / 2) | (levels_mm > slices_mm[-1] + steps_mm[-1] / 2)
    pixels = [grid.indices_zyx(each.points_mm)[:, 1:] for each in closed]
    beside = np.array([each.min() < -1.5 or (each - grid.shape[1:]).max() > 0.5 for each in pixels])
    if (beyond | beside).any():
        yield Loss("cut_off", f"{np.sum(beyond | beside)} of its contours, which reach beyond the scan")
    between = ~beyond & (np.abs(slices_mm[:, None] - levels_mm).min(axis=0) > steps_mm.min() / 4)
    if between.any():
        yield Loss("incomplete", f"the true level of {between.sum()} of its contours, which lie between the slices")


def _closed(contours: Sequence[Contour]) -> list[Contour]:
    return [each for each in contours if each.kind in _CLOSED and len(each.points_mm) > 2]


def _levels_mm(contours: Sequence[Contour], scan: Scan) -> np.ndarray:
    return np.array([each.points_mm.mean(axis=0) for each in contours]) @ scan.normal
