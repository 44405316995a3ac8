"""How an organ is drawn out to a slice beyond its end.

Its last sections are stretched over the distance, as a first guess. Each guess is then slid to where the slice looks
most like the organ, and loses what looks like its surroundings: fat round a rectum, or urine above a prostate.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from prostateseg.grid import largest_piece

STRETCHED_MM = 9.0  # how much of the organ is drawn out
# These are tuned.
_BINS, _AROUND_MM = 24, 9
_BIN_SMOOTHING, _UNSEEN, _FOR_ORGAN = 0.7, 0.4, 0.6
_AGAINST_NEIGHBOURS = 0.3
_LOG_ODDS_RANGE = (-3, 0.1)  # the image may take much away, but adds little: muscle looks just like a prostate
_MM_PER_LOG_ODDS, _DEEPEST_MM, _BORDER_SMOOTHING_MM = 2.2, 5, 2.5
_SLIDE_PER_MM, _COST_OF_SLIDING = 1.2, 0.15  # the most, and in log odds, for each mm between slices
_LEAST_SHARE = 0.25  # of the guess: the user has said that the organ is in this slice


def extended(image: np.ndarray, labels: np.ndarray, label: int, spacing_mm: np.ndarray, paired: bool) -> np.ndarray:
    """Return a label's mask, carried on to the last slice of a stack. `spacing_mm` is along the stack's axes."""
    mask = labels == label
    old_first, old_last = np.flatnonzero(mask.any(axis=(1, 2)))[[0, -1]].tolist()
    first = max(old_first, old_last - round(STRETCHED_MM / spacing_mm[0]))
    sources = np.round(np.linspace(first, old_last, len(mask) - first)).astype(int)
    odds = _log_odds(image[first:], mask[first:], spacing_mm) - _AGAINST_NEIGHBOURS * ((labels != 0) & ~mask)[first:]
    grown, shift = mask.copy(), np.zeros(2, int)
    for level, source in enumerate(sources, first):
        if level == source or not mask[source].any():
            continue
        if level > old_last:
            shift += _best_slide(_slid(mask[source], shift), odds[level - first], spacing_mm)
        guess = _slid(mask[source], shift)
        grown[level] |= _section(guess if guess.any() else mask[source], odds[level - first], spacing_mm[1:], paired)
    return grown


def _log_odds(image: np.ndarray, mask: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """Return the log odds that each voxel is the organ's, by the grey levels in its last sections and near them."""
    grey = ndimage.median_filter(image, (1, 3, 3))  # a blur would put the grey of urine between gland and fat
    from_shadow_mm = ndimage.distance_transform_edt(~mask.any(axis=0), spacing_mm[1:])
    near = from_shadow_mm < _AROUND_MM
    bins = np.searchsorted(np.quantile(grey[:, near], np.arange(1, _BINS) / _BINS), grey)
    # What lies straight beyond the end may be more of the organ, so only what lies beside it is known to be other.
    counts = (
        np.bincount(values.ravel(), minlength=_BINS) for values in (bins[mask], bins[:, near & (from_shadow_mm > 0)])
    )
    own, other = (ndimage.gaussian_filter1d(each / max(int(each.sum()), 1), _BIN_SMOOTHING) for each in counts)
    return np.clip(np.log((own + 0.02 / _BINS) / (other + _UNSEEN / _BINS)) + _FOR_ORGAN, *_LOG_ODDS_RANGE)[bins]


def _best_slide(section: np.ndarray, odds: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """Return the small shift, in voxels, that puts a section on what is most like the organ."""
    reach = np.ceil(_SLIDE_PER_MM * spacing_mm[0] / spacing_mm[1:]).astype(int)
    padded = np.pad(odds, reach[:, None], constant_values=_LOG_ODDS_RANGE[0])
    likeness = np.einsum("yxji,ji->yx", sliding_window_view(padded, section.shape), section / max(section.sum(), 1))
    shifts = np.moveaxis(np.indices(likeness.shape), 0, -1) - reach
    likeness -= _COST_OF_SLIDING * (((shifts * spacing_mm[1:]) ** 2).sum(axis=-1) / spacing_mm[0] ** 2)
    return shifts.reshape(-1, 2)[likeness.argmax()]


def _slid(section: np.ndarray, shift: np.ndarray) -> np.ndarray:
    return ndimage.shift(section, shift, order=0)


def _section(guess: np.ndarray, odds: np.ndarray, spacing_mm: np.ndarray, paired: bool) -> np.ndarray:
    """Return a solid section that weighs the guess against the image, and is never empty."""
    outside_mm, inside_mm = (ndimage.distance_transform_edt(side, spacing_mm) for side in (~guess, guess))
    level_mm = outside_mm - np.minimum(inside_mm, _DEEPEST_MM) - _MM_PER_LOG_ODDS * odds
    level_mm = ndimage.gaussian_filter(level_mm, _BORDER_SMOOTHING_MM / spacing_mm)
    section = ndimage.binary_fill_holes(level_mm <= max(np.quantile(level_mm[guess], _LEAST_SHARE), 0))
    return section if paired else largest_piece(section)
