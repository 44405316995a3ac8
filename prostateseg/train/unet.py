"""The network of `network.py` in PyTorch: training it, and moving weights to and from numpy."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import nn

from prostateseg.model import Network
from prostateseg.network import HALF
from prostateseg.progress import Progress, silent
from prostateseg.train.checkpoints import Checkpoint

# Inputs (z, y, x, channel), and each class's share of every voxel (z, y, x, class).
Sample = tuple[np.ndarray, np.ndarray]

# These are tuned.
_RATE, _WARM_UP_STEPS, _WEIGHT_DECAY, _LARGEST_GRADIENT = 4e-3, 50, 0.03, 2.0
_SHARE_ON_BATCH_STATISTICS = 0.6  # of the steps
_STEPS_BETWEEN_CHECKPOINTS = 200


@dataclass(frozen=True)
class Minibatches:
    """Each step's samples, stacked. They depend on the step alone, so that any process can draw them, in any order."""

    sample: Callable[[np.random.Generator], Sample]
    size: int = 1

    def __getitem__(self, step: int) -> Sample:
        rng = np.random.default_rng([step, 4])
        inputs, shares = zip(*(self.sample(rng) for _ in range(self.size)), strict=True)
        return np.stack(inputs), np.stack(shares)


class UNet(nn.Module):
    """The PyTorch twin of `network.class_scores`. Its tensors are (case, channel, z, y, x)."""

    def __init__(
        self, inputs: int, classes: int, block: tuple[int, ...], widths: Sequence[int], batch_norm: bool = True
    ) -> None:
        super().__init__()
        self.block = block

        def convolution(before: int, after: int, kernel: tuple[int, ...], stride: tuple[int, ...]) -> nn.Sequential:
            layer = nn.Conv3d(before, after, kernel, stride, padding=int(kernel != stride))
            return nn.Sequential(layer, nn.BatchNorm3d(after, momentum=0.02)) if batch_norm else nn.Sequential(layer)

        def stage(width: int, count: int) -> nn.ModuleList:
            return nn.ModuleList(convolution(width, width, (3, 3, 3), (1, 1, 1)) for _ in range(count))

        self.down = nn.ModuleList([convolution(inputs, widths[0], block, block)])
        self.down.extend(convolution(a, b, HALF, HALF) for a, b in pairwise(widths))
        # The finest level costs the most and sees the least, so it gets one convolution each way.
        self.encode = nn.ModuleList(stage(width, 2 if depth else 1) for depth, width in enumerate(widths))
        self.decode = nn.ModuleList(stage(width, 1) for width in widths[:-1])
        self.up = nn.ModuleList(nn.ConvTranspose3d(b, a, HALF, HALF) for a, b in pairwise(widths))
        self.head = nn.ConvTranspose3d(widths[0], classes, block, block)

    @classmethod
    def load(cls, weights: Mapping[str, np.ndarray]) -> Self:
        """Undo `weights`. Batch normalisation stays folded in, so further training leaves its statistics alone."""
        block = tuple(weights["block"].tolist())
        depth = sum(key.startswith("down.") and key.endswith(".bias") for key in weights)
        widths = [len(weights[f"down.{level}.bias"]) for level in range(depth)]
        inputs, classes = (len(weights[key]) // math.prod(block) for key in ("down.0.weight", "head.bias"))
        unet = cls(inputs, classes, block, widths, batch_norm=False)
        for name, layer, order in unet._layers():
            own = layer[0] if isinstance(layer, nn.Sequential) else layer
            in_stored_order = own.weight.detach().permute(order)
            in_stored_order.copy_(torch.tensor(weights[f"{name}.weight"]).reshape(in_stored_order.shape))
            own.bias.detach().copy_(torch.tensor(weights[f"{name}.bias"][: len(own.bias)]))
        return unet

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self._level(0, x))

    def _level(self, depth: int, x: torch.Tensor) -> torch.Tensor:
        x = _residuals(self.encode[depth], self.down[depth](x).relu())
        if depth == len(self.up):
            return x
        return _residuals(self.decode[depth], x + self.up[depth](self._level(depth + 1, x)))

    def weights(self) -> dict[str, np.ndarray]:
        """Return the arrays that `network.class_scores` reads, with batch normalisation folded in."""
        arrays = {"block": np.array(self.block)}
        for name, layer, order in self.eval()._layers():
            if isinstance(layer, nn.Sequential):
                fused = nn.utils.fuse_conv_bn_eval(*layer) if len(layer) == 2 else layer[0]
                weight, bias = fused.weight.permute(order), fused.bias
                weight = weight.flatten(0, 3) if name.startswith("down") else weight
            else:
                weight = layer.weight.permute(order).flatten(1)
                bias = layer.bias.repeat(weight.shape[1] // len(layer.bias))
            arrays[f"{name}.weight"] = weight.detach().numpy().astype(np.float16, order="C")
            arrays[f"{name}.bias"] = bias.detach().numpy().copy()
        return arrays

    def _layers(self) -> Iterator[tuple[str, nn.Module, tuple[int, ...]]]:
        """Yield each layer that has weights, with its name and the order in which its kernel's axes are stored."""
        for name, layer in self.named_modules():
            if isinstance(layer, nn.Sequential):
                yield name, layer, (2, 3, 4, 1, 0)  # z, y, x, in, out
            elif isinstance(layer, nn.ConvTranspose3d):
                yield name, layer, (0, 2, 3, 4, 1)  # in, z, y, x, out


def trained(
    network: Network,
    block: tuple[int, ...],
    widths: Sequence[int],
    minibatches: Minibatches,
    steps: int,
    progress: Progress = silent,
    absent_slack: float = 0,
    checkpoint: Checkpoint | None = None,
) -> Network:
    """Return the network after training from its own weights or, if it has none, from seeded ones of this size."""
    torch.manual_seed(0)
    inputs = minibatches[0][0].shape[-1]
    unet = UNet.load(network.weights) if network.weights else UNet(inputs, len(network.classes), block, widths)
    train(unet, minibatches, steps, progress=progress, absent_slack=absent_slack, checkpoint=checkpoint)
    return replace(network, weights=unet.weights())


def train(
    unet: UNet,
    minibatches: Minibatches,
    steps: int,
    rate: float = _RATE,
    progress: Progress = silent,
    absent_slack: float = 0,
    checkpoint: Checkpoint | None = None,
    workers: int = 0,
) -> None:
    """Minimise cross-entropy plus soft Dice, on a GPU if there is one. Class 0 is the background.

    `absent_slack` is how many voxels may be given to a class that is absent before half of its Dice is lost.
    `workers` is how many other processes draw the minibatches.
    """
    device = "cuda" if torch.cuda.is_available() else "cpu"
    quick_in_bfloat16 = device == "cuda" or torch.cpu._is_avx512_bf16_supported()  # other CPUs only imitate it
    torch.set_flush_denormal(True)  # vanishing probabilities otherwise slow every product
    unet.to(device, memory_format=torch.channels_last_3d)
    # Muon learns a convolution's kernel in fewer steps than Adam. It takes each as a matrix over the same memory.
    kernels = [p for name, p in unet.named_parameters() if p.ndim == 5 and not name.startswith(("down.0", "head"))]
    is_new = any(isinstance(layer, nn.BatchNorm3d) for layer in unet.modules())
    kernels = kernels if is_new else []  # for a network that has learned already, Adam is as good, and quicker
    matrices = [_as_matrix(kernel.detach()) for kernel in kernels]
    others = [p for p in unet.parameters() if all(p is not kernel for kernel in kernels)]
    optimisers = [torch.optim.AdamW(others, rate, weight_decay=0, fused=True)]
    if is_new:
        optimisers.insert(0, torch.optim.Muon(matrices, rate, _WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw"))
    switch = round(_SHARE_ON_BATCH_STATISTICS * steps) if is_new else steps
    to_do = range(checkpoint.restore([unet, *optimisers]) if checkpoint else 0, steps)
    loader = torch.utils.data.DataLoader(minibatches, batch_size=None, sampler=to_do, num_workers=workers)
    for step, minibatch in zip(to_do, loader, strict=True):
        # A batch of one is normalised by its own statistics, but users' scans by the mean ones: finish on those.
        unet.train(step < switch)
        inputs, truth = (tensor.to(device) for tensor in minibatch)
        with torch.autocast(device, torch.bfloat16, enabled=quick_in_bfloat16):
            scores = unet(inputs.permute(0, 4, 1, 2, 3)).permute(0, 2, 3, 4, 1)
        # Every third voxel says nearly as much as all. Classes go first: sums over a short last axis are slow.
        scores, truth = (a.flatten(0, 3)[step % 3 :: 3].T.contiguous().float() for a in (scores, truth))
        log_p = scores.log_softmax(0)
        p = log_p.exp() * truth.sum(0)  # a voxel whose shares are all 0 is unknown, and costs nothing
        slack = 1 + absent_slack / (1 + truth.sum(1))
        dice = (2 * (p * truth).sum(1) + slack) / ((p * p + truth * truth).sum(1) + slack)
        loss = 1 - dice[1:].mean() - 2 * (truth * log_p).mean() * len(dice)
        unet.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(unet.parameters(), _LARGEST_GRADIENT, error_if_nonfinite=True)
        for matrix, kernel in zip(matrices, kernels, strict=True):
            matrix.grad = _as_matrix(kernel.grad)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate * min((step % switch + 1) / _WARM_UP_STEPS, 1 - step / steps)
            optimiser.step()
        if checkpoint and ((step + 1) % _STEPS_BETWEEN_CHECKPOINTS == 0 or step + 1 == steps):
            checkpoint.save(step + 1, [unet, *optimisers])
        progress(f"Training the network, loss {loss.item():.3f}", step / steps)
    unet.cpu()
    torch.set_flush_denormal(False)  # it holds for numpy too


def _as_matrix(kernel: torch.Tensor) -> torch.Tensor:
    return kernel.permute(0, 2, 3, 4, 1).view(len(kernel), -1)


def _residuals(stage: nn.ModuleList, x: torch.Tensor) -> torch.Tensor:
    for layer in stage:
        x = x + layer(x).relu()
    return x
