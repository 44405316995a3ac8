"""Fine-tuning: a built-in network is trained a little further, on a site's cases and a few simulated patients."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, wait
from dataclasses import dataclass, replace
from functools import cache, partial
from threading import Event

import numpy as np
import torch

from prostateseg.modalities import CT, TRUS
from prostateseg.model import Example, Model, Network
from prostateseg.progress import Progress
from prostateseg.threads import thread_pool
from prostateseg.train import ct_networks, trus_networks
from prostateseg.train.unet import Minibatches, Sample, UNet, train

Pair = tuple[np.ndarray, np.ndarray]  # an image and its labels


@dataclass(frozen=True)
class TuningRecipe:
    """How one modality's network is fine-tuned. The numbers are tuned."""

    network: str  # its key in a model
    rate: float
    steps_per_case: int
    steps: tuple[int, int]  # the fewest and the most
    batch_size: int
    site_sample: Callable[[Network, np.random.Generator, Pair], Sample]
    simulated_sample: Callable[[Network, np.random.Generator, Pair], Sample]
    simulate: Callable[[Network, int], Pair]
    absent_slack: float = 0


def _site_ct_sample(network: Network, rng: np.random.Generator, pair: Pair) -> Sample:
    hu, labels = pair
    return ct_networks.organ_sample(network, rng, (hu.astype(np.float32), labels), harshness=0.25)


RECIPES = {
    CT.key: TuningRecipe(
        network="organs",
        rate=7e-4,
        steps_per_case=40,
        steps=(100, 1500),
        batch_size=1,
        site_sample=_site_ct_sample,
        simulated_sample=ct_networks.organ_sample,
        simulate=ct_networks.organ_example,
        absent_slack=ct_networks.ABSENT_SLACK,
    ),
    TRUS.key: TuningRecipe(
        network="segmentation",
        rate=5e-4,
        steps_per_case=45,
        steps=(100, 2000),
        batch_size=2,
        site_sample=partial(trus_networks.segmentation_sample, long_glands=False),
        simulated_sample=trus_networks.segmentation_sample,
        simulate=lambda _network, seed: trus_networks.example(seed),
    ),
}
# Simulated patients are drawn as often as one of the site's cases, so that a few of those cannot undo the network.
_SIMULATED_PATIENTS, _SIMULATED_WORTH_CASES = 12, 1
_REPORT_EVERY_S = 0.25


class Tuner:
    """Tunes one model's network on any number of sets of cases. It simulates each patient only once."""

    def __init__(self, model: Model) -> None:
        self._recipe = RECIPES[model.modality]
        self._network = model.networks[self._recipe.network]
        self._simulated = cache(partial(self._recipe.simulate, self._network))

    def tuned(self, runs: Sequence[Sequence[Example]], progress: Progress) -> list[Network]:
        """Return the network as it is after training on each set of examples. The same set gives the same weights.

        The runs go side by side. The threads of one run would wait for each other, the longer the busier the PC is.
        """
        done, cancelled, threads = [0.0] * len(runs), Event(), torch.get_num_threads()

        def run(number: int) -> Network:
            def step_taken(_stage: str, fraction: float) -> None:
                done[number] = fraction
                if cancelled.is_set():
                    raise CancelledError

            torch.set_num_threads(max(threads // len(runs), 1))
            return self._trained_on(runs[number], step_taken)

        with thread_pool(len(runs)) as pool:
            futures = [pool.submit(run, number) for number in range(len(runs))]
            try:
                while wait(futures, _REPORT_EVERY_S).not_done:
                    progress("Fine-tuning the network", sum(done) / len(done))
                return [future.result() for future in futures]
            finally:
                cancelled.set()
                torch.set_num_threads(threads)

    def _trained_on(self, examples: Sequence[Example], progress: Progress) -> Network:
        recipe, network = self._recipe, self._network
        simulated_share = _SIMULATED_WORTH_CASES / (_SIMULATED_WORTH_CASES + len(examples))

        def sample(rng: np.random.Generator) -> Sample:
            if rng.random() < simulated_share:
                return recipe.simulated_sample(network, rng, self._simulated(int(rng.integers(_SIMULATED_PATIENTS))))
            example = examples[int(rng.integers(len(examples)))]
            return recipe.site_sample(network, rng, (example.image, example.labels))

        unet, steps = UNet.load(network.weights), int(np.clip(recipe.steps_per_case * len(examples), *recipe.steps))
        train(unet, Minibatches(sample, recipe.batch_size), steps, recipe.rate, progress, recipe.absent_slack)
        return replace(network, weights=unet.weights())

    def averaged(self, networks: Sequence[Network]) -> Network:
        """Return the mean of networks that it tuned. They began as one and stayed close, so their mean is as good."""
        weights = {
            key: np.mean([network.weights[key] for network in networks], axis=0, dtype=float).astype(array.dtype)
            for key, array in self._network.weights.items()
        }
        return replace(self._network, weights=weights)
