"""Atlas cases, and the choice of those most like a new patient.

Every case lies in its own window, centred on its gland and scaled to it. That common frame is the template's, and
the stages that follow measure lengths in its voxels.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from prostateseg.grid import Grid, largest_piece, signed_distance_mm
from prostateseg.model import Model, Record
from prostateseg.trus.locate import Estimate
from prostateseg.trus.window import WINDOW_SHAPE

MOST_CASES = 15
FEWEST_CASES = 8  # simulated cases make up this number
_STEPS = 8  # stored per voxel of distance, and per unit of log odds
_LIMIT = 7 * _STEPS  # nothing needs larger values, and level ones pack well
_VOXELS = Grid(WINDOW_SHAPE, np.zeros(3), np.ones(3), np.eye(3))


@dataclass(frozen=True)
class Case:
    """A patient's window. Past the scanned part, each array repeats its edge."""

    image: np.ndarray  # 0 to 1
    log_odds: np.ndarray  # the outliner's first estimate
    outline: np.ndarray  # signed distance to that estimate's border, negative inside
    seen: np.ndarray  # True in the scanned part
    gland: np.ndarray  # signed distance to the reference's border; a new patient has only the outline

    @classmethod
    def of(cls, estimate: Estimate) -> Self:
        image, log_odds = map(estimate.filled, (estimate.image, estimate.log_odds))
        outline = distance_map(ndimage.gaussian_filter(log_odds, 1) > 0)
        return cls(image, log_odds, outline, estimate.filled(np.ones(estimate.image.shape, bool), "constant"), outline)

    @classmethod
    def read(cls, record: Record) -> Self:
        log_odds, outline, gland = (record[key] / np.float32(_STEPS) for key in ("log_odds", "outline", "gland"))
        return cls(record["image"] / np.float32(255), log_odds, outline, record["seen"], gland)

    def record(self) -> Record:
        maps = {"log_odds": self.log_odds, "outline": self.outline, "gland": self.gland}
        stored = {key: (_STEPS * array).round().clip(-_LIMIT, _LIMIT).astype(np.int8) for key, array in maps.items()}
        image = (255 * self.image).round().astype(np.uint8)
        return {**stored, "image": image, "seen": self.seen, "thumbnail": self.thumbnail().astype(np.float16)}

    def thumbnail(self) -> np.ndarray:
        """Appearance and shape in a few thousand numbers, so that choosing cases reads little of a large atlas."""
        arrays = self.image, np.tanh(self.outline)
        looks, shape = (ndimage.uniform_filter(array, 4)[6:-4:4, 6:-4:4, 6:-4:4] for array in arrays)
        return np.stack([(looks - looks.mean()) / (looks.std() + 1e-3), shape])


def distance_map(mask: np.ndarray) -> np.ndarray:
    return ndimage.gaussian_filter(signed_distance_mm(largest_piece(mask), _VOXELS), 0.8)


def choose_cases(patient: Case, model: Model) -> list[Case]:
    """The site's cases that are most like the patient, and simulated ones while there are too few of those."""
    thumbnail = patient.thumbnail()

    def likest(records: tuple[Record, ...], count: int) -> list[Record]:
        return sorted(records, key=lambda record: float(np.mean((record["thumbnail"] - thumbnail) ** 2)))[:count]

    chosen = likest(model.site, MOST_CASES)
    if len(chosen) < FEWEST_CASES:
        chosen += likest(model.simulated, FEWEST_CASES - len(chosen))
    return [Case.read(record) for record in chosen]
