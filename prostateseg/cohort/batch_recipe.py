"""All that decides a batch's contours, and the key by which a later run knows its own results."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

from prostateseg.cohort.identity import fingerprint
from prostateseg.cohort.settings import Settings
from prostateseg.errors import InputError
from prostateseg.io.images import read_scan
from prostateseg.io.model_description import description_of
from prostateseg.io.models import load_model
from prostateseg.model import Model
from prostateseg.protocols.files import Protocol
from prostateseg.result import Result
from prostateseg.scan import Scan

# What the keys of 0.1.0 hold, in their order.
_ARGUMENTS_OF_0_1_0 = {
    "ct": ("image", "model", "structures", "without", "refine", "without_terms", "centre_mm", "series", "spacing_mm"),
    "trus": ("image", "atlas", "svm", "axes", "centre_mm", "series", "spacing_mm"),
}


@dataclass(frozen=True)
class BatchRecipe:
    """How a batch reads and contours each scan."""

    model_path: Path | None
    model_identity: str
    key_of_0_1_0: str | None  # None for a model that 0.1.0 cannot have had
    settings: Settings
    series: str | None
    spacing_mm: Sequence[float] | None
    protocol: Protocol | None = None

    @classmethod
    def of(cls, path: Path | None, settings: Settings, series: str | None, spacing_mm: Sequence[float] | None) -> Self:
        """Return the recipe with the model that is now in a file, or with the built-in one."""
        identity, about = load_model(path, settings.modality.key).identity, description_of(settings.modality.key, path)
        earlier_key = None
        if path is None or "id_in_0_1_0" in about:
            earlier_key = _key_of_0_1_0(about.get("id_in_0_1_0"), settings, series, spacing_mm)
        return cls(path, identity, earlier_key, settings, series, spacing_mm)

    @property
    def key(self) -> str:
        """A digest of the model and of the choices that are not defaults, so that a new option changes no old key."""
        defaults = asdict(type(self.settings)())
        choices = asdict(self.settings) | {"series": self.series, "spacing_mm": self.spacing_mm}
        choices["protocol"] = self.protocol.text if self.protocol else None
        chosen = {name: value for name, value in choices.items() if _text(value) != _text(defaults.get(name))}
        return fingerprint(self.model_identity, _text(sorted(chosen.items())))

    def made(self, key: str) -> bool:
        """Tell whether results with this key are this recipe's."""
        return key == self.key or (key == self.key_of_0_1_0 and not self.protocol)

    def read(self, source: Path) -> Scan:
        return read_scan(source, series=self.series, spacing_mm=self.spacing_mm, modality=self.settings.modality.key)

    def contour(self, scan: Scan) -> Result:
        model = _model(self.model_path, self.settings.modality.key, self.model_identity)
        return self.settings.contour(scan, model, self.protocol)


def _key_of_0_1_0(
    model_id: str | None, settings: Settings, series: str | None, spacing_mm: Sequence[float] | None
) -> str:
    """Return the key that 0.1.0 gave such results. It had no ID for the built-in model, so any version of that fits."""
    modality, choices = settings.modality.key, asdict(settings)
    reading = {"series": series, "spacing_mm": spacing_mm, "modality": modality}
    arguments = {name: choices.get(name) for name in _ARGUMENTS_OF_0_1_0[modality]}
    return fingerprint(_text([model_id, reading, arguments]))


def _text(value: object) -> str:
    return json.dumps(value, default=list)


@lru_cache(maxsize=1)
def _model(path: Path | None, modality: str, identity: str) -> Model:
    """Load the model once in each worker."""
    model = load_model(path, modality)
    if model.identity != identity:
        raise InputError(f"{path or 'The built-in model'} is not the model that the batch began with.")
    return model
