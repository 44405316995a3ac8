"""Contouring one scan with either engine."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from numpy.typing import ArrayLike

from prostateseg.api.inputs import (
    ImageLike,
    ModelLike,
    ProtocolLike,
    as_model,
    as_point,
    as_protocol,
    as_scan,
    structure_names,
)
from prostateseg.api.provenance import Clock, stamped
from prostateseg.errors import InputError
from prostateseg.io.contours.belonging import scan_key
from prostateseg.masks import Mask
from prostateseg.modalities import CT, TRUS
from prostateseg.model import Model
from prostateseg.progress import Progress, silent
from prostateseg.protocols.derive import body_for, derive
from prostateseg.protocols.files import Protocol
from prostateseg.result import Result
from prostateseg.scan import Scan, geometry_flags
from prostateseg.structures import BY_NAME
from prostateseg.threads import thread_pool


def contour_ct(
    image: ImageLike,
    *,
    model: ModelLike = None,
    structures: Iterable[str] | None = None,
    without: Iterable[str] = (),
    refine: bool = True,
    without_terms: Iterable[str] = (),
    centre_mm: ArrayLike | None = None,
    series: str | None = None,
    spacing_mm: Sequence[float] | None = None,
    protocol: ProtocolLike = None,
    progress: Progress = silent,
) -> Result:
    """Contour the pelvic organs on a planning CT.

    Parameters
    ----------
    image : SimpleITK.Image, Scan or path
        The CT, in Hounsfield units. A path is an image file, a DICOM folder or one slice of a series.
    model : Model or path, optional
        A model from `train_ct`. The default is the built-in one.
    structures : iterable of str, optional
        The only organs to contour, by TG-263 name or a synonym. The default is all that the model knows.
    without : iterable of str
        Organs to leave out.
    refine : bool
        If False, stop after the fit of the shape model, without the network.
    without_terms : iterable of str
        Terms to leave out of the fit's cost.
    centre_mm : (3,) array_like, optional
        A point in the middle of the gland, in LPS millimetres, for a scan on which it was missed.
    series : str, optional
        The number, description or UID of a DICOM series, where the folder holds several.
    spacing_mm : (3,) sequence of float, optional
        The voxel size along the image's i, j and k, in place of the file's.
    protocol : str or path, optional
        A shipped protocol's name, or a protocol file, whose targets and other derived structures are added.
    progress : callable
        Called with a stage's name and the fraction done. An exception raised in it cancels the work.

    Returns
    -------
    Result
        The organs with their volumes and confidence, the flags, and the bones.

    Raises
    ------
    InputError
        If the scan is not a CT of the pelvis, or any other input cannot be used.
    """
    from prostateseg.ct import pipeline  # here, so that the other commands do not wait for it

    clock, protocol = Clock(progress), as_protocol(protocol)
    terms, left_out = terms_without(without_terms), structure_names(without)
    asked = None if structures is None else structure_names(structures)
    model, scan = as_model(model, CT.key), as_scan(image, CT.key, series, spacing_mm)
    wanted = pipeline.choose_structures(scan, model, asked, left_out, refine)
    centre = as_point(centre_mm, "centre")
    with thread_pool(1) as pool:
        body = pool.submit(body_for, protocol, scan)
        result = pipeline.contour(
            scan, model, structures=wanted, refine=refine, terms=terms, centre_mm=centre, progress=clock
        )
    record = {"structures": wanted, "refine": refine, "terms": terms, "centre_mm": centre}
    return stamped(_finished(result, scan, model, protocol, body.result()), scan, model, record, clock, protocol)


def contour_trus(
    image: ImageLike,
    *,
    atlas: ModelLike = None,
    svm: bool = True,
    texture: bool = True,
    network_only: bool = False,
    axes: str | None = None,
    centre_mm: ArrayLike | None = None,
    series: str | None = None,
    spacing_mm: Sequence[float] | None = None,
    protocol: ProtocolLike = None,
    progress: Progress = silent,
) -> Result:
    """Contour and measure the prostate in 3D transrectal ultrasound.

    Parameters
    ----------
    image : SimpleITK.Image, Scan or path
        The volume. A path is an image file, a DICOM folder or one file of a series.
    atlas : Model or path, optional
        An atlas from `build_atlas`. The default is the built-in one.
    svm : bool
        If False, stop after the atlas, without the SVMs that settle the border.
    texture : bool
        If False, the SVMs do without the Gabor features.
    network_only : bool
        If True, stop after the segmentation network, before the atlas.
    axes : str, optional
        Where the image's i, j and k point in the patient, such as "LPS". By default they are found from the image.
    centre_mm : (3,) array_like, optional
        A point in the middle of the gland, in the image's millimetres, for a scan on which it was missed.
    series : str, optional
        The number, description or UID of a DICOM series, where the folder holds several.
    spacing_mm : (3,) sequence of float, optional
        The voxel size along the image's i, j and k, in place of the file's.
    protocol : str or path, optional
        A shipped protocol's name, or a protocol file, whose targets and other derived structures are added.
    progress : callable
        Called with a stage's name and the fraction done. An exception raised in it cancels the work.

    Returns
    -------
    Result
        The gland with its volume, dimensions and confidence, the flags, and the axes.

    Raises
    ------
    InputError
        If no gland is found, the voxel size is unknown, or any other input cannot be used.
    """
    from prostateseg.trus import pipeline  # here, because it needs scikit-learn

    clock, protocol = Clock(progress), as_protocol(protocol)
    model, scan = as_model(atlas, TRUS.key), as_scan(image, TRUS.key, series, spacing_mm)
    centre = as_point(centre_mm, "centre")
    result = pipeline.contour(
        scan, model, svm=svm, texture=texture, network_only=network_only, axes=axes, centre_mm=centre, progress=clock
    )
    result.axes_given = bool(axes or scan.patient_axes)
    record = {"svm": svm, "axes": axes, "centre_mm": centre, "texture": texture, "network_only": network_only}
    return stamped(_finished(result, scan, model, protocol), scan, model, record, clock, protocol)


def terms_without(left_out: Iterable[str]) -> tuple[str, ...]:
    """Return the terms of the CT fit's cost that remain."""
    from prostateseg.ct.cost import TERMS

    left_out = {left_out} if isinstance(left_out, str) else set(left_out)
    if unknown := sorted(left_out - set(TERMS)):
        raise InputError(f"{unknown[0]!r} is not a term of the cost. They are {', '.join(TERMS)}.")
    if left_out == set(TERMS):
        raise InputError("Every term of the cost was switched off, so there is nothing to fit.")
    return tuple(term for term in TERMS if term not in left_out)


def _finished(result: Result, scan: Scan, model: Model, protocol: Protocol | None, body: Mask | None = None) -> Result:
    """Add to an engine's result the flags of the scan's geometry, the organs' extents, and derived structures."""
    by_clinic = bool(model.site)
    rois = {name: replace(roi, description=BY_NAME[name].extent(by_clinic)) for name, roi in result.organs.items()}
    flags = [*result.flags, *geometry_flags(scan, result)]
    return derive(replace(result, rois=rois, flags=flags, made_on=scan_key(scan)), scan, protocol, body)
