"""What a run produces. The command line, the panels and the exporters see nothing else of it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import SimpleITK as sitk

from prostateseg.errors import InputError, Remedy, Wording, worded
from prostateseg.grid import Grid, check_same_grid
from prostateseg.masks import Mask, carried_over, cropped, painted
from prostateseg.structures import BY_NAME, ORGAN, STRUCTURES, Colour, Structure

Point = tuple[float, float, float]  # LPS

GREY = (128, 128, 128)
UNCLEAR_AXES = "unclear_axes"
_FLAG_REMEDIES = {UNCLEAR_AXES: Remedy.AXES, "no_prostate": Remedy.CENTRE}
_FLAG_REMEDIES |= dict.fromkeys(("default_spacing", "assumed_spacing", "unknown_spacing"), Remedy.SPACING)


class Algorithm(StrEnum):
    """How a structure was drawn, in DICOM's words."""

    AUTOMATIC = "AUTOMATIC"
    SEMIAUTOMATIC = "SEMIAUTOMATIC"
    MANUAL = "MANUAL"


class State(StrEnum):
    """How far the review of a structure has come."""

    AUTOMATIC = "automatic"
    EDITED = "edited"
    REVIEWED = "reviewed"


@dataclass(frozen=True)
class Flag:
    """A reason to review the result with more care than usual."""

    code: str  # stable, for programs: "hip_implant", "cut_off", "poor_fit" ...
    message: str
    structure: str | None = None

    def worded(self, wording: Wording) -> str:
        """Return the message, followed by what the user of a front end can do about it."""
        return worded(self.message, _FLAG_REMEDIES.get(self.code), wording)


def has_flag(flags: Iterable[Flag], code: str) -> bool:
    """Tell whether any of the flags has this code."""
    return any(flag.code == code for flag in flags)


@dataclass(frozen=True)
class Plane:
    """A plane through the inner boundary of one bone."""

    name: str  # of the bone, as in structures.BONES
    centre_mm: Point
    normal: Point  # unit length, towards the organs


class ScanKey(NamedTuple):
    """Tells one scan from another. Either part is empty where it is not known."""

    series: str = ""
    voxels: str = ""


class Loss(NamedTuple):
    """Something that a structure's contours have, and its mask has not."""

    code: str  # of the flag that it raises
    what: str


@dataclass(frozen=True, eq=False)
class Original:
    """A structure as it was drawn, where that says more than its mask does."""

    mask: sitk.Image  # that was made from it
    items: tuple[Any, Any, Any] | None = None  # an RTSTRUCT's datasets: its ROI, its contours and its observation
    placed: bool = True  # False if it is in another frame of reference than the scan
    losses: tuple[Loss, ...] = ()
    refusal: str = ""  # why no mask could be made of it


@dataclass(frozen=True, eq=False)
class Roi:
    """One structure of a result or of a file: a region of interest, as DICOM calls it."""

    name: str  # as the file or the clinic has it
    mask: sitk.Image  # non-zero inside; on the scan's grid, a part of it, or any grid in the same patient space
    colour: Colour = GREY
    description: str = ""
    algorithm: str = ""  # an Algorithm, or empty where it is unknown
    organ: Structure | None = None  # which of our organs it is
    kind: str = ""  # DICOM's interpreted type, such as "ORGAN", "PTV" or "EXTERNAL"; empty where it is unknown
    state: str = ""  # a State, or empty where it is unknown
    recipe: str = ""  # how a protocol derives it from other structures; only protocols/ reads this
    attributes: Mapping[str, Any] = field(default_factory=dict)  # its codes and any density override, as DICOM JSON
    original: Original | None = None

    @classmethod
    def of_organ(cls, organ: Structure, mask: sitk.Image, algorithm: str = "", state: str = "") -> Self:
        """Return an organ under its TG-263 name and in its own colour."""
        return cls(organ.name, mask, organ.colour, organ=organ, kind=ORGAN, algorithm=algorithm, state=state)

    @property
    def is_empty(self) -> bool:
        """Whether it has no volume on the scan, as a point or a template's placeholder has none."""
        return not sitk.GetArrayViewFromImage(self.mask).any()

    @property
    def unedited(self) -> Original | None:
        """The original, for as long as the mask is the one that was made from it."""
        return self.original if self.original and self.original.mask is self.mask else None

    def edited(self, mask: sitk.Image) -> Self:
        """Return the structure with other voxels, marked as edited."""
        return replace(self, mask=mask, algorithm=Algorithm.SEMIAUTOMATIC, state=State.EDITED)

    def volume_ml(self, grid: Grid) -> float:
        """Return the volume of the grid's voxels that are inside it."""
        return int(np.count_nonzero(Mask.on(grid, self.mask).voxels)) * grid.voxel_ml


@dataclass
class Result:
    """The structures of one scan, which may overlap, with all that is known about them.

    Attributes
    ----------
    rois : dict of str to Roi
        The structures. An organ's key is its TG-263 name, whatever a file called it. Any other's is its own name.
    grid : Grid
        The scan's voxels.
    modality : str
        "ct" or "trus".
    flags : list of Flag
        Reasons to review with more care than usual.
    confidence : dict of str to float
        From 0 to 1, for each organ that a model drew.
    uncertainty : SimpleITK.Image or None
        From 0 to 1 near the borders, on a small grid of its own.
    measurements : dict of str to dict
        By structure, as in ``{"Prostate": {"volume_ml": 41.2}}``.
    bones : SimpleITK.Image or None
        CT: the values of `structures.BONES`, on a grid of their own.
    planes : list of Plane
        CT: the inner boundaries of the bones.
    provenance : dict
        Versions, model, settings and timings, as plain JSON. It is a record, and steers nothing.
    axes : str or None
        Ultrasound: where the image's i, j and k point in the patient, such as "LPS".
    axes_given : bool
        Whether the user stated those axes. Otherwise left and right are a guess.
    cut_off : list of str
        Ultrasound: the gland's dimensions that the scan cuts short.
    files : tuple of Path
        What the structures were read from.
    made_on : ScanKey
        Tells their scan from another of the same size.
    """

    rois: dict[str, Roi]
    grid: Grid
    modality: str
    flags: list[Flag] = field(default_factory=list)
    confidence: dict[str, float] = field(default_factory=dict)
    uncertainty: sitk.Image | None = None
    measurements: dict[str, dict[str, float]] = field(default_factory=dict)
    bones: sitk.Image | None = None
    planes: list[Plane] = field(default_factory=list)
    provenance: dict[str, Any] = field(default_factory=dict)
    axes: str | None = None
    axes_given: bool = False
    cut_off: list[str] = field(default_factory=list)
    files: tuple[Path, ...] = ()
    made_on: ScanKey = field(default_factory=ScanKey)
    # The label map, with the organs that it shows.
    _view: tuple[dict[str, Roi], sitk.Image] | None = field(default=None, init=False, repr=False, compare=False)

    @classmethod
    def of_labels(cls, labels: sitk.Image, modality: str, flags: Iterable[Flag] = (), **fields: Any) -> Self:
        """Return the result whose organs are those that a model drew in a label map."""
        masks = organ_masks(labels)
        rois = {organ.name: Roi.of_organ(organ, masks[organ], Algorithm.AUTOMATIC, State.AUTOMATIC) for organ in masks}
        return cls(rois, Grid.of(labels), modality, list(flags), **fields)

    @property
    def organs(self) -> dict[str, Roi]:
        """The structures that have a label value, in its order."""
        return {name: self.rois[name] for name in BY_NAME if name in self.rois}

    @property
    def given_axes(self) -> str | None:
        """The axes, if they are no guess."""
        return self.axes if self.axes_given else None

    @property
    def labels(self) -> sitk.Image:
        """The organs as one 8-bit label map on the scan's grid. Where they overlap, the lowest value wins."""
        if self._view is None or self._view[0] != self.organs:
            self._view = self.organs, self._painted()
        return self._view[1]

    @labels.setter
    def labels(self, labels: sitk.Image) -> None:
        """Give each organ the voxels that it gained and lost in this label map, and its new volume."""
        check_same_grid(Grid.of(labels), self.grid)
        shown, rois, measurements = self._painted(), dict(self.rois), dict(self.measurements)
        before, after = sitk.GetArrayViewFromImage(shown), sitk.GetArrayViewFromImage(labels)
        moved = before != after
        values = {*np.unique(before[moved]), *np.unique(after[moved])}
        for organ in (organ for organ in STRUCTURES if organ.label in values):
            roi = rois.get(organ.name) or Roi.of_organ(organ, labels == organ.label)
            mask = carried_over(Mask.on(self.grid, roi.mask), organ.label, before, after, self.grid.whole)
            rois[organ.name] = roi.edited(mask.image(self.grid))
            volume_ml = rois[organ.name].volume_ml(self.grid)
            measurements[organ.name] = {"volume_ml": volume_ml} if volume_ml else {}
        self.rois, self.measurements = rois, {name: sizes for name, sizes in measurements.items() if sizes}

    def copy(self) -> Self:
        """Return a copy whose structures have taken in any voxels that a caller has set in `labels` itself."""
        copy = replace(self)
        if self._view:
            copy.labels = self.labels
        return copy

    def _painted(self) -> sitk.Image:
        return painted([(BY_NAME[name].label, roi.mask) for name, roi in self.organs.items()], self.grid)


def organ_masks(labels: sitk.Image, source: object = "The label map") -> dict[Structure, sitk.Image]:
    """Return a tight mask of each organ in a label map. Refuse a value that is no organ's."""
    part = cropped(sitk.GetArrayViewFromImage(labels), Grid.of(labels))
    if part is None:
        return {}
    voxels = sitk.GetArrayViewFromImage(part)
    if (unknown := voxels[~np.isin(voxels, [0, *(structure.label for structure in STRUCTURES)])]).size:
        meanings = ", ".join(f"{structure.label} {structure.name}" for structure in STRUCTURES)
        raise InputError(
            f"{source} holds the value {unknown[0]:g}, where a label map has {meanings}. "
            "Name a mask of one organ after that organ."
        )
    masks = {structure: cropped(voxels == structure.label, Grid.of(part)) for structure in STRUCTURES}
    return {structure: mask for structure, mask in masks.items() if mask is not None}
