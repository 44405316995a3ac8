"""Masks that cost only their bounding box, and the way between masks that may overlap and one label map."""

import base64
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import SimpleITK as sitk

from prostateseg.grid import Grid, Window, bounding_window

NOWHERE = (slice(0, 0),) * 3


class Mask(NamedTuple):
    """The voxels of one structure, within a window of a grid."""

    window: Window
    voxels: np.ndarray  # booleans, of the window's shape

    @classmethod
    def of(cls, voxels: np.ndarray, window: Window = NOWHERE) -> "Mask":
        """Return the bounding box of an array that starts where the window does."""
        box = bounding_window(voxels)
        if box is None:
            return EMPTY
        return cls(_shifted(box, [span.start for span in window]), voxels[box].astype(bool))

    @classmethod
    def on(cls, grid: Grid, image: sitk.Image) -> "Mask":
        """Return the voxels of the grid at which an image, on any grid in the same patient space, is not zero."""
        own = Grid.of(image)
        start = np.rint(grid.indices_zyx(own.origin_mm)).astype(int)
        place = _shifted(own.whole, start.tolist())
        is_within = (start >= 0).all() and (start + own.shape <= grid.shape).all()
        if is_within and np.allclose(own.spacing_mm, grid.spacing_mm, 1e-4) and own.matches(grid.crop(place)):
            # Most masks are crops of the grid, and a whole body is slow to resample.
            return cls.of(sitk.GetArrayViewFromImage(image), place)
        part = cropped(sitk.GetArrayViewFromImage(image), own)
        window = NOWHERE if part is None else grid.window(Grid.of(part).corners_mm(), max(part.GetSpacing()) / 2)
        if 0 in grid.crop(window).shape:
            return EMPTY
        return cls.of(grid.crop(window).sample(part, interpolator=sitk.sitkNearestNeighbor), window)

    def image(self, grid: Grid) -> sitk.Image:
        """Return the mask as a crop of its grid. An image cannot be empty, so an empty mask has one voxel of 0."""
        if not self.voxels.size:
            return grid.image(np.zeros((1, 1, 1), bool))
        return grid.crop(self.window).image(self.voxels)

    def within(self, outer: Window) -> Window:
        """Return the mask's place in an array that fills a window around it."""
        return _shifted(self.window, [-span.start for span in outer]) if self.voxels.size else NOWHERE


EMPTY = Mask(NOWHERE, np.zeros((0, 0, 0), bool))


@dataclass(frozen=True)
class PackedMask:
    """A mask, packed into text so that a hundred of them take little room."""

    start: tuple[int, ...]
    shape: tuple[int, ...]
    packed: str

    @classmethod
    def of(cls, mask: Mask) -> Self:
        window, voxels = Mask.of(mask.voxels, mask.window)
        packed = base64.b64encode(zlib.compress(np.packbits(voxels).data, 1)).decode() if voxels.size else ""
        return cls(tuple(int(span.start) for span in window), voxels.shape, packed)

    def unpacked(self) -> Mask:
        bits = np.frombuffer(zlib.decompress(base64.b64decode(self.packed)) if self.packed else b"", np.uint8)
        voxels = np.unpackbits(bits, count=int(np.prod(self.shape))).reshape(self.shape).view(bool)
        window = tuple(slice(start, start + size) for start, size in zip(self.start, self.shape, strict=True))
        return Mask(window, voxels)


def _shifted(window: Window, steps: list[int]) -> Window:
    return tuple(slice(span.start + step, span.stop + step) for span, step in zip(window, steps, strict=True))


def cropped(voxels: np.ndarray, grid: Grid) -> sitk.Image | None:
    """Return an image of the part that is not zero, if there is one."""
    window = bounding_window(voxels)
    return grid.crop(window).image(voxels[window]) if window else None


def label_array(masks: Iterable[tuple[int, Mask]], window: Window) -> np.ndarray:
    """Paint (value, mask) pairs into a window that holds them all. Where masks overlap, the first wins."""
    labels = np.zeros([span.stop - span.start for span in window], np.uint8)
    for value, mask in reversed(list(masks)):
        np.copyto(labels[mask.within(window)], np.uint8(value), where=mask.voxels)
    return labels


def trimmed(labels: np.ndarray, window: Window, masks: Iterable[Mask]) -> tuple[np.ndarray, Window]:
    """Return as little of a window's label array as holds its labels and some masks, and where that part lies."""
    boxes = [bounding_window(labels), *(mask.within(window) for mask in masks if mask.voxels.size)]
    axes = zip(*filter(None, boxes), strict=True)
    box = tuple(slice(min(span.start for span in spans), max(span.stop for span in spans)) for spans in axes)
    return labels[box], _shifted(box, [span.start for span in window])


def painted(masks: Iterable[tuple[int, sitk.Image]], grid: Grid) -> sitk.Image:
    """Return a label map of (value, mask) pairs. Where masks overlap, the lowest value wins: the prostate first."""
    in_order = sorted(masks, key=lambda pair: pair[0])
    return grid.image(label_array([(value, Mask.on(grid, mask)) for value, mask in in_order], grid.whole))


def carried_over(mask: Mask, value: int, before: np.ndarray, after: np.ndarray, window: Window) -> Mask:
    """Return a mask with the voxels that its value gained and lost between two label arrays of the window.

    What another structure hides of it in a label map stays. If nothing changed, the mask itself is returned.
    """
    now = after == value
    # A slice at a time, since making room for more copies of a fine scan takes longer than the work itself.
    if all(np.array_equal(old == value, new) for old, new in zip(before, now, strict=True)):
        return mask
    for old, new, own in zip(before[mask.within(window)], now[mask.within(window)], mask.voxels, strict=True):
        new |= own & (old != value)
    return Mask.of(now, window)
