"""What the engines have learned: a CT model or an ultrasound atlas."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from prostateseg.errors import InputError
from prostateseg.structures import BY_NAME

# What one training case contributes. Its engine chooses the keys; an organ that the case lacks has none.
Record = Mapping[str, np.ndarray]

BACKGROUND = "background"  # the first class of every network
TUNED = "tuned"  # the key of a site's fine-tuned network, which a model holds beside the one that it was tuned from
_DIGEST_DIGITS = 12


@dataclass(frozen=True)
class Network:
    """A U-Net's weights, with all that it takes to show it a scan and to read its answer."""

    classes: tuple[str, ...]  # in the order of its logits; one that is a structure has that structure's name
    windows: tuple[tuple[float, ...], ...] = ()  # the level and width of the intensity window of each input channel
    spacing: tuple[float, ...] = ()  # x, y, z: in mm, or in gland radii for a window that is scaled to the gland
    shape: tuple[int, ...] = ()  # z, y, x; empty if it takes a volume of any size
    origin_mm: tuple[float, ...] = ()  # in the pelvic frame; empty if it has no fixed place there
    weights: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False, compare=False)

    @cached_property
    def digest(self) -> str:
        """The digest of its weights."""
        return _digest_of_arrays(self.weights)


@dataclass(frozen=True)
class Example:
    """A site's case as a network is fine-tuned on it. No model holds one."""

    image: np.ndarray  # like the labels, as in a simulated example of that modality
    labels: np.ndarray
    agreement: dict[str, float]  # for each structure that is to be learned, the Dice of the untuned network's contour


@dataclass(frozen=True)
class Model:
    """A site's model is the built-in one plus its own records, so it stays whole when the built-in one changes."""

    modality: str  # a key of modalities.MODALITIES
    networks: Mapping[str, Network]
    simulated: tuple[Record, ...]
    site: tuple[Record, ...] = ()
    provenance: dict[str, Any] = field(default_factory=dict)  # plain JSON, with no patient's name or ID
    site_entries: tuple[dict[str, Any], ...] = ()  # likewise: how training recognises each site record's case
    method_version: int = 1  # the engine leaves out later versions' steps, so a commissioned model stays as it was
    tuned_structures: tuple[str, ...] = ()  # those that the TUNED network draws
    tuned_on: tuple[str, ...] = ()  # the digests of the scans that it has seen
    # By structure: the power to which a confidence is raised to predict this site's Dice. It is 1 where not given.
    calibration: Mapping[str, float] = field(default_factory=dict)

    @property
    def structures(self) -> tuple[str, ...]:
        """The names of the structures that it contours, in the order of their labels."""
        return tuple(name for name in BY_NAME if any(name in network.classes for network in self.networks.values()))

    @cached_property
    def weights_id(self) -> str:
        """A digest that changes with any network's weights, classes, grid or windows."""
        return _digest(f"{name} {network} {network.digest}".encode() for name, network in sorted(self.networks.items()))

    @cached_property
    def identity(self) -> str:
        """A digest that changes with the networks or with any case. Working it out unpacks the whole model."""
        simulated, site = (list(map(_digest_of_arrays, records)) for records in (self.simulated, self.site))
        return _digest([" ".join([f"{self.weights_id} {simulated} {site}", *self.tuned_structures]).encode()])

    def network_for(self, structure: str, untuned: str) -> Network:
        """Return the network that draws a structure: the tuned one, or else the one with the key `untuned`."""
        return self.networks[TUNED if structure in self.tuned_structures else untuned]

    def settings_among[Settings](self, versions: Mapping[int, Settings]) -> Settings:
        """Return, of an engine's settings for each version of its method, those that this model was made for."""
        if self.method_version not in versions:
            raise InputError("This model was made by a later version of prostateseg. Upgrade to use it.")
        return versions[self.method_version]

    def calibrated(self, confidence: Mapping[str, float], built_in: Mapping[str, float]) -> dict[str, float]:
        """Return the Dice to expect of each structure, from the engine's own estimate and the built-in calibration."""
        powers = {name: built_in.get(name, 1) * self.calibration.get(name, 1) for name in confidence}
        return {name: value ** powers[name] for name, value in confidence.items()}

    def with_cases(self, records: Iterable[Record]) -> Self:
        """Return the model with more of a site's cases."""
        return replace(self, site=(*self.site, *records))

    def with_tuned(self, network: Network | None, structures: Sequence[str] = ()) -> Self:
        """Return the model with this tuned network for these structures, or without any."""
        networks = {key: its for key, its in self.networks.items() if key != TUNED}
        if network is None or not structures:
            return replace(self, networks=networks, tuned_structures=(), tuned_on=())
        return replace(self, networks=networks | {TUNED: network}, tuned_structures=tuple(structures))


def _digest_of_arrays(arrays: Mapping[str, np.ndarray]) -> str:
    return _digest(f"{key} {a.dtype.str} {a.shape}".encode() + a.tobytes() for key, a in sorted(arrays.items()))


def _digest(pieces: Iterable[bytes]) -> str:
    hasher = hashlib.sha256()
    for piece in pieces:
        hasher.update(piece)
    return hasher.hexdigest()[:_DIGEST_DIGITS]
