"""A small 3D U-Net, run with numpy alone. `train/unet.py` trains its weights on simulated patients.

The image is cut into blocks of a few voxels, and the network works on the grid of blocks, where a CPU can afford
it. Each level down halves that grid. The last layer scores every voxel of each block.
"""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from prostateseg import threads

HALF = (2, 2, 2)
_WORTH_A_THREAD = 300_000  # values; tuned

Weights = Mapping[str, np.ndarray]


def class_scores(weights: Weights, channels: np.ndarray) -> np.ndarray:
    """Return the logits (z, y, x, class) for an input (z, y, x, channel) of any size."""
    block = tuple(weights["block"].tolist())

    def level(depth: int, above: np.ndarray, block: tuple[int, ...]) -> np.ndarray:
        x = _down(above, block, *_layer(weights, f"down.{depth}"))
        _convolutions(x, weights, f"encode.{depth}")
        if f"up.{depth}.weight" in weights:
            _add_up(x, level(depth + 1, x, HALF), *_layer(weights, f"up.{depth}"))
            _convolutions(x, weights, f"decode.{depth}")
        return x

    features = level(0, channels.astype(np.float32, copy=False), block)
    scores = _head(features, block, *_layer(weights, "head"))
    depth, height, width, _ = channels.shape
    return np.moveaxis(scores, 0, -1)[:depth, :height, :width]


def _layer(weights: Weights, name: str) -> tuple[np.ndarray, np.ndarray]:
    return weights[f"{name}.weight"].astype(np.float32), weights[f"{name}.bias"].astype(np.float32)


def _down(x: np.ndarray, block: tuple[int, ...], weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Return the features of each block."""
    out = np.empty((*np.ceil(np.divide(x.shape[:3], block)).astype(int), len(bias)), np.float32)

    def fill(slices: range) -> None:
        for z in slices:
            blocks = fold(x[z * block[0] : (z + 1) * block[0]], block).reshape(-1, len(weight))
            out[z] = np.maximum(blocks @ weight + bias, 0).reshape(out[z].shape)

    _in_halves(fill, out)
    return out


def _convolutions(x: np.ndarray, weights: Weights, stage: str) -> None:
    """Add each of a stage's rectified convolutions in turn, in place."""
    count = 0
    while f"{stage}.{count}.weight" in weights:
        x += convolve(x, *_layer(weights, f"{stage}.{count}"))
        count += 1


def _add_up(x: np.ndarray, below: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> None:
    """Add the features of the level below, in place."""

    def fill(slices: range) -> None:
        for z in slices:
            slab, blocks = x[2 * z : 2 * z + 2], below[z].reshape(-1, len(weight)) @ weight + bias
            slab += unfold(blocks.reshape(1, *below.shape[1:3], -1), HALF, slab.shape)

    _in_halves(fill, below)


def _head(x: np.ndarray, block: tuple[int, ...], weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Return the logits (class, z, y, x). Each class is one piece of memory, as callers reduce over the classes."""
    scores = np.empty((len(bias) // np.prod(block), *np.multiply(x.shape[:3], block)), np.float32)

    def fill(slices: range) -> None:
        for z in slices:
            logits = (weight.T @ x[z].reshape(-1, len(weight)).T + bias[:, None]).reshape(*block, -1, *x.shape[1:3])
            for k, j, i in np.ndindex(block):
                scores[:, z * block[0] + k, j :: block[1], i :: block[2]] = logits[k, j, i]

    _in_halves(fill, x)
    return scores


def convolve(x: np.ndarray, kernel: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Correlate (z, y, x, in) with a (3, 3, 3, in, out) kernel, with zeros beyond the edge. Add a bias, and rectify."""
    depth, height, width, count = x.shape
    # One product per slice gives its share of the three output slices that it touches.
    matrix = kernel.transpose(1, 2, 3, 0, 4).reshape(9 * count, -1)
    out = np.zeros((depth, height * width, len(bias)), np.float32)

    def fill(slices: range) -> None:
        padded = np.zeros((height + 2, width + 2, count), np.float32)
        patches = sliding_window_view(padded, (3, 3), axis=(0, 1)).transpose(0, 1, 3, 4, 2)
        for z in range(max(slices.start - 1, 0), min(slices.stop + 1, depth)):
            padded[1:-1, 1:-1] = x[z]
            shares = (patches.reshape(height * width, -1) @ matrix).reshape(height * width, 3, -1)
            for target in (near for near in (z - 1, z, z + 1) if near in slices):
                out[target] += shares[:, z + 1 - target]
        for z in slices:
            np.maximum(out[z] + bias, 0, out=out[z])

    _in_halves(fill, out)
    return out.reshape(depth, height, width, -1)


def _in_halves(fill: Callable[[range], None], x: np.ndarray) -> None:
    """Go through an array's slices. Each is worked on alone, so the number of threads changes no sum."""
    # Two halves side by side beat BLAS's own threads, but would fight them.
    if x.size > _WORTH_A_THREAD and threads.blas_started_with_one_thread():
        with threads.thread_pool() as pool:
            list(pool.map(fill, (range(len(x) // 2), range(len(x) // 2, len(x)))))
    else:
        fill(range(len(x)))


def fold(x: np.ndarray, block: tuple[int, ...]) -> np.ndarray:
    """Move each block's voxels into the channels. A last block that is not full repeats the edge."""
    if any(lacking := [-count % size for count, size in zip(x.shape, block, strict=False)]):
        x = np.pad(x, [(0, count) for count in (*lacking, 0)], mode="edge")
    (z, y, w), (a, b, c) = x.shape[:3], block
    blocks = x.reshape(z // a, a, y // b, b, w // c, c, -1).transpose(0, 2, 4, 1, 3, 5, 6)
    return blocks.reshape(z // a, y // b, w // c, -1)


def unfold(x: np.ndarray, block: tuple[int, ...], shape: tuple[int, ...]) -> np.ndarray:
    """Undo `fold`, for an array that had this (z, y, x) shape."""
    (z, y, w), (a, b, c) = x.shape[:3], block
    voxels = x.reshape(z, y, w, a, b, c, -1).transpose(0, 3, 1, 4, 2, 5, 6).reshape(z * a, y * b, w * c, -1)
    return voxels[: shape[0], : shape[1], : shape[2]]
