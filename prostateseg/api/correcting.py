"""Measuring and correcting contours that exist already."""

import os
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from prostateseg.api.inputs import (
    ImageLike,
    LabelsLike,
    ModelLike,
    NamesLike,
    ProtocolLike,
    as_model,
    as_names,
    as_point,
    as_protocol,
    as_result,
    as_scan,
    structure_names,
)
from prostateseg.api.provenance import Clock, stamped
from prostateseg.errors import InputError, Remedy
from prostateseg.io.contours.points import read_points
from prostateseg.io.formats import AnyPath
from prostateseg.io.models import load_model
from prostateseg.modalities import MODALITIES
from prostateseg.protocols.derive import derive
from prostateseg.result import UNCLEAR_AXES, Flag, Result, has_flag
from prostateseg.scan import Scan, geometry_flags
from prostateseg.structures import PROSTATE
from prostateseg.trus.finished import measure_labels
from prostateseg.trus.orientation import Orientation


def correct_labels(
    image: ImageLike,
    labels: LabelsLike,
    organ: str,
    points_mm: ArrayLike | AnyPath | None = None,
    *,
    top_mm: ArrayLike | None = None,
    bottom_mm: ArrayLike | None = None,
    model: ModelLike = None,
    axes: str | None = None,
    names: NamesLike = None,
    protocol: ProtocolLike = None,
) -> Result:
    """Move an organ's surface through points, and then set its end slices.

    Parameters
    ----------
    image : SimpleITK.Image, Scan or path
        The scan that the contours were made on.
    labels : Result, SimpleITK.Image or path
        The contours: a result, a label map, or a file or folder in any format. They are left as they are.
    organ : str
        The organ to correct, by its TG-263 name, a synonym or the clinic's name.
    points_mm : (n, 3) array_like or path, optional
        Points on the true border, in LPS millimetres, or a Slicer markups file of them.
    top_mm, bottom_mm : (3,) array_like, optional
        A point in the slice that is to be the organ's last towards the head, or towards the feet.
    model : Model or path, optional
        A clinic's model or atlas, whose shapes guide the border. The default is the built-in one.
    axes : str, optional
        Ultrasound: where the image's i, j and k point in the patient, such as "LPS".
    names : path, optional
        A names file that says which of the file's structures is which organ.
    protocol : str or path, optional
        A shipped protocol's name, or a protocol file, whose targets and other derived structures are added.

    Returns
    -------
    Result
        Every structure of `labels`, measured again. Those that moved are marked as edited, and derived
        structures have followed them.

    Raises
    ------
    InputError
        If a point is far from the organ, the contours are another scan's, or an end of the gland would be a guess.
    """
    from prostateseg.correct.apply import corrected  # here, so that contouring does not wait for them
    from prostateseg.correct.edits import Click, End, end_direction

    clock, names, protocol = Clock(), as_names(names), as_protocol(protocol)
    organs = structure_names([organ], names)
    ends = {"top": as_point(top_mm, "top"), "bottom": as_point(bottom_mm, "bottom")}
    if len(organs) != 1:
        raise InputError("Correct one organ at a time.")
    if points_mm is None and not any(ends.values()):
        raise InputError("There is nothing to correct with. Give points on the border, a top or a bottom.")
    points, scan = _as_points(points_mm), as_scan(image)
    before = with_known_axes(as_result(labels, scan, names), scan, axes)
    model = as_model(model, before.modality)

    clock("Correcting", 0.5)
    steps: list[Click | End] = [Click(organs[0], (x, y, z)) for x, y, z in points]
    if any(ends.values()) and not MODALITIES[before.modality].trusts_geometry:
        before = before if before.axes else measured(before, scan)
        is_unclear = not before.axes_given and has_flag(before.flags, UNCLEAR_AXES)
        if is_unclear or not before.axes:
            raise InputError("The image does not show which end of the gland is its base.", Remedy.AXES)
    for end, point_mm in ends.items():
        if point_mm:
            steps.append(End(organs[0], point_mm, *end_direction(before.grid, end, before.axes)))
    result = derive(measured(corrected(before, scan.image, steps, model), scan), scan, protocol)
    return stamped(result, scan, model, {"corrected": organs[0], "points_mm": points, **ends}, clock, protocol)


def read_result(
    image: ImageLike,
    labels: LabelsLike,
    *,
    axes: str | None = None,
    names: NamesLike = None,
    protocol: ProtocolLike = None,
) -> Result:
    """Read finished contours, and measure them.

    Parameters
    ----------
    image : SimpleITK.Image, Scan or path
        The scan that the contours were made on.
    labels : Result, SimpleITK.Image or path
        The contours: a result, a label map, or a file or folder in any format.
    axes : str, optional
        Ultrasound: where the image's i, j and k point in the patient, such as "LPS".
    names : path, optional
        A names file that says which of the file's structures is which organ.
    protocol : str or path, optional
        A shipped protocol's name, or a protocol file, whose targets and other derived structures are added.

    Returns
    -------
    Result
        Every structure with its measurements, and the flags that came with them.

    Raises
    ------
    InputError
        If the contours are another scan's, hold no organ, or hold two with an equal claim to be one organ.
    """
    clock, protocol, scan = Clock(), as_protocol(protocol), as_scan(image)
    given = with_known_axes(as_result(labels, scan, as_names(names)), scan, axes)
    return stamped(derive(measured(given, scan), scan, protocol), scan, None, {}, clock, protocol)


def _as_points(points_mm: ArrayLike | AnyPath | None) -> list[list[float]]:
    if isinstance(points_mm, str | os.PathLike):
        return read_points(points_mm).tolist()
    points = np.asarray([] if points_mm is None else points_mm, float)
    if (points.size and points.shape[-1:] != (3,)) or not np.isfinite(points).all():
        raise InputError("Each point must be three numbers, in LPS millimetres.")
    return points.reshape(-1, 3).tolist()


def with_known_axes(result: Result, scan: Scan, axes: str | None) -> Result:
    """Return the result with the axes that the user states now, or stated before, or that the scan's files give."""
    axes = axes or result.given_axes or scan.patient_axes
    if not axes or axes == result.given_axes:
        return result
    flags = [flag for flag in result.flags if flag.code != UNCLEAR_AXES]  # which was about a guess
    return replace(result, axes=Orientation.parse(axes).letters, axes_given=True, flags=flags)


def measured(given: Result, scan: Scan) -> Result:
    """Return the structures with fresh measurements. Ultrasound's axes, unless known, are found from the image."""
    scan.require_spacing()
    volumes_ml = {name: roi.volume_ml(given.grid) for name, roi in given.rois.items()}
    measurements = {name: {"volume_ml": volume_ml} for name, volume_ml in volumes_ml.items() if volume_ml}
    flags = [*given.flags, *geometry_flags(scan, given)]
    result = replace(given, measurements=measurements, flags=flags, provenance={})
    if not (MODALITIES[result.modality].measures_gland and PROSTATE.name in measurements):
        return result
    try:
        gland = measure_labels(scan, result.labels, load_model(None, result.modality), result.axes)
    except InputError as error:  # such as an impossible spacing, by which any volume would be wrong
        flag = Flag("not_measured", f"The gland was not measured. {error.cause}")
        return replace(result, measurements={}, flags=list(dict.fromkeys([*flags, flag])))
    flags += [flag for flag in gland.flags if not has_flag(flags, flag.code)]
    measurements |= gland.measurements
    return replace(result, measurements=measurements, flags=flags, axes=gland.axes, cut_off=gland.cut_off)
