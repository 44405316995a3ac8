"""Measuring segments as they now stand, in the world and so under their transform."""

from typing import Any

import numpy as np

from prostateseg.scene import results, segments, volumes
from prostateseg.structures import PROSTATE


def volume_ml(segmentation: Any, segment_id: str) -> float:
    volume = segments.volume_of(segmentation)
    window, mask = segments.read_mask(segmentation, segment_id, volume)
    return float(mask.sum(axis=(1, 2)) @ volumes.stack_of(volume, window).voxel_ml()[window[0]]) if mask.size else 0.0


def gland(segmentation: Any) -> dict[str, float]:
    """The prostate's width, height and length on ultrasound. Empty if there is no prostate."""
    from prostateseg.trus.measure import gland_measurements

    volume, segment_id = segments.volume_of(segmentation), segments.structure_ids(segmentation).get(PROSTATE.name)
    if segment_id is None:
        return {}
    window, mask = segments.read_mask(segmentation, segment_id, volume)
    if not mask.any():
        return {}
    stack = volumes.stack_of(volume, window)
    all_slices = np.pad(mask, ((window[0].start, stack.shape[0] - window[0].stop), (1, 1), (1, 1)))
    return gland_measurements(stack.mask_image(all_slices), results.stored(segmentation).provenance.get("axes"))
