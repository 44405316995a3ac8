"""What a run produces. The command line, the panels and the exporters see nothing else of it."""

from dataclasses import dataclass, field
from typing import Any

import SimpleITK as sitk

Point = tuple[float, float, float]  # LPS


@dataclass(frozen=True)
class Flag:
    """A reason to review the result with more care than usual."""

    code: str  # stable, for programs: "hip_implant", "cut_off", "poor_fit" ...
    message: str
    structure: str | None = None


@dataclass(frozen=True)
class Plane:
    """A plane through the inner boundary of one bone."""

    name: str  # of the bone, as in structures.BONES
    centre_mm: Point
    normal: Point  # unit length, towards the organs


@dataclass
class Result:
    labels: sitk.Image  # uint8 on the scan's grid, with the values in structures.STRUCTURES
    modality: str  # "ct" or "trus"
    flags: list[Flag] = field(default_factory=list)
    confidence: dict[str, float] = field(default_factory=dict)  # by structure name, 0 to 1
    uncertainty: sitk.Image | None = None  # float32, 0 to 1, on a small grid of its own; meaningful near borders
    measurements: dict[str, dict[str, float]] = field(default_factory=dict)  # {"Prostate": {"volume_ml": 41.2}}
    bones: sitk.Image | None = None  # uint8 on a grid of its own, with the values in structures.BONES
    planes: list[Plane] = field(default_factory=list)
    provenance: dict[str, Any] = field(default_factory=dict)  # plain JSON: versions, model, settings, timings
