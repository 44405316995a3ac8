"""Fuse the registered cases' contours, trusting each most where its image looks like the patient's."""

import numpy as np
from scipy import ndimage

from prostateseg.trus.atlas import Case


def fuse(cases: list[Case], patient: Case) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean of the cases' signed distances to their borders, and their spread about it."""
    mismatch = [ndimage.uniform_filter((case.image - patient.image) ** 2, 9) for case in cases]
    weights = (np.stack([case.seen for case in cases]) + np.float32(0.05)) / (np.stack(mismatch) + 1e-3)
    weights /= weights.sum(axis=0)
    distances = np.stack([case.gland for case in cases])
    mean = (weights * distances).sum(axis=0)
    return mean, np.sqrt((weights * (distances - mean) ** 2).sum(axis=0))
