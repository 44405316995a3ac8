"""What a model file says of itself, in its member `about`. This needs no numpy, so that help texts can ask."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from prostateseg.errors import InputError
from prostateseg.modalities import MODALITIES
from prostateseg.structures import BY_NAME

FORMAT_VERSION = 2
BUILT_IN = Path(__file__).parents[1] / "models"
MAX_BYTES = 8 * 10**9  # unpacked

# Format 1 left these facts to the code. They describe files that exist, so they never change.
_FORMAT_1_NETWORKS: dict[str, dict[str, dict[str, Any]]] = {
    "ct": {
        "bones": {
            "stored_as": "bones",
            "classes": ["background", "Femur_Head_L", "Femur_Head_R", "femur", "hip", "pubis", "sacrum", "other bone"],
            "windows": [[0, 150], [350, 450], [-300, 700]],
            "grid": {"spacing": [3.0, 3.0, 3.0], "shape": [], "origin_mm": []},
        },
        "organs": {
            "stored_as": "organs",
            "classes": ["background", "Prostate", "Rectum", "Bladder"],
            "windows": [[25, 35], [-20, 130], [0, 800]],
            "grid": {"spacing": [1.5, 1.5, 3.0], "shape": [80, 144, 112], "origin_mm": [-83.25, -106.0, -105.0]},
        },
    },
    "trus": {
        "localisation": {
            "stored_as": "finder",
            "classes": ["background", "apex half", "base half"],
            "windows": [[-0.08, 0.4]],
            "grid": {"spacing": [2.4, 2.4, 2.4], "shape": [], "origin_mm": []},
        },
        "segmentation": {
            "stored_as": "outliner",
            "classes": ["background", "Prostate"],
            "windows": [[-0.08, 0.4]],
            "grid": {"spacing": [0.0625, 0.0625, 0.0625], "shape": [48, 48, 64], "origin_mm": []},
        },
    },
}


def structures_of(modality: str, path: str | PathLike[str] | None = None) -> tuple[str, ...]:
    """Return the names of the structures that a model contours, without loading it. None is the built-in model."""
    networks = description_of(modality, path)["networks"].values()
    return tuple(name for name in BY_NAME if any(name in network["classes"] for network in networks))


def description_of(modality: str, path: str | PathLike[str] | None) -> dict[str, Any]:
    """Return what a model's file says of itself, without loading the model."""
    file = model_file(path, modality)
    with reading(file), zipfile.ZipFile(file) as archive:
        return describe(archive, file, modality)


def model_file(path: str | PathLike[str] | None, modality: str) -> Path:
    """Return the path of a model, or of the built-in one for None, once it is known to be an archive of sane size."""
    file = BUILT_IN / f"{modality}.npz" if path is None else Path(path)
    if not file.is_file():
        raise InputError(f"{file} does not exist, or is not a file.")
    with reading(file), zipfile.ZipFile(file) as archive:
        if max(sum(member.file_size for member in archive.infolist()), file.stat().st_size) > MAX_BYTES:
            raise InputError(f"{file} is too large for a model: the limit is {MAX_BYTES // 10**9} GB.")
    return file


def describe(archive: zipfile.ZipFile, path: Path, modality: str) -> dict[str, Any]:
    """Return the description of a model for this modality, in the present format."""
    _header, _, text = archive.read("about.npy").partition(b"\n")  # a numpy string is a line of header, then UTF-32
    about = json.loads(text.decode("utf-32-le"))
    if about["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} was made by a later version of prostateseg. Upgrade to use it.")
    if about["modality"] != modality:
        given, needed = MODALITIES[about["modality"]].model_title, MODALITIES[modality].model_title
        raise InputError(f"{path} is {given}, and {needed} is needed here.")
    if about["format_version"] == 1:
        about["networks"] = _FORMAT_1_NETWORKS[modality]
        about["id_in_0_1_0"] = about["provenance"].get("site_id")  # by which its batches knew the model
    return about


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn any failure to read a model file into an error that names the file."""
    try:
        yield
    except PermissionError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{path} is damaged, or is not a prostateseg model. Copy or train it again.") from error
