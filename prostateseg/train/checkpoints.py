"""What a long rebuild keeps on disk, so that it can be stopped and go on to the same result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from prostateseg.io.writing import atomic
from prostateseg.progress import Progress

Example = tuple[np.ndarray, np.ndarray]  # an image and its classes


def simulated(draw: Callable[[int], Example], count: int, file: Path | None, progress: Progress) -> list[Example]:
    """Return the examples of the first `count` seeds. They are read from `file` if it exists, and else saved to it."""
    if file and file.exists():
        with np.load(file) as saved:
            return [(saved[f"arr_{2 * seed}"], saved[f"arr_{2 * seed + 1}"]) for seed in range(count)]
    examples = []
    for seed in range(count):
        progress("Simulating patients", seed / count)
        examples.append(draw(seed))
    if file:
        with atomic(file) as temporary:
            np.savez(temporary, *(array for example in examples for array in example))
    return examples


@dataclass(frozen=True)
class Checkpoint:
    """A file for the state of one network's training."""

    file: Path

    def save(self, step: int, parts: Sequence[torch.nn.Module | torch.optim.Optimizer]) -> None:
        """Save the network and its optimisers as they are before this step."""
        states = [part.state_dict() for part in parts]
        with atomic(self.file, force=True) as temporary:
            torch.save({"step": step, "parts": states}, temporary)

    def restore(self, parts: Sequence[torch.nn.Module | torch.optim.Optimizer]) -> int:
        """Put back what was saved, if anything was, and return the step to take next."""
        if not self.file.exists():
            return 0
        saved = torch.load(self.file, "cpu", weights_only=True)
        for part, state in zip(parts, saved["parts"], strict=True):
            part.load_state_dict(state)
        return int(saved["step"])
