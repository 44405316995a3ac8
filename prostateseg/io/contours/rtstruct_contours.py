"""One ROI's Contour Sequence: traced from its mask, or passed on as another system drew it."""

import re
from collections.abc import Iterator

import numpy as np
from pydicom.dataset import Dataset
from pydicom.valuerep import format_number_as_ds
from scipy import ndimage

from prostateseg.grid import Grid
from prostateseg.io.contours.datasets import contour_text, copied, item, set_contour_text
from prostateseg.io.contours.outlines import trace_slices
from prostateseg.io.contours.rois import referable_series
from prostateseg.io.contours.rtstruct_masks import INTERPOLATED, Contour
from prostateseg.masks import Mask
from prostateseg.result import Roi
from prostateseg.scan import POSITION_TOLERANCE_MM, Scan, Series

# An island is a stray voxel or two if it is under both of these. A seed or a marker is small, but so is its whole ROI.
_SPECK_ML, _SPECK_SHARE = 0.02, 0.01
_TOO_LONG_NUMBER = re.compile(rb"[^\\]{17,}")  # for a decimal string


def contours_of(roi: Roi, scan: Scan) -> list[Dataset]:
    """Return the items of a structure's Contour Sequence."""
    original, series = roi.unedited, referable_series(scan)
    if original and original.items:
        contours = [copied(each) for each in original.items[1].get("ContourSequence") or []]
        return [_made_valid(each, scan) for each in contours] if original.placed else contours
    return [_contour(series, k, points_mm) for k, points_mm in _polygons_mm(roi, scan)]


def cited_image(series: Series, uid: str) -> Dataset:
    """Return the item that refers to one of a series' files."""
    return item(ReferencedSOPClassUID=series.header.get("SOPClassUID"), ReferencedSOPInstanceUID=uid)


def _cited_slice(series: Series, k: int) -> Dataset:
    image = cited_image(series, series.instance_uids[k])
    if series.frame_numbers:
        image.ReferencedFrameNumber = series.frame_numbers[k]
    return image


def _made_valid(contour: Dataset, scan: Scan) -> Dataset:
    """Make another system's contour cite the slice that it lies on, or none, and keep to DICOM's terms and lengths."""
    kind, points_mm = Contour.of(contour)
    levels_mm, heights_mm = scan.slice_levels_mm(), points_mm @ scan.normal
    k = int(np.abs(levels_mm - heights_mm[0]).argmin()) if len(points_mm) else 0
    if np.abs(heights_mm - levels_mm[k]).max(initial=0) <= POSITION_TOLERANCE_MM:
        contour.ContourImageSequence = [_cited_slice(referable_series(scan), k)]
    elif "ContourImageSequence" in contour:
        del contour.ContourImageSequence
    contour.ContourGeometricType = "CLOSED_PLANAR" if kind == INTERPOLATED else kind
    text = _TOO_LONG_NUMBER.sub(lambda number: format_number_as_ds(float(number[0])).encode(), contour_text(contour))
    set_contour_text(contour, text)
    return contour


def _polygons_mm(roi: Roi, scan: Scan) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each polygon of a region, with the number of its slice."""
    grid, positions_mm = Grid.of(scan.image), referable_series(scan).positions_mm
    window, mask = Mask.on(grid, roi.mask)
    indices = grid.indices_zyx(positions_mm)[:, 0]
    planes, corners_mm = indices.round().astype(int), grid.points_mm(np.outer(indices, [1, 0, 0]))
    if not roi.recipe:  # a derived structure that lost a voxel would read back as edited by hand
        mask = _without_specks(mask, grid.voxel_ml)
    first_pixel, steps_mm = np.array([window[2].start, window[1].start]), grid.steps_mm[:2]
    crossed = np.flatnonzero((planes >= window[0].start) & (planes < window[0].stop))
    for k, polygons in zip(crossed, trace_slices([mask[planes[k] - window[0].start] for k in crossed]), strict=True):
        for polygon in polygons:
            yield int(k), corners_mm[k] + (polygon + first_pixel) @ steps_mm


def _without_specks(mask: np.ndarray, voxel_ml: float) -> np.ndarray:
    pieces, count = ndimage.label(mask, np.ones((3, 3, 3))) if mask.size else (mask, 0)
    if count < 2:
        return mask
    sizes_ml = np.bincount(pieces[mask]) * voxel_ml
    return (sizes_ml >= min(_SPECK_ML, _SPECK_SHARE * sizes_ml.max()))[pieces]


def _contour(series: Series, k: int, points_mm: np.ndarray) -> Dataset:
    contour = item(ContourGeometricType="CLOSED_PLANAR", NumberOfContourPoints=len(points_mm))
    contour.ContourImageSequence = [_cited_slice(series, k)]
    numbers = points_mm.round(4) + 0.0  # four decimals fit a decimal string's 16 characters; adding 0 turns -0 into 0
    template = b"\\".join([b"%.9g"] * numbers.size)  # twice as quick as one number at a time, which a body feels
    set_contour_text(contour, template % tuple(numbers.ravel().tolist()))
    return contour
