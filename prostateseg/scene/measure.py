"""Measuring segments as they now stand, in the world and so under their transform."""

from typing import Any

from prostateseg.scene import segments, volumes


def volume_ml(segmentation: Any, segment_id: str) -> float:
    volume = segments.volume_of(segmentation)
    window, mask = segments.read_mask(segmentation, segment_id, volume)
    return float(mask.sum(axis=(1, 2)) @ volumes.stack_of(volume, window).voxel_ml()[window[0]]) if mask.size else 0.0


def gland(segmentation: Any) -> dict[str, float]:
    return {}
