"""The one table of modalities. It is plain data, so that help texts and Slicer's start-up can read it at no cost."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Modality:
    """What shared code needs to know about one kind of scan."""

    key: str  # in commands, reports and model files; also the name of its engine's and its simulator's packages
    title: str
    dicom_code: str  # the Modality attribute of its series
    model_title: str
    display_window: tuple[int, int] | None  # width and level; None where grey levels have no fixed meaning
    trusts_geometry: bool  # whether files give the true voxel size and the patient's axes as a matter of course
    measures_gland: bool  # whether the prostate's width, height and length are stated beside its volume
    shows_least_certain: bool  # whether the model's doubts point to its errors; on CT they do no better than chance


CT = Modality(
    key="ct",
    title="CT",
    dicom_code="CT",
    model_title="a CT model",
    display_window=(400, 40),
    trusts_geometry=True,
    measures_gland=False,
    shows_least_certain=False,
)
TRUS = Modality(
    key="trus",
    title="ultrasound",
    dicom_code="US",
    model_title="an ultrasound atlas",
    display_window=None,
    trusts_geometry=False,
    measures_gland=True,
    shows_least_certain=True,
)
MODALITIES = {modality.key: modality for modality in (CT, TRUS)}
