"""The built-in ultrasound atlas, from simulated patients alone."""

from dataclasses import dataclass, replace

from prostateseg.modalities import TRUS
from prostateseg.model import BACKGROUND, Model, Network
from prostateseg.progress import Progress
from prostateseg.scan import Scan
from prostateseg.simulate.trus import patient
from prostateseg.structures import PROSTATE
from prostateseg.train import trus_networks
from prostateseg.trus.networks import APEX_HALF, BASE_HALF
from prostateseg.trus.records import make_record
from prostateseg.trus.settings import VERSIONS

_WINDOWS = ((-0.08, 0.4),)  # the level is below black, so that black differs from what was not scanned
LOCALISATION = Network((BACKGROUND, APEX_HALF, BASE_HALF), _WINDOWS, spacing=(2.4, 2.4, 2.4))
# Sixteen voxels to the gland's radius make them 1 mm for a gland of 15 mL, and 2 mm for one of 150 mL.
SEGMENTATION = Network((BACKGROUND, PROSTATE.name), _WINDOWS, spacing=(1 / 16, 1 / 16, 1 / 16), shape=(48, 48, 64))
_ATLAS_SPACING_MM = 0.8
_ADDED_LOG_ODDS = 0.6  # tuned, so that the volumes of real glands have no bias
_FIRST_SEED = 1_000_000  # far from the patients of the demo and the tests


@dataclass(frozen=True)
class TrusRecipe:
    """How much to simulate and train. A network that has weights already is trained further."""

    network_patients: int = 1600
    localisation: Network = LOCALISATION
    localisation_steps: int = 4000
    segmentation: Network = SEGMENTATION
    segmentation_steps: int = 10000
    long_gland_patients: int = 600  # of the same ones
    long_gland_steps: int = 1000
    atlas_patients: int = 20


BUILT_IN = TrusRecipe()


def build(progress: Progress, recipe: TrusRecipe = BUILT_IN) -> Model:
    """Train both networks, and then make atlas cases of more patients."""
    examples = []
    for n in range(recipe.network_patients):
        progress("Simulating patients", n / recipe.network_patients)
        examples.append(trus_networks.example(_FIRST_SEED + n))
    segmentation = trus_networks.train_segmentation(recipe.segmentation, examples, recipe.segmentation_steps, progress)
    some = examples[: recipe.long_gland_patients]
    segmentation = trus_networks.train_on_long_glands(segmentation, some, recipe.long_gland_steps, progress)
    localisation = trus_networks.train_localisation(recipe.localisation, examples, recipe.localisation_steps, progress)

    networks = {"localisation": localisation, "segmentation": segmentation}
    model = Model(TRUS.key, networks, (), provenance={"source": "simulated patients"}, method_version=max(VERSIONS))
    records = []
    for n in range(recipe.atlas_patients):
        progress("Building the atlas", n / recipe.atlas_patients)
        image, labels = patient(_FIRST_SEED + recipe.network_patients + n, _ATLAS_SPACING_MM)
        records.append(make_record(Scan(image), {PROSTATE.name: labels}, model))
    # Only now, or the atlas cases would teach the later stages to undo it.
    return replace(model, networks=networks | {"segmentation": _generous(segmentation)}, simulated=tuple(records))


def _generous(network: Network) -> Network:
    """Return the segmentation network with raised odds of gland.

    It is less sure of real scans than of simulated ones, and where it is unsure clinicians mostly draw gland.
    """
    bias = network.weights["head.bias"].reshape(-1, len(network.classes)).copy()
    bias[:, network.classes.index(PROSTATE.name)] += _ADDED_LOG_ODDS
    return replace(network, weights={**network.weights, "head.bias": bias.ravel()})
