"""The forms in which callers may give a scan, contours, a model, names and points, each brought to one type."""

import os
from collections.abc import Iterable, Sequence

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from prostateseg.errors import InputError
from prostateseg.grid import Grid, check_same_grid
from prostateseg.io.contours.belonging import check_keys, scan_key
from prostateseg.io.contours.files import read_contours
from prostateseg.io.contours.names import Names
from prostateseg.io.contours.names_file import read_names
from prostateseg.io.formats import AnyPath
from prostateseg.io.images import read_scan, scan_of, with_spacing
from prostateseg.io.models import load_model
from prostateseg.io.scan_modality import modality_of
from prostateseg.model import Model
from prostateseg.protocols.files import Protocol, read_protocol
from prostateseg.result import Point, Result, Roi, organ_masks
from prostateseg.scan import Scan
from prostateseg.structures import BY_NAME, GROUPS, STRUCTURES, name_key

type ImageLike = sitk.Image | Scan | AnyPath
type LabelsLike = sitk.Image | Result | AnyPath
type ModelLike = Model | AnyPath | None
type NamesLike = Names | AnyPath | None
type ProtocolLike = Protocol | AnyPath | None


def as_scan(
    image: ImageLike, modality: str | None = None, series: str | None = None, spacing_mm: Sequence[float] | None = None
) -> Scan:
    """Return the scan in an image, a file or a DICOM folder."""
    if isinstance(image, str | os.PathLike):
        return read_scan(image, series=series, spacing_mm=spacing_mm, modality=modality)
    if not isinstance(image, sitk.Image | Scan):
        raise InputError(f"The image must be a SimpleITK image, a Scan or a path, not {type(image).__name__}.")
    scan = image if isinstance(image, Scan) else scan_of(image)
    return scan if spacing_mm is None else with_spacing(scan, spacing_mm)


def as_result(labels: LabelsLike, scan: Scan, names: Names) -> Result:
    """Return contours that belong to this scan as a Result that the caller does not hold."""
    if isinstance(labels, str | os.PathLike):
        return read_contours(labels, scan, names)
    grid = Grid.of(scan.image)
    if isinstance(labels, Result):
        check_same_grid(labels.grid, grid)
        check_keys("The result", [labels.made_on], scan)
        return labels.copy()
    check_same_grid(Grid.of(labels), grid)
    rois = {organ.name: Roi.of_organ(organ, mask) for organ, mask in organ_masks(labels).items()}
    return Result(rois, grid, modality_of(scan), made_on=scan_key(scan))


def as_model(model: ModelLike, modality: str) -> Model:
    """Return the model in a file, or the built-in one for None."""
    if not isinstance(model, Model):
        return load_model(model, modality)
    if model.modality != modality:
        raise InputError(f"This model is for {model.modality}, and one for {modality} is needed here.")
    return model


def as_names(names: NamesLike) -> Names:
    """Return the clinic's names in a file, or none for None."""
    if names is None:
        return Names()
    return names if isinstance(names, Names) else read_names(names)


def as_protocol(protocol: ProtocolLike) -> Protocol | None:
    """Return the protocol that is shipped under a name, or the one in a file."""
    return protocol if protocol is None or isinstance(protocol, Protocol) else read_protocol(protocol)


def as_point(point_mm: ArrayLike | None, role: str) -> Point | None:
    """Return three finite numbers. `role` names the point in a refusal."""
    if point_mm is None:
        return None
    point = np.asarray(point_mm, float)
    if point.shape != (3,) or not np.isfinite(point).all():
        raise InputError(f"The {role} must be three numbers, in LPS millimetres, not {point.tolist()}.")
    x, y, z = point.tolist()
    return x, y, z


def paths_among(*inputs: object) -> list[AnyPath]:
    """Return those of the inputs that are given as paths, which no output may replace."""
    return [given for given in inputs if isinstance(given, str | os.PathLike)]


def structure_names(words: Iterable[str], names: Names | None = None) -> list[str]:
    """Return TG-263 names for whatever users call the organs."""
    found = []
    for word in [words] if isinstance(words, str) else words:
        if structure := (names or Names()).structure(word):
            found.append(structure)
        elif name_key(word) in GROUPS:
            found += GROUPS[name_key(word)]
        else:
            raise InputError(f"{word!r} is not one of {', '.join(BY_NAME)}.")
    return [structure.name for structure in STRUCTURES if structure in found]
