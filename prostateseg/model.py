"""What the engines have learned: a CT model or an ultrasound atlas."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

# What one training case contributes. Its engine chooses the keys; an organ that the case lacks has none.
Record = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Model:
    """A site's model is the built-in one plus its own records, so it stays whole when the built-in one changes."""

    modality: str  # "ct" or "trus"
    shared: Mapping[str, np.ndarray]  # what belongs to no one case, such as network weights
    simulated: tuple[Record, ...]
    site: tuple[Record, ...] = ()
    provenance: dict[str, Any] = field(default_factory=dict)  # plain JSON, with no patient's name or ID

    @classmethod
    def of_networks(cls, modality: str, networks: Mapping[str, Mapping[str, np.ndarray]]) -> Self:
        """A model with these networks' weights, by network name, and no cases yet."""
        shared = {f"{name}/{key}": array for name, weights in networks.items() for key, array in weights.items()}
        return cls(modality, shared, ())

    def network(self, name: str) -> dict[str, np.ndarray]:
        prefix = f"{name}/"
        return {key.removeprefix(prefix): self.shared[key] for key in self.shared if key.startswith(prefix)}

    def with_cases(self, records: Iterable[Record]) -> Self:
        return replace(self, site=(*self.site, *records))
