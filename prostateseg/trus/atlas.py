"""Atlas cases, and the choice of those most like a new patient.

Every case lies in its own window, centred on its gland and scaled to it. That common frame is the template's, and
the stages that follow measure lengths in its voxels.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import ndimage

from prostateseg.grid import Grid, largest_piece, signed_distance_mm
from prostateseg.model import Model, Record
from prostateseg.trus.estimate import Estimate

MOST_CASES = 15  # tuned
FEWEST_CASES = 8  # tuned; simulated cases make up this number
_SMOOTHING, _LEAST_SHARPNESS = 0.8, 0.3  # tuned
# These are part of the model format.
_STEPS = 8  # stored per voxel of distance, and per unit of log odds
_LIMIT = 7 * _STEPS  # nothing needs larger values, and level ones pack well
_STORED_AS = {"log_odds": "log_odds", "estimate": "outline", "reference": "gland"}
_THUMBNAIL_STEP = 4
_THUMBNAIL = (slice(6, -4, _THUMBNAIL_STEP),) * 3


@dataclass(frozen=True)
class AtlasCase:
    """A patient's window. Past the scanned part, each array repeats its edge. Distances are negative inside."""

    image: np.ndarray  # 0 to 1
    log_odds: np.ndarray  # of gland, by the segmentation network
    estimate: np.ndarray  # the signed distance to the network's border
    seen: np.ndarray  # True in the scanned part
    reference: np.ndarray  # the signed distance to the site's contour; a new patient has the estimate here too

    @classmethod
    def of(cls, estimate: Estimate) -> Self:
        """Return the case of a new patient."""
        image, log_odds = map(estimate.filled, (estimate.image, estimate.log_odds))
        distances = estimated_border(log_odds)
        seen = estimate.filled(np.ones(estimate.image.shape, bool), "constant")
        return cls(image, log_odds, distances, seen, distances)

    @classmethod
    def read(cls, record: Record) -> Self:
        """Return the case that a model's record holds."""
        maps = {name: record[key] / np.float32(_STEPS) for name, key in _STORED_AS.items()}
        return cls(image=record["image"] / np.float32(255), seen=record["seen"], **maps)

    @cached_property
    def faintness(self) -> np.ndarray:
        """Over about how many voxels the network's log odds change by 1."""
        sharpness = np.linalg.norm(np.gradient(ndimage.gaussian_filter(self.log_odds, 1)), axis=0)
        return 1 / (sharpness + _LEAST_SHARPNESS)

    def record(self) -> Record:
        """Return the case as a model stores it, in 8 bits."""
        steps = {key: (_STEPS * getattr(self, name)).round() for name, key in _STORED_AS.items()}
        stored = {key: array.clip(-_LIMIT, _LIMIT).astype(np.int8) for key, array in steps.items()}
        image = (255 * self.image).round().astype(np.uint8)
        return {**stored, "image": image, "seen": self.seen, "thumbnail": self.thumbnail().astype(np.float16)}

    def thumbnail(self) -> np.ndarray:
        """Return appearance and shape in a few thousand numbers, so that choosing cases reads little of an atlas."""
        arrays = self.image, np.tanh(self.estimate)
        image, shape = (ndimage.uniform_filter(array, _THUMBNAIL_STEP)[_THUMBNAIL] for array in arrays)
        return np.stack([(image - image.mean()) / (image.std() + 1e-3), shape])


def estimated_border(log_odds: np.ndarray) -> np.ndarray:
    """Return the signed distance to the border that a network's log odds give."""
    return distance_map(ndimage.gaussian_filter(log_odds, 1) > 0)


def distance_map(mask: np.ndarray) -> np.ndarray:
    """Return the smoothed signed distance to the mask's largest piece, in voxels."""
    unit_grid = Grid(mask.shape, np.zeros(3), np.ones(3), np.eye(3))
    return ndimage.gaussian_filter(signed_distance_mm(largest_piece(mask), unit_grid), _SMOOTHING)


def choose_cases(patient: AtlasCase, model: Model) -> list[AtlasCase]:
    """Return the site's cases that are most like the patient, and simulated ones while there are too few."""
    thumbnail = patient.thumbnail()

    def nearest(records: tuple[Record, ...], count: int) -> list[Record]:
        return sorted(records, key=lambda record: float(np.mean((record["thumbnail"] - thumbnail) ** 2)))[:count]

    chosen = nearest(model.site, MOST_CASES)
    if len(chosen) < FEWEST_CASES:
        chosen += nearest(model.simulated, FEWEST_CASES - len(chosen))
    return [AtlasCase.read(record) for record in chosen]
