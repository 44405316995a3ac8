"""The choices with which every case of a cohort, or the scan in a panel, is contoured, for each modality."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from prostateseg import api
from prostateseg.errors import InputError
from prostateseg.modalities import CT, TRUS, Modality
from prostateseg.model import Model
from prostateseg.progress import Progress, silent
from prostateseg.protocols.files import Protocol
from prostateseg.result import Result
from prostateseg.scan import Scan
from prostateseg.structures import PROSTATE, RECTUM


@dataclass(frozen=True)
class CtSettings:
    """The options of `contour_ct`."""

    modality: ClassVar[Modality] = CT
    structures: tuple[str, ...] | None = None
    without: tuple[str, ...] = ()
    refine: bool = True
    without_terms: tuple[str, ...] = ()
    centre_mm: Sequence[float] | None = None

    def __post_init__(self) -> None:
        api.terms_without(self.without_terms)  # refused once, and not for each case

    def contour(
        self, scan: Scan, model: Model, protocol: Protocol | None = None, progress: Progress = silent
    ) -> Result:
        return api.contour_ct(
            scan,
            model=model,
            structures=self.structures,
            without=self.without,
            refine=self.refine,
            without_terms=self.without_terms,
            centre_mm=self.centre_mm,
            protocol=protocol,
            progress=progress,
        )

    def drawn(self, scan: Scan, model: Model) -> Sequence[str]:
        """Return the structures that a result should hold."""
        from prostateseg.ct.pipeline import choose_structures

        return choose_structures(scan, model, self.structures, self.without, self.refine)

    def switched_off(self) -> list[str]:
        return list(self.without_terms) if self.refine else ["refine", *self.without_terms]

    def ablations(self) -> dict[str, Self]:
        """Return the columns of the CT paper's Table II."""
        left_out = {
            "paper's fit": (),
            "without anatomy": ("anatomy",),
            "without shape": ("shape",),
            "organ histograms only": ("outside_histogram", "volume", "shape", "anatomy", "border"),
        }
        fit = replace(self, refine=False, structures=(PROSTATE.name, RECTUM.name))
        return {variant: replace(fit, without_terms=terms) for variant, terms in left_out.items()}


@dataclass(frozen=True)
class TrusSettings:
    """The options of `contour_trus`."""

    modality: ClassVar[Modality] = TRUS
    svm: bool = True
    axes: str | None = None
    centre_mm: Sequence[float] | None = None
    texture: bool = True
    network_only: bool = False

    def contour(
        self, scan: Scan, model: Model, protocol: Protocol | None = None, progress: Progress = silent
    ) -> Result:
        return api.contour_trus(
            scan,
            atlas=model,
            svm=self.svm,
            texture=self.texture,
            network_only=self.network_only,
            axes=self.axes,
            centre_mm=self.centre_mm,
            protocol=protocol,
            progress=progress,
        )

    def drawn(self, scan: Scan, model: Model) -> Sequence[str]:
        return model.structures

    def switched_off(self) -> list[str]:
        return [] if self.svm else ["svm"]

    def ablations(self) -> dict[str, Self]:
        """Return the method with less and less of the paper's."""
        return {
            "without texture": replace(self, texture=False),
            "without SVMs": replace(self, svm=False),
            "network alone": replace(self, network_only=True),
        }


Settings = CtSettings | TrusSettings


def settings_for(modality: str, ct: CtSettings, trus: TrusSettings) -> Settings:
    """Return the settings of one modality, and refuse any choice that was made for the other."""
    offered: dict[str, Settings] = {CT.key: ct, TRUS.key: trus}
    if modality not in offered:
        raise InputError(f"The modality must be {' or '.join(offered)}, not {modality!r}.")
    chosen = offered.pop(modality)
    for other in offered.values():
        if other != type(other)():
            raise InputError(f"These scans are {chosen.modality.title}. Leave out what is for {other.modality.title}.")
    return chosen


def words(given: Iterable[str]) -> tuple[str, ...]:
    """Return one name or several as a tuple."""
    return (given,) if isinstance(given, str) else tuple(given)
