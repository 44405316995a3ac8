"""The built-in CT model, from simulated patients alone."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from prostateseg.ct.networks import BONE_CLASSES
from prostateseg.ct.pelvis import find_pelvis
from prostateseg.ct.records import shape_record
from prostateseg.ct.settings import VERSIONS
from prostateseg.grid import Grid
from prostateseg.modalities import CT
from prostateseg.model import BACKGROUND, Model, Network, Record
from prostateseg.progress import Progress
from prostateseg.scan import Scan
from prostateseg.simulate.ct import patient
from prostateseg.structures import BY_NAME
from prostateseg.train import ct_networks
from prostateseg.train.checkpoints import simulated

# The windows are tuned: soft tissue and bone; and from narrow, for urine against gland, to wide.
BONES = Network(BONE_CLASSES, windows=((0, 150), (350, 450), (-300, 700)), spacing=(3.0, 3.0, 3.0))
# Its box runs from the anal verge to the dome of a full bladder. It gains a class for each organ that is simulated.
ORGANS = Network(
    (BACKGROUND,),
    windows=((25, 35), (-20, 130), (0, 800)),
    spacing=(1.5, 1.5, 3.0),
    shape=(80, 144, 112),
    origin_mm=(-83.25, -106.0, -105.0),
)
_SHAPE_VIEW = Grid.box((-135, -100, -105), (135, 125, 105), (2, 2, 3))  # just the hips and the organs, for speed
_FIRST_SEED = 1_000_000  # far from the patients of the demo and the tests


@dataclass(frozen=True)
class CtRecipe:
    """How much to simulate and train. A network that has weights already is trained further."""

    bones: Network = BONES
    bone_patients: int = 108
    bone_steps: int = 2400
    organs: Network = ORGANS
    organ_patients: int = 540
    organ_steps: int = 8000
    shape_patients: int = 120


BUILT_IN = CtRecipe()


def build(progress: Progress, recipe: CtRecipe = BUILT_IN, checkpoints: Path | None = None) -> Model:
    """Train both networks, and then learn the shapes of more patients in the frames that the bone network finds.

    With a folder for `checkpoints`, a build that was stopped goes on from what is in it.
    """

    def file(name: str) -> Path | None:
        return checkpoints / name if checkpoints else None

    draw = partial(ct_networks.organ_example, recipe.organs)
    examples = simulated(draw, recipe.organ_patients, file("ct_organ_examples.npz"), progress)
    organs = ct_networks.train_organs(recipe.organs, examples, recipe.organ_steps, progress, file("ct_organs.pt"))

    draw = partial(ct_networks.bone_example, recipe.bones)
    examples = simulated(draw, recipe.bone_patients, file("ct_bone_examples.npz"), progress)
    bones = ct_networks.train_bones(recipe.bones, examples, recipe.bone_steps, progress, file("ct_bones.pt"))

    networks = {"bones": bones, "organs": organs}
    model = Model(CT.key, networks, (), provenance={"source": "simulated patients"}, method_version=max(VERSIONS))
    records = []
    for n in range(recipe.shape_patients):
        progress("Learning shapes", n / recipe.shape_patients)
        records.append(patient_record(model, _FIRST_SEED + n))
    return replace(model, simulated=tuple(records))


def patient_record(model: Model, seed: int) -> Record:
    """Return what one simulated man teaches the paper's fit."""
    image, labels = patient(seed, grid=_SHAPE_VIEW)
    masks = {name: labels == BY_NAME[name].label for name in model.structures}
    return shape_record(find_pelvis(Scan(image), model), masks)
