"""Train the two ultrasound networks. Every step crops, stretches and displays its examples afresh.

The ranges and chances of the augmentation, and the networks' sizes, are tuned.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import ndimage

from prostateseg.model import Network
from prostateseg.progress import Progress
from prostateseg.simulate import trus
from prostateseg.simulate.trus.noise import waves
from prostateseg.train.unet import Minibatches, Sample, UNet, train, trained
from prostateseg.trus.block import Block, centred_axes
from prostateseg.trus.networks import EXAMPLE_SPACING_MM, Location, image_channels, window_channels

_LOCALISATION_SHAPE = (32, 32, 40)
_LONG_GLAND_RATE = 3e-4

Example = tuple[np.ndarray, np.ndarray]  # the upright image and each voxel's share of gland, both 0 to 255
Sampler = Callable[[Network, np.random.Generator, Example], Sample]


def example(seed: int) -> Example:
    """Scan a simulated patient."""
    _, image, gland_mm = trus.volume(seed, EXAMPLE_SPACING_MM)
    return image, (255 * np.clip(0.5 - gland_mm / 1.6, 0, 1)).astype(np.uint8)


def train_localisation(network: Network, examples: list[Example], steps: int, progress: Progress) -> Network:
    """Return the localisation network after training on these examples."""
    minibatches = batches(localisation_sample, network, examples, size=4)
    return trained(network, (2, 2, 2), (16, 32, 64), minibatches, steps, progress)


def train_segmentation(network: Network, examples: list[Example], steps: int, progress: Progress) -> Network:
    """Return the segmentation network after training on these examples, at about their own proportions."""
    minibatches = batches(partial(segmentation_sample, long_glands=False), network, examples, size=2)
    return trained(network, (2, 2, 2), (16, 32, 64, 96), minibatches, steps, progress)


def train_on_long_glands(network: Network, examples: list[Example], steps: int, progress: Progress) -> Network:
    """Return the segmentation network after a gentler stage, without which it ends a long gland too early."""
    unet = UNet.load(network.weights)
    train(unet, batches(segmentation_sample, network, examples, size=2), steps, _LONG_GLAND_RATE, progress)
    return replace(network, weights=unet.weights())


def batches(sampler: Sampler, network: Network, examples: list[Example], size: int) -> Minibatches:
    """Return minibatches of samples from examples that are picked at random."""
    return Minibatches(lambda rng: sampler(network, rng, examples[rng.integers(len(examples))]), size)


def segmentation_sample(
    network: Network, rng: np.random.Generator, patient: Example, long_glands: bool = True
) -> Sample:
    """Return a window that is only roughly on the gland, with its shares of background and gland."""
    image, gland = _as_acquired(rng, patient, long_glands)
    true = Location.of(gland.holding(gland.values / np.float32(255)))
    centre_mm = true.centre_mm + rng.normal(0, rng.uniform(1.5, 4.5), 3)
    axes = Location(centre_mm, true.radius_mm * rng.lognormal(-0.07, 0.14)).window_mm(network)
    part = image.covered(axes)
    seen = [axis[p] for axis, p in zip(axes, part, strict=True)]
    channels = window_channels(network, _displayed(rng, image, seen), part)
    share = np.zeros(channels.shape[:3], np.float32)
    share[part] = gland.at(seen).values / 255
    return channels, np.stack([1 - share, share], axis=-1)


def localisation_sample(network: Network, rng: np.random.Generator, patient: Example) -> Sample:
    """Return a coarse volume, with its shares of background, apex half and base half.

    Unless the probe is below the gland and along z, all of it is background.
    """
    image, gland = _as_acquired(rng, patient)
    base = (0.5 + (gland.axes_mm[0][:, None, None] - gland.centroid_mm()[0]) / 12).clip(0, 1).astype(np.float32)
    if rng.random() < 0.15:  # the probe has lost contact on one side
        fade = rng.choice([-1, 1]) * image.axes_mm[2] + rng.uniform(0, 20)
        image = image.holding(
            image.values * (fade / rng.uniform(3, 15)).clip(rng.uniform(0, 0.3), 1).astype(np.float32)
        )
    arrays = [image.values, gland.values * (1 - base), gland.values * base]
    order, flips = np.arange(3), [0] if rng.random() < 0.5 else []
    if rng.random() < 0.12:  # an end-fire scan looks much the same from the side as from the front
        order = order[::-1]
    elif rng.random() < 0.12:
        order, flips = rng.permutation(3), np.flatnonzero(rng.random(3) < 0.5).tolist()
    upright = order.tolist() == [0, 1, 2] and 1 not in flips
    arrays = [np.flip(array.transpose(order.tolist()), tuple(flips)) for array in arrays]
    image, *halves = (Block(array, centred_axes(array.shape, gland.spacing_mm[order])) for array in arrays)
    axes = centred_axes(_LOCALISATION_SHAPE, network.spacing[0], rng.normal(0, 5, 3))
    part = image.covered(axes)
    seen = [axis[p] for axis, p in zip(axes, part, strict=True)]
    shares = np.zeros((*_LOCALISATION_SHAPE, 3), np.float32)
    if upright:
        shares[(*part, slice(1, 3))] = np.stack([half.at(seen).values / 255 for half in halves], axis=-1)
    shares[..., 0] = 1 - shares.sum(axis=-1)
    return image_channels(network, _displayed(rng, image, seen), _LOCALISATION_SHAPE, part), shares


def _as_acquired(rng: np.random.Generator, patient: Example, long_glands: bool = False) -> tuple[Block, Block]:
    """Stretch, perhaps mirror, and crop an example. Many stacks stop at the gland's ends, or short of them."""
    image, gland = (array[..., ::-1] for array in patient) if rng.random() < 0.5 else patient
    window = []
    for axis, others in enumerate(((1, 2), (0, 2), (0, 1))):
        first, last = np.flatnonzero(gland.max(axis=others) > 127)[[0, -1]]
        if axis == 0 and rng.random() < 0.5:
            margins = (last - first) * (0.03 - rng.exponential(0.09, 2).clip(0, 0.35))
        else:
            margins = rng.uniform(-1, 50 if axis else 25, 2) + np.array([0, 6 * (axis == 1)])
        window.append(slice(max(0, round(first - margins[0])), round(last + 1 + margins[1])))
    image, gland = image[tuple(window)], gland[tuple(window)]
    stretch = rng.lognormal(0, [0.1 if long_glands else 0.05, 0.05, 0.05])
    if long_glands and rng.random() < 0.15:  # a stepped probe can drag the gland along, which then fills more slices
        stretch[0] *= rng.uniform(1.1, 1.55)
    axes = centred_axes(image.shape, EXAMPLE_SPACING_MM * stretch)
    return Block(image, axes), Block(gland, axes)


def _displayed(rng: np.random.Generator, image: Block, axes_mm: list[np.ndarray]) -> np.ndarray:
    """Return the image on these axes, as another scanner might slice and display it."""
    u = rng.uniform
    if u() < 0.25:  # a stepper's slices
        step = rng.integers(2, 6)
        image = image.crop((slice(rng.integers(step // 2 + 1), None, step), slice(None), slice(None)))
    shown = image.at(axes_mm).values / 255
    in_fan = (shown > 0) | (u() < 0.5)
    shown *= (
        u(0.85, 1.25)
        / (np.percentile(shown[::2, ::2, ::2], 99.7) + 0.01)
        * np.exp(u(0, 0.2) * waves(rng, shown.shape, tuple(size / 5 for size in shown.shape)))
    )
    shown = shown.clip(1e-4, u(0.9, 1.2)) ** float(rng.lognormal(-0.05, 0.2))
    # Scanners smooth their speckle away or sharpen it, and each has its own grey curve.
    shown += u(-0.8, 1.2) * (shown - ndimage.uniform_filter(shown, (1, 3, 3)))
    shown = (shown + u(-0.05, 0.05) * np.sin(2 * np.pi * shown)).clip(1e-4, None)
    if u() < 0.35:  # some scanners raise the gain with depth until urine and shadows are an even grey
        depth_mm = np.hypot(axes_mm[1][:, None] - image.axes_mm[1][-1], u(0, 1) * axes_mm[2])
        haze = u(0.2, 0.55) * (depth_mm / u(20, 55)).clip(0, 1).astype(np.float32) * in_fan
        power = u(1.5, 4)
        shown = (shown**power + haze**power) ** (1 / power)
    return shown + u(0, 0.025) * u() * rng.standard_normal(shown.shape, np.float32)
