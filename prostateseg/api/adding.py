"""Adding a result to a clinic's own structure set, whose structures stay as they are."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from prostateseg.io.contours.exports import in_clinics_names
from prostateseg.io.contours.names import Names
from prostateseg.io.contours.rois import unused_name
from prostateseg.io.formats import AnyPath
from prostateseg.protocols.recipe import Stamp
from prostateseg.result import Result, Roi
from prostateseg.scan import Scan
from prostateseg.structures import EXTERNAL, PTV, name_key

_SUFFIX = "_auto"  # of a structure of ours whose name is taken


class Addition(NamedTuple):
    """A clinic's structure set with ours added, and what to tell the user of that."""

    result: Result  # the clinic's structures, and then ours
    base: Any  # the clinic's dataset
    renamed: dict[str, str]  # our structures whose names the clinic had drawn already, with the names that they got
    left_out: list[str]


def added_to(path: AnyPath, result: Result, scan: Scan, names: Names) -> Addition:
    """Return the structure set's structures with the result's. Ours fill empty ones, and never replace a drawn one."""
    from prostateseg.io.contours.rtstruct_read import read_rtstruct  # here, so that only DICOM waits for pydicom

    contents = read_rtstruct(Path(path), scan)
    theirs = [stored.roi for stored in contents.rois]
    body = next((roi for roi in theirs if roi.kind == EXTERNAL and _is_drawn(roi)), None)
    ours: dict[str, Roi] = {}
    new_keys, renamed, left_out, filled = {}, {}, [], {}
    for key, roi in in_clinics_names(result, names).rois.items():
        taken = [each.name for each in (*theirs, *ours.values())]
        if roi.kind == EXTERNAL and body:
            new_keys[key] = body.name
            left_out.append(f"{roi.name}: the structure set has its own, {body.name}")
        elif template := _template(roi, [each for each in theirs if each not in filled], names):
            ours[key], filled[template] = _in_template(roi, template), key
            new_keys[key] = key if roi.organ else template.name
        elif roi.name != unused_name(roi.name, taken):
            new_keys[key] = renamed[roi.name] = unused_name(roi.name + _SUFFIX, taken)
            ours[key] = replace(roi, name=new_keys[key], organ=None, original=None)
        else:
            ours[key] = replace(roi, original=None)  # without a number of its own, which one of theirs may have

    ours = {key: _with_sources_renamed(roi, new_keys) for key, roi in ours.items()}
    in_order = [ours.pop(filled[roi]) if roi in filled else roi for roi in theirs] + list(ours.values())
    flags = [replace(flag, structure=new_keys.get(flag.structure or "", flag.structure)) for flag in result.flags]
    rois = {str(number): roi for number, roi in enumerate(in_order)}  # no key is an organ's, so none is named again
    merged = replace(result, rois=rois, flags=list(dict.fromkeys([*contents.flags, *flags])))
    return Addition(merged, contents.dataset, renamed, left_out)


def _is_drawn(roi: Roi) -> bool:
    """Say whether it has any contour, even a point or one that misses the scan."""
    return bool(roi.original and roi.original.items and roi.original.items[1].get("ContourSequence"))


def _template(ours: Roi, theirs: list[Roi], names: Names) -> Roi | None:
    """Return the empty structure that is meant for one of ours: by type for the body, else by name, else by organ."""
    fitting = [roi for roi in theirs if roi.original and roi.original.placed and not (ours.organ and roi.kind == PTV)]
    same_type = [roi for roi in fitting if roi.kind == ours.kind == EXTERNAL]
    same_name = [roi for roi in fitting if name_key(roi.name) == name_key(ours.name)]
    same_organ = [roi for roi in fitting if ours.organ and names.structure(roi.name) == ours.organ]
    meant = same_type or same_name or same_organ
    return meant[0] if meant and not any(map(_is_drawn, meant)) else None


def _in_template(ours: Roi, template: Roi) -> Roi:
    """Return our voxels under the template's name, colour, type, number and other attributes."""
    kind = EXTERNAL if ours.kind == EXTERNAL else template.kind or ours.kind
    description = template.description or ours.description
    named = replace(ours, name=template.name, colour=template.colour, kind=kind, description=description)
    return replace(named, attributes=template.attributes, original=template.original)


def _with_sources_renamed(roi: Roi, new_keys: dict[str, str]) -> Roi:
    """Make a derived structure go on following ours, and not the clinic's structure that has taken its name."""
    if stamp := Stamp.of_text(roi.recipe):
        recipe = stamp.recipe.renamed(lambda _, source: new_keys.get(source, source))
        return replace(roi, recipe=stamp._replace(recipe=recipe).text())
    return roi
