"""Model files: an `.npz` of plain arrays, described in its member `about`. Never a pickle."""

import io
import json
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from prostateseg.io.formats import AnyPath
from prostateseg.io.model_description import FORMAT_VERSION, describe, model_file, reading
from prostateseg.io.writing import atomic
from prostateseg.model import Model, Network


def load_model(path: AnyPath | None, modality: str) -> Model:
    """Open a model, to use in many calls.

    Parameters
    ----------
    path : str, Path or None
        A model file of this or an earlier version, or None for the built-in model.
    modality : {"ct", "trus"}
        What the model must be for.

    Returns
    -------
    Model
        Its `structures` are the names of what it contours. Each array is unpacked when it is first used.
    """
    file = model_file(path, modality)
    with reading(file):
        archive = _Archive(file, file.read_bytes())
        about = describe(archive.zip, file, modality)
        keys = defaultdict(list)  # by group: a network's is "shared/NAME", and a case's "site0" or "simulated0"
        for member in archive.zip.namelist():
            *folders, key = member.removesuffix(".npy").split("/", 2 if member.startswith("shared/") else 1)
            keys["/".join(folders)].append(key)

        def arrays(group: str) -> _Arrays:
            return _Arrays(archive, group, keys[group])

        networks = {
            name: _network(its, arrays(f"shared/{its['stored_as']}")) for name, its in about["networks"].items()
        }
        simulated, site = (tuple(arrays(f"{kind}{n}") for n in range(about[kind])) for kind in ("simulated", "site"))
        provenance = dict(about["provenance"])
        site_entries = tuple(provenance.pop("cases", ()))
        model = Model(
            modality,
            networks,
            simulated,
            site,
            provenance,
            site_entries,
            method_version=about.get("method_version", 1),
            tuned_structures=tuple(about.get("tuned_structures", ())),
            tuned_on=tuple(about.get("tuned_on", ())),
            calibration=about.get("calibration", {}),
        )
        if path is not None:  # say so now, and not midway through a cohort
            _check_whole(model, about, archive.zip)
        return model


def save_model(model: Model, path: AnyPath, *, force: bool = False, inputs: Iterable[AnyPath | None] = ()) -> None:
    """Write a model in the present format. An existing file is replaced only by `force`, and one of `inputs` never."""
    groups = _groups(model)
    about = {
        "format_version": FORMAT_VERSION,
        "modality": model.modality,
        "networks": {name: _description(name, network) for name, network in model.networks.items()},
        "method_version": model.method_version,
        "tuned_structures": model.tuned_structures,
        "tuned_on": model.tuned_on,
        "calibration": dict(model.calibration),
        "simulated": len(model.simulated),
        "site": len(model.site),
        "arrays": sum(map(len, groups.values())),
        "provenance": model.provenance | {"cases": model.site_entries},
    }
    with (
        atomic(path, force=force, inputs=inputs) as temporary,
        zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED) as archive,
    ):

        def add(name: str, array: np.ndarray) -> None:
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)

        add("about", np.array(json.dumps(about), "<U"))
        for group, arrays in groups.items():
            for key, array in arrays.items():
                add(f"{group}/{key}", array)


def _groups(model: Model) -> dict[str, Mapping[str, np.ndarray]]:
    groups = {f"shared/{name}": network.weights for name, network in model.networks.items()}
    groups |= {f"simulated{n}": record for n, record in enumerate(model.simulated)}
    return groups | {f"site{n}": record for n, record in enumerate(model.site)}


def _description(name: str, network: Network) -> dict[str, Any]:
    grid = {"spacing": network.spacing, "shape": network.shape, "origin_mm": network.origin_mm}
    given = {"classes": network.classes, "windows": network.windows, "grid": grid}
    return {"stored_as": name, **given, "digest": network.digest}


def _network(description: dict[str, Any], weights: Mapping[str, np.ndarray]) -> Network:
    spacing, shape, origin_mm = (tuple(description["grid"][key]) for key in ("spacing", "shape", "origin_mm"))
    windows = tuple(map(tuple, description["windows"]))
    return Network(tuple(description["classes"]), windows, spacing, shape, origin_mm, weights)


def _check_whole(model: Model, about: dict[str, Any], archive: zipfile.ZipFile) -> None:
    if archive.testzip() or sum(map(len, _groups(model).values())) != about["arrays"]:
        raise zipfile.BadZipFile
    for name, description in about["networks"].items():
        if "digest" in description and description["digest"] != model.networks[name].digest:  # format 1 has none
            raise zipfile.BadZipFile


class _Archive:
    """A model file held in memory, packed, so that the file itself may be replaced or the model sent to a worker."""

    def __init__(self, path: Path, content: bytes) -> None:
        self.path, self.content = path, content
        self.zip = zipfile.ZipFile(io.BytesIO(content))

    def __reduce__(self) -> tuple[type, tuple[Path, bytes]]:
        return type(self), (self.path, self.content)

    def array(self, name: str) -> np.ndarray:
        with reading(self.path):  # reading a member whole makes zipfile compare its checksum
            return np.lib.format.read_array(io.BytesIO(self.zip.read(f"{name}.npy")), allow_pickle=False)


class _Arrays(Mapping[str, np.ndarray]):
    """One group of an archive's arrays, each unpacked when it is first used."""

    def __init__(self, archive: _Archive, group: str, keys: list[str]) -> None:
        self._archive, self._group = archive, group
        self._unpacked: dict[str, np.ndarray | None] = dict.fromkeys(keys)

    def __getitem__(self, key: str) -> np.ndarray:
        array = self._unpacked[key]
        if array is None:
            array = self._unpacked[key] = self._archive.array(f"{self._group}/{key}")
        return array

    def __contains__(self, key: object) -> bool:
        return key in self._unpacked

    def __iter__(self) -> Iterator[str]:
        return iter(self._unpacked)

    def __len__(self) -> int:
        return len(self._unpacked)
