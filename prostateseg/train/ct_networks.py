"""Train the two CT networks. An example has no blur or noise: every step augments one and scans it afresh.

The ranges and chances of the augmentation, and the networks' sizes, are tuned.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from prostateseg.ct.networks import (
    BONE_CLASSES,
    FEMALE_ORGANS,
    UNKNOWN_LABEL,
    bone_channels,
    organ_channels,
    organ_grid,
)
from prostateseg.grid import Grid
from prostateseg.model import BACKGROUND, Network
from prostateseg.progress import Progress
from prostateseg.simulate.ct import phantom
from prostateseg.simulate.ct.layout import Anatomy
from prostateseg.simulate.ct.scanner import scanned
from prostateseg.structures import BY_NAME, RECTUM
from prostateseg.train.checkpoints import Checkpoint, Example
from prostateseg.train.unet import Minibatches, Sample, trained

_FEMALE_LABEL = 255  # in an example's labels, for the class that is no structure
_ANATOMIES = (*[Anatomy.PROSTATE] * 7, Anatomy.PROSTATECTOMY, Anatomy.FEMALE)  # examples take them in turn
ABSENT_SLACK = 3000  # without it, the network learns never to draw a class that most patients lack
_ORGAN_WINDOWS = ((40, 80, 80), (40, 96, 64), (48, 96, 80))  # smaller ones are quicker, and mostly organ


def bone_example(network: Network, seed: int) -> Example:
    """Draw a body for the bone network. It is mostly a pelvis, and sometimes what lies above or below one."""
    rng = np.random.default_rng([seed, 2])
    low = np.array([-198, -135, -160]) + rng.normal(0, [8, 10, 20]) + np.array([0, 0, rng.choice([0, 0, 0, -170, 170])])
    grid = Grid.box(low, low + np.array([396, 285, 357]), network.spacing)
    drawn = phantom(rng, grid, 6, 0.09, implant_chance=0.15, anatomy=_ANATOMIES[seed % len(_ANATOMIES)])
    if rng.random() < 0.6:  # the couch
        rows = np.flatnonzero((drawn.hu > -500).any(axis=(0, 2)))
        drawn.hu[:, rows[-1] + 1 : rows[-1] + rng.integers(2, 5)] = rng.uniform(-200, 700)
    return drawn.hu, drawn.parts


def organ_example(network: Network, seed: int) -> Example:
    """Draw a pelvis on the organ network's grid."""
    anatomy = _ANATOMIES[seed % len(_ANATOMIES)]
    drawn = phantom(np.random.default_rng([seed, 3]), organ_grid(network), 2, anatomy=anatomy)
    drawn.labels[drawn.anus] = RECTUM.label  # a network that had to guess where it ends would taper it
    drawn.labels[drawn.female] = _FEMALE_LABEL
    return drawn.hu, drawn.labels


def train_bones(
    network: Network, examples: list[Example], steps: int, progress: Progress, file: Path | None = None
) -> Network:
    """Return the bone network after training on these examples. `file` is for its checkpoints."""
    minibatches = Minibatches(lambda rng: bone_sample(network, rng, examples[rng.integers(len(examples))]))
    checkpoint = Checkpoint(file) if file else None
    return trained(network, (2, 2, 2), (24, 48, 64, 96), minibatches, steps, progress, checkpoint=checkpoint)


def train_organs(
    network: Network, examples: list[Example], steps: int, progress: Progress, file: Path | None = None
) -> Network:
    """Return the organ network after training. A new one gets a class for each soft structure in the examples."""
    if not network.weights:
        drawn = [name for name, label in organ_labels().items() if any(label in labels for _, labels in examples)]
        network = replace(network, classes=(BACKGROUND, *drawn))
    minibatches = Minibatches(lambda rng: organ_sample(network, rng, examples[rng.integers(len(examples))]))
    checkpoint = Checkpoint(file) if file else None
    return trained(network, (1, 2, 2), (16, 48, 64, 96), minibatches, steps, progress, ABSENT_SLACK, checkpoint)


def organ_labels() -> dict[str, int]:
    """Return the value that each class of an organ network has in an example's labels."""
    values = {name: structure.label for name, structure in BY_NAME.items() if name not in BONE_CLASSES}
    return values | {FEMALE_ORGANS: _FEMALE_LABEL}


def bone_sample(network: Network, rng: np.random.Generator, example: Example) -> Sample:
    """Return a window of an example, as some scanner might show it, with each bone part's share of its voxels."""
    values = {name: part for part, name in enumerate(BONE_CLASSES)}
    hu, classes = _perhaps_mirrored(rng, example, network.classes, values)
    middle, grid = np.divide(hu.shape, 2), Grid.box((0, 0, 0), (1, 1, 1), network.spacing)
    hu, classes = _stretched(rng, (hu, classes), _window(rng, hu.shape, (48, 64, 96), middle), middle, 0.05)
    seen = _cut_off(rng, scanned(hu, grid, rng), (0.3, 0.1, 0.2))
    return bone_channels(network, seen), _one_hot(classes * ~np.isnan(seen), len(network.classes))


def organ_sample(network: Network, rng: np.random.Generator, example: Example, harshness: float = 1) -> Sample:
    """Return a window of an example, as some scanner might show it, with each organ's share of its voxels.

    `harshness` scales the scanner's blur and noise, of which a real scan already has some.
    """
    whole = organ_grid(network)
    hu, classes = _perhaps_mirrored(rng, example, network.classes, organ_labels())
    size = _ORGAN_WINDOWS[rng.integers(len(_ORGAN_WINDOWS))]
    window = _window(rng, hu.shape, size, whole.indices_zyx((0, 12, -12)))
    hu, classes = _stretched(rng, (hu, classes), window, whole.indices_zyx((0, 0, 0)), 0.04)
    hu, classes = _sheared(rng, (hu, classes))
    grid = whole.crop(window)
    # A frame from real bones is only good to a few millimetres, so the network is told slightly wrong places.
    grid = replace(grid, origin_mm=grid.origin_mm + rng.normal(0, [2, 4, 3]))
    seen = _cut_off(rng, scanned(hu, grid, rng, harshness), (0.15, 0.02, 0.04))
    return organ_channels(network, seen, grid), _one_hot(classes * ~np.isnan(seen), len(network.classes))


def _perhaps_mirrored(
    rng: np.random.Generator, example: Example, classes: tuple[str, ...], values: dict[str, int]
) -> Example:
    """Mirror an example half of the time, and turn its `values` into indices of `classes`."""
    hu, labels = example
    names = classes[1:]
    if rng.random() < 0.5:
        hu, labels, names = hu[..., ::-1], labels[..., ::-1], tuple(map(_other_side, names))
    class_of = np.zeros(256, np.uint8)
    class_of[[values[name] for name in names]] = range(1, len(classes))
    class_of[UNKNOWN_LABEL] = len(classes)  # no class gets a share of it
    return hu, class_of.take(labels)


def _other_side(name: str) -> str:
    """Return a structure's name in the mirror. TG-263 ends the name of a paired one with its side."""
    return name[:-2] + {"_L": "_R", "_R": "_L"}.get(name[-2:], name[-2:])


def _window(
    rng: np.random.Generator, shape: tuple[int, ...], size: tuple[int, ...], middle: np.ndarray
) -> tuple[slice, ...]:
    """Return a random window that is mostly near `middle`, yet sometimes at an edge."""
    spare = np.subtract(shape, size)
    starts = np.clip(rng.normal(middle - np.divide(size, 2), 0.3 * spare), 0, spare).astype(int).tolist()
    return tuple(slice(start, start + length) for start, length in zip(starts, size, strict=True))


def _stretched(
    rng: np.random.Generator, example: Example, window: tuple[slice, ...], fixed: np.ndarray, spread: float
) -> Example:
    """Return the window of a patient who is stretched unevenly along each axis, about the voxel `fixed`."""
    for axis, span in enumerate(window):
        steps = np.arange(span.start, span.stop) - fixed[axis]
        wave = 15 * spread * np.sin(steps * rng.uniform(0.05, 0.25) + rng.uniform(0, 2 * np.pi))
        at = np.rint(fixed[axis] + steps * rng.normal(1, spread) + wave).astype(int)
        example = example[0].take(at, axis, mode="clip"), example[1].take(at, axis, mode="clip")
    return example


def _sheared(rng: np.random.Generator, example: Example) -> Example:
    """Slide each slice backwards or forwards by whole voxels, so that the organs lean and bend a little more."""
    hu, classes = example
    levels = np.arange(len(hu)) - len(hu) / 2
    shifts = rng.normal(0, 0.08) * levels + rng.normal(0, 0.8) * np.sin(
        levels * rng.uniform(0.1, 0.3) + rng.uniform(0, 7)
    )
    rows = np.clip(np.arange(hu.shape[1]) + np.rint(shifts).astype(int)[:, None], 0, hu.shape[1] - 1)
    at = np.arange(len(hu))[:, None], rows
    return hu[at], classes[at]


def _cut_off(rng: np.random.Generator, hu: np.ndarray, chances_zyx: tuple[float, ...]) -> np.ndarray:
    """End the scan early along each axis, with the given chances."""
    for axis, chance in enumerate(chances_zyx):
        if rng.random() < chance:
            np.moveaxis(hu, axis, 0)[:: rng.choice([1, -1])][: rng.integers(1, hu.shape[axis] * 0.4)] = np.nan
    return hu


def _one_hot(classes: np.ndarray, count: int) -> np.ndarray:
    return np.moveaxis(classes == np.arange(count, dtype=np.uint8).reshape(-1, 1, 1, 1), 0, -1)
