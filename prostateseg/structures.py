"""The one table of structures: names, synonyms, label values, colours, codes and definitions."""

import re
import unicodedata
from dataclasses import dataclass
from itertools import product

Colour = tuple[int, int, int]  # red, green and blue, 0 to 255
Code = tuple[str, str]  # a SNOMED CT identifier and its meaning
ORGAN, PTV, EXTERNAL = "ORGAN", "PTV", "EXTERNAL"  # among DICOM's interpreted types, which are a structure's `kind`
TARGETS = ("GTV", "CTV", PTV)


@dataclass(frozen=True)
class Structure:
    """One row of the table: an organ, or a bone that CT finds."""

    label: int
    name: str  # TG-263; the key of every per-structure dict
    colour: Colour
    definition: str
    code: Code | None = None
    side: Code | None = None
    synonyms: tuple[str, ...] = ()  # compared through name_key
    plausible_ml: tuple[float, float] | None = None  # a contour outside this range is flagged
    usual_centre_mm: tuple[float, float, float] | None = None  # in the pelvic frame of ct/frame.py
    reach_mm: float = 0  # how far from there any patient's centre lies
    least_hu: float | None = None  # a contour whose median is lower lies on other tissue; tuned
    paired: bool = False  # its left and right may be separate pieces
    is_bone: bool = False

    def extent(self, by_clinic: bool) -> str:
        """Say how far it reaches, as the built-in model or a clinic's own draws it."""
        return "Extent as the clinic's model draws it" if by_clinic else self.definition

    @property
    def terminology(self) -> str:
        """The entry that Slicer keeps with a segment."""
        kind, side = ("^".join(("SCT", *code)) if code else "^^" for code in (self.code, self.side))
        return (
            "Segmentation category and type - DICOM master list~SCT^123037004^Anatomical Structure"
            f"~{kind}~{side}~Anatomic codes - DICOM master list~^^~^^"
        )


def name_key(name: str) -> str:
    """Return a name without the case, accents, spacing and punctuation that vary between the people who type it."""
    letters = "".join(c for c in unicodedata.normalize("NFKD", name.casefold()) if unicodedata.category(c) != "Mn")
    # A leading underscore stays: it is TG-263's mark for a structure that only serves the optimiser.
    return re.sub(r"(?!^_)[\s_\-.,()\[\]\u200b\ufeff]", "", letters)


def kind_by_name(name: str) -> str:
    """Return the type of target that a name begins with, as PTV_3625 does, or else that of an organ."""
    return next((target for target in TARGETS if name.upper().startswith(target)), ORGAN)


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def _femur_names(sides: str) -> tuple[str, ...]:
    pairs = product(_FEMUR_NAMES, sides.split())
    return tuple(name for bone, side in pairs for name in (f"{bone}_{side}", f"{side}_{bone}"))


# These tell of a definition, so training can notice a cohort that mixes them with the rectum's other names.
ANORECTUM_NAMES = _words("anorectum anorektum retto_ano ano_retto anorrecto recto_ano rectum_anus rectum_anal_canal")
_FEMUR_NAMES = _words(
    "femur femore proximal_femur femur_head femoral_head fem_head head_of_femur hof femurkopf hüftkopf hueftkopf "
    "tête_fémorale tête_fem testa_femorale testa_femore cabeza_femoral cabeza_femur cabeça_femoral femurkop heupkop "
    "caput_femoris caput_fem"
)
_FEMUR = "The solid proximal femur, down to the bottom of the ischial tuberosities or, if lower, the lesser trochanter"
_FEMUR_CODE = ("71341001", "Femur")  # the contour is more than the head, and Slicer's lists have no femoral head

PROSTATE = Structure(
    1,
    "Prostate",
    (230, 80, 70),
    "Apex to base, urethra included, seminal vesicles left out",
    ("41216001", "Prostate"),
    synonyms=_words("prostata prostaat prostat prostate_gland glnd_prostate stercz простата 前列腺 前立腺"),
    plausible_ml=(12, 200),
    usual_centre_mm=(0, 10, -23),
    reach_mm=35,
    least_hu=-85,
)
RECTUM = Structure(
    2,
    "Rectum",
    (170, 110, 50),
    "Rectosigmoid flexure to the bottom of the ischial tuberosities, with its contents and the anal canal",
    ("34402009", "Rectum"),
    synonyms=_words("rektum retto recto reto enddarm mastdarm endeldarm odbytnica прямая_кишка 直肠 直腸")
    + ANORECTUM_NAMES,
    plausible_ml=(25, 300),
    usual_centre_mm=(0, 50, -10),
    reach_mm=50,
)
BLADDER = Structure(
    3,
    "Bladder",
    (245, 220, 60),
    "With its wall",
    ("89837001", "Bladder"),
    synonyms=_words(
        "urinary_bladder bladder_urinary vescica vessie vejiga bexiga blase harnblase blaas urinblåsa blåsa blære "
        "pęcherz mesane мочевой_пузырь 膀胱"
    ),
    plausible_ml=(25, 1200),
    usual_centre_mm=(0, -10, 40),
    reach_mm=65,
    least_hu=-85,
)
FEMUR_LEFT = Structure(
    4,
    "Femur_Head_L",
    (70, 190, 110),
    _FEMUR,
    _FEMUR_CODE,
    ("7771000", "Left"),
    _femur_names(
        "l lt left li links linker g gauche sx sn sin sinistro sinistra izq izda izdo izquierdo izquierda esq esquerda "
        "esquerdo"
    ),
    plausible_ml=(70, 330),
    usual_centre_mm=(105, 5, -30),
    reach_mm=90,
    least_hu=70,
    is_bone=True,
)
FEMUR_RIGHT = Structure(
    5,
    "Femur_Head_R",
    (80, 150, 240),
    _FEMUR,
    _FEMUR_CODE,
    ("24028007", "Right"),
    _femur_names(
        "r rt right re rechts rechter d droit droite dx dxt ds des destro destra der dcha dcho derecho derecha dir "
        "direita direito"
    ),
    plausible_ml=(70, 330),
    usual_centre_mm=(-105, 5, -30),
    reach_mm=90,
    least_hu=70,
    is_bone=True,
)
SEMINAL_VESICLES = Structure(
    6,
    "SeminalVes",
    (190, 120, 220),
    "Both, whole, with the ampullae of the vasa",
    ("64739004", "Seminal vesicle"),
    synonyms=_words(
        "seminal_vesicles seminal_vesicle sem_ves sv svs vesicles vescicole vescicole_seminali vescichette_seminali "
        "vésicules_séminales vesículas_seminales vesículas_seminais samenblasen samenblase zaadblazen zaadblaasjes"
    ),
    plausible_ml=(3, 45),
    usual_centre_mm=(0, 28, 2),
    reach_mm=45,
    paired=True,
)
PENILE_BULB = Structure(
    7,
    "PenileBulb",
    (250, 150, 190),
    "The bulb of the corpus spongiosum below the urogenital diaphragm, not the shaft",
    ("52737000", "Bulb of penis"),
    synonyms=_words("bulb_of_penis penis_bulb bulbus_penis bulbo_penieno bulbo_peneano bulbe_pénien penisbulbus"),
    plausible_ml=(1, 20),
    usual_centre_mm=(0, 8, -62),
    reach_mm=35,
)

STRUCTURES = (PROSTATE, RECTUM, BLADDER, FEMUR_LEFT, FEMUR_RIGHT, SEMINAL_VESICLES, PENILE_BULB)
BY_NAME = {structure.name: structure for structure in STRUCTURES}
GROUPS = dict.fromkeys(("femurs", "femoralheads"), (FEMUR_LEFT, FEMUR_RIGHT))  # by name_key
_BY_KEY = {name_key(name): structure for structure in STRUCTURES for name in (structure.name, *structure.synonyms)}


def structure_named(name: str) -> Structure | None:
    """Return the structure of which this is a whole name or synonym. `Prostate_DL` and `optRectum` are none."""
    return _BY_KEY.get(name_key(name))


# The values in Result.bones, in muted colours that no organ has.
FEMURS = Structure(1, "Femurs", (228, 220, 196), "Both femurs")
LEFT_PELVIS = Structure(2, "Left pelvis", (122, 134, 158), "The left ischium, acetabulum and ilium")
RIGHT_PELVIS = Structure(3, "Right pelvis", (150, 168, 138), "The right ischium, acetabulum and ilium")
FRONT_PELVIS = Structure(4, "Front pelvis", (172, 142, 168), "The pubic bones")
COCCYX = Structure(5, "Coccyx", (118, 158, 160), "The coccyx and the sacrum above it")

BONES = (FEMURS, LEFT_PELVIS, RIGHT_PELVIS, FRONT_PELVIS, COCCYX)
