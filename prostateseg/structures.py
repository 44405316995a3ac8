"""The one table of structures: names, label values, colours, codes and definitions."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Structure:
    label: int
    name: str  # TG-263; the key of every per-structure dict
    colour: tuple[int, int, int]
    definition: str


_FEMUR = "The solid proximal femur, trochanters included, down to the bottom of the ischial tuberosities"

PROSTATE = Structure(1, "Prostate", (230, 80, 70), "Apex to base, urethra included, seminal vesicles left out")
RECTUM = Structure(
    2,
    "Rectum",
    (170, 110, 50),
    "Rectosigmoid flexure to the bottom of the ischial tuberosities, with its contents and the anal canal",
)
BLADDER = Structure(3, "Bladder", (245, 220, 60), "With its wall")
FEMUR_LEFT = Structure(4, "Femur_Head_L", (70, 190, 110), _FEMUR)
FEMUR_RIGHT = Structure(5, "Femur_Head_R", (80, 150, 240), _FEMUR)

STRUCTURES = (PROSTATE, RECTUM, BLADDER, FEMUR_LEFT, FEMUR_RIGHT)
BY_NAME = {structure.name: structure for structure in STRUCTURES}

# The values in Result.bones, coloured as in the CT paper's figures.
FEMURS = Structure(1, "Femurs", (220, 60, 60), "Both femurs")
LEFT_PELVIS = Structure(2, "Left pelvis", (70, 100, 230), "The left ischium, acetabulum and ilium")
RIGHT_PELVIS = Structure(3, "Right pelvis", (235, 220, 70), "The right ischium, acetabulum and ilium")
FRONT_PELVIS = Structure(4, "Front pelvis", (70, 200, 90), "The pubic bones")
COCCYX = Structure(5, "Coccyx", (70, 215, 225), "The coccyx and the sacrum above it")

BONES = (FEMURS, LEFT_PELVIS, RIGHT_PELVIS, FRONT_PELVIS, COCCYX)
