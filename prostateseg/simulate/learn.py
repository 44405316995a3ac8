"""Train the network of `network.py`. Only a rebuild of the built-in models comes here, and only it needs PyTorch."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from prostateseg.network import HALF
from prostateseg.progress import Progress, silent

# Inputs (case, z, y, x, channel), and each class's share of every voxel (case, z, y, x, class).
Batch = tuple[np.ndarray, np.ndarray]


class UNet(nn.Module):
    def __init__(self, inputs: int, classes: int, block: tuple[int, int, int], widths: Sequence[int]) -> None:
        super().__init__()
        self.block = block
        self.down = nn.ModuleList(
            [_normed(inputs, widths[0], block, block), *(_normed(a, b, HALF, HALF) for a, b in pairwise(widths))]
        )
        # The finest level costs the most and sees the least, so it gets one convolution each way.
        self.encode = nn.ModuleList(_stage(width, 2 if depth else 1) for depth, width in enumerate(widths))
        self.decode = nn.ModuleList(_stage(width, 1) for width in widths[:-1])
        self.up = nn.ModuleList(nn.ConvTranspose3d(b, a, HALF, HALF) for a, b in pairwise(widths))
        self.head = nn.ConvTranspose3d(widths[0], classes, block, block)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self._level(0, x))

    def _level(self, depth: int, x: torch.Tensor) -> torch.Tensor:
        x = _residuals(self.encode[depth], self.down[depth](x).relu())
        if depth == len(self.up):
            return x
        return _residuals(self.decode[depth], x + self.up[depth](self._level(depth + 1, x)))

    def weights(self) -> dict[str, np.ndarray]:
        """The arrays that `network.class_scores` reads, with batch normalisation folded in."""
        arrays = {"block": np.array(self.block)}
        for name, layer in self.named_modules():
            if isinstance(layer, nn.Sequential):
                fused = nn.utils.fuse_conv_bn_eval(layer[0].eval(), layer[1].eval())
                weight, bias = fused.weight.permute(2, 3, 4, 1, 0), fused.bias
                weight = weight.flatten(0, 3) if name.startswith("down") else weight
            elif isinstance(layer, nn.ConvTranspose3d):
                weight = layer.weight.permute(0, 2, 3, 4, 1).flatten(1)
                bias = layer.bias.repeat(weight.shape[1] // len(layer.bias))
            else:
                continue
            arrays[f"{name}.weight"] = weight.detach().numpy().astype(np.float16, order="C")
            arrays[f"{name}.bias"] = bias.detach().numpy().copy()
        return arrays


def train(
    network: UNet, next_batch: Callable[[], Batch], steps: int, rate: float = 4e-3, progress: Progress = silent
) -> None:
    """Minimise cross-entropy plus soft Dice. Class 0 is the background."""
    network.to(memory_format=torch.channels_last_3d).train()
    optimiser = torch.optim.AdamW(network.parameters(), rate, weight_decay=0.03, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=steps, pct_start=0.1)
    for step in range(steps):
        inputs, truth = (torch.from_numpy(array).permute(0, 4, 1, 2, 3) for array in next_batch())
        with torch.autocast("cpu", torch.bfloat16):
            scores = network(inputs)
        # Classes go second in memory too: sums over a short last axis are many times slower.
        log_p, truth = scores.float().contiguous().log_softmax(1), truth.contiguous()
        p, over_voxels = log_p.exp(), (0, 2, 3, 4)
        dice = (2 * (p * truth).sum(over_voxels) + 1) / ((p * p + truth * truth).sum(over_voxels) + 1)
        loss = 1 - dice[1:].mean() - 2 * (truth * log_p).mean() * len(dice)
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        optimiser.step()
        schedule.step()
        progress(f"Training the network, loss {loss.item():.3f}", step / steps)


def _normed(inputs: int, outputs: int, kernel: tuple[int, ...], stride: tuple[int, ...]) -> nn.Sequential:
    return nn.Sequential(nn.Conv3d(inputs, outputs, kernel, stride, int(kernel != stride)), nn.BatchNorm3d(outputs))


def _stage(width: int, count: int) -> nn.ModuleList:
    return nn.ModuleList(_normed(width, width, (3, 3, 3), (1, 1, 1)) for _ in range(count))


def _residuals(stage: nn.ModuleList, x: torch.Tensor) -> torch.Tensor:
    for layer in stage:
        x = x + layer(x).relu()
    return x
