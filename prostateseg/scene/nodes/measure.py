"""Measuring segments as they now stand, in the world and so under their transform."""

from typing import Any

import numpy as np

from prostateseg.scene.nodes import links, results, segments, volumes
from prostateseg.structures import PROSTATE
from prostateseg.trus.measure import gland_measurements


def volume_ml(segmentation: Any, segment_id: str) -> float:
    """Return a segment's volume, with each slice at its own thickness."""
    volume = links.volume_of(segmentation)
    window, mask = segments.read_mask(segmentation, segment_id, volume)
    counts = [np.count_nonzero(section) for section in mask]  # many times quicker than a sum along two axes
    return float(counts @ volumes.stack_of(volume, window).voxel_ml()[window[0]]) if mask.size else 0.0


def gland(segmentation: Any) -> dict[str, float]:
    """Return the prostate's width, height and length on ultrasound, or nothing if there is no prostate."""
    volume, segment_id = links.volume_of(segmentation), segments.structure_ids(segmentation).get(PROSTATE.name)
    if segment_id is None:
        return {}
    window, mask = segments.read_mask(segmentation, segment_id, volume)
    if not mask.any():
        return {}
    stack = volumes.stack_of(volume, window)
    # A margin only where the scan has one, so that a gland at its edge counts as cut off.
    margins = [(span.start, count - span.stop) for span, count in zip(window, stack.shape, strict=True)]
    all_slices = np.pad(mask, [margins[0], *np.minimum(margins[1:], 1)])
    stored = results.stored(segmentation)
    return gland_measurements(stack.binary_image(all_slices), stored.axes, stored.cut_off)


def psa_density_in_words(psa_ng_ml: float, measured: dict[str, float]) -> str:
    """State PSA per millilitre of gland. If the scan cuts the gland off, the true density is lower."""
    cut_off = any(value for key, value in measured.items() if key.endswith("_cut_off"))
    return f"Density {'at most ' if cut_off else ''}{psa_ng_ml / measured['volume_ml']:.3f} ng/mL²"
