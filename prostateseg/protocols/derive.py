"""Making a protocol's structures, and keeping them true to their sources."""

import hashlib
from dataclasses import replace
from functools import cache

import numpy as np
import SimpleITK as sitk

from prostateseg.masks import Mask
from prostateseg.modalities import CT
from prostateseg.protocols.directions import voxel_steps_mm
from prostateseg.protocols.external import body_mask, leaves_view
from prostateseg.protocols.files import Protocol
from prostateseg.protocols.recipe import Recipe, Stamp
from prostateseg.protocols.steps import made
from prostateseg.result import Algorithm, Flag, Result, Roi, State
from prostateseg.scan import Scan
from prostateseg.structures import EXTERNAL, PROSTATE

LEFT_OUT, INCOMPLETE, CUT_OFF, EDITED = "left_out", "incomplete", "cut_off", "edited"
_THEIRS = "was-"  # before the digest of a structure that has been edited since


def derive(result: Result, scan: Scan, protocol: Protocol | None = None, body: Mask | None = None) -> Result:
    """Return the result with a protocol's structures, and with every derived structure up to date.

    A structure is made again only if its sources have changed, and never if someone has edited it. One that needs no
    work is the same object as before. The result that is given is not changed.

    Parameters
    ----------
    result : Result
        The organs, and any structures that were derived before.
    scan : Scan
        The scan that they lie on. Its voxels are read only to find the body's outline.
    protocol : Protocol, optional
        The structures to add. Without one, those that carry a recipe are brought up to date.
    body : Mask, optional
        The body's outline, if `body_for` has found it already.
    """
    if protocol is None and not any(roi.recipe for roi in result.rois.values()):
        return result
    return _Derivation(result, scan, protocol, body).finished()


def body_for(protocol: Protocol | None, scan: Scan) -> Mask | None:
    """Return the body's outline in a CT, if the protocol asks for it. It needs no organ, so it can be found early."""
    is_asked = protocol and any(recipe.kind == EXTERNAL for recipe in protocol.recipes.values())
    return body_mask(scan.image) if is_asked else None


def follows(roi: Roi) -> bool:
    """Return whether a structure that `derive` returned is derived, and will be made again when its sources change."""
    stamp = Stamp.of_text(roi.recipe)
    return stamp is not None and not stamp.mask_digest.startswith(_THEIRS)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def _sources_digest(sources: dict[str, Mask], steps_mm: np.ndarray) -> str:
    """Return a digest of every voxel that a structure is made from, and of the voxels' size and directions."""
    bits = {name: hashlib.sha256(np.packbits(mask.voxels).tobytes()).hexdigest() for name, mask in sources.items()}
    return _digest(bits, [mask.window for mask in sources.values()], (steps_mm.round(4) + 0).tolist())


def _mask_digest(mask: Mask, shape: tuple[int, ...]) -> str:
    """Return a digest of how many voxels each plane of the grid holds, along all three axes.

    Any stroke of a brush changes it. Storing the scan's axes in another order or sense, as Slicer may, does not.
    """
    columns = mask.voxels.view(np.uint8).sum(axis=0, dtype=np.uint16)
    counts = [[np.count_nonzero(plane) for plane in mask.voxels], columns.sum(axis=1), columns.sum(axis=0)]
    profiles = [
        [0] * span.start + list(map(int, count)) + [0] * (size - span.stop)
        for count, span, size in zip(counts, mask.window, shape, strict=True)
    ]
    return _digest(sorted(min(profile, profile[::-1]) for profile in profiles))


def _under_present_names(protocol: Protocol, result: Result) -> dict[str, Recipe]:
    """Return the recipes, naming what the result already has as it does: `ptv` for PTV, and `BODY` for External."""
    present = {name.casefold(): name for name in result.rois}
    body = next((name for name, roi in result.rois.items() if roi.kind == EXTERNAL), None)
    names = {
        name: body if body and recipe.kind == EXTERNAL else present.get(name.casefold(), name)
        for name, recipe in protocol.recipes.items()
    }
    return {
        names[name]: recipe.renamed(lambda _, source: names.get(source, source))
        for name, recipe in protocol.recipes.items()
    }


class _Derivation:
    """One pass over a result's derived structures, each settled after its sources."""

    def __init__(self, result: Result, scan: Scan, protocol: Protocol | None, body: Mask | None) -> None:
        self.result, self.scan, self.grid, self.body = result, scan, result.grid, body
        self.rois, self.measurements = dict(result.rois), dict(result.measurements)
        self.stamps = {name: Stamp.of_text(roi.recipe) for name, roi in self.rois.items() if roi.recipe}
        self.recipes = {name: stamp.recipe for name, stamp in self.stamps.items() if stamp}
        if protocol:
            self.recipes |= _under_present_names(protocol, result)
        self.flags = list(result.flags)
        self.settled: set[str] = set()
        self.mask = cache(lambda roi: Mask.on(self.grid, roi.mask))
        self.mask_digest = cache(lambda roi: _mask_digest(self.mask(roi), self.grid.shape))

    def finished(self) -> Result:
        for name in (*self.recipes, *self.stamps):
            self._settle(name)
        return replace(self.result, rois=self.rois, flags=self.flags, measurements=self.measurements)

    def _settle(self, name: str) -> None:
        if name in self.settled or not (name in self.recipes or name in self.stamps):
            return
        self.settled.add(name)
        recipe = self.recipes.get(name)
        if recipe and recipe.kind == EXTERNAL:
            self._settle_body(name, recipe)
            return
        self._clear_flags(name)
        if recipe is None or self._is_theirs(name):
            self._keep(name)
            return
        for source in recipe.sources:
            self._settle(source)
        self._follow(name, recipe)

    def _settle_body(self, name: str, recipe: Recipe) -> None:
        """Find the body once. The scan does not change, so an outline that is there stays, whoever drew it."""
        if name in self.rois and sitk.GetArrayViewFromImage(self.rois[name].mask).any():
            return
        self._clear_flags(name)
        body = (self.body or body_mask(self.scan.image)) if self.result.modality == CT.key else None
        if body is None:
            self._leave_out(name, "the body's outline can be found only in a CT of it")
            return
        self._store(name, body, Stamp(recipe, "", ""))
        if leaves_view(body, self.grid):
            self._flag(CUT_OFF, name, "reaches the edge of the field of view, so some of the body may be missing")

    def _follow(self, name: str, recipe: Recipe) -> None:
        """Make a structure again if its recipe or its sources have changed, and say what is doubtful about it."""
        sources = {source: self.rois[source] for source in recipe.sources if self._is_drawn(source)}
        missing = [source for source in recipe.sources if source not in sources]
        if sources.keys().isdisjoint(recipe.parts) or not sources.keys() >= dict(recipe.within_mm).keys():
            self._leave_out(name, f"there is no {' and no '.join(missing)}")
            return

        steps_mm = voxel_steps_mm(name, recipe.margin_mm, self.result, self.scan)
        masks = {source: self.mask(roi) for source, roi in sources.items()}
        sources_digest = _sources_digest(masks, steps_mm)
        own_digest = self.mask_digest(self.rois[name]) if self._is_drawn(name) else ""
        if self.stamps.get(name) != Stamp(recipe, sources_digest, own_digest):
            mask = made(recipe, masks, self.grid.shape, steps_mm)
            if not mask.voxels.size:
                self._leave_out(name, "its steps leave nothing of it")
                return
            self._store(name, mask, Stamp(recipe, sources_digest, _mask_digest(mask, self.grid.shape)))

        if missing:
            self._flag(INCOMPLETE, name, f"is made without {' and '.join(missing)}, which the scan's contours lack")
        if doubtful := [source for source in sources if self._is_short(source)]:
            self._flag(INCOMPLETE, name, f"is made from {' and '.join(doubtful)}, which may be incomplete")
        elif self._reaches_edge(name):
            self._flag(CUT_OFF, name, "reaches the edge of the scan, so it may be smaller than the protocol asks")

    def _is_drawn(self, name: str) -> bool:
        return name in self.rois and self.mask(self.rois[name]).voxels.size > 0

    def _is_theirs(self, name: str) -> bool:
        """Tell whether someone drew or edited a structure. An edit that is undone leaves it ours again."""
        stamp = self.stamps.get(name)
        return self._is_drawn(name) and (
            stamp is None or stamp.mask_digest.removeprefix(_THEIRS) != self.mask_digest(self.rois[name])
        )

    def _is_short(self, name: str) -> bool:
        """Tell whether some of a source may be missing."""
        flagged = any(flag.structure == name and flag.code in (CUT_OFF, INCOMPLETE) for flag in self.flags)
        return flagged or (name == PROSTATE.name and bool(self.result.cut_off)) or self._reaches_edge(name)

    def _reaches_edge(self, name: str) -> bool:
        """Tell whether the scan's edge cuts a structure. The body and its skin always end there, which is no news."""
        spans = zip(self.mask(self.rois[name]).window, self.grid.shape, strict=True)
        if not any(span.start == 0 or span.stop == size for span, size in spans):
            return False
        recipe = self.recipes.get(name)
        parts = recipe.parts if recipe and not recipe.within_mm else ()
        return all(self.rois[part].kind != EXTERNAL for part in (name, *parts) if part in self.rois)

    def _store(self, name: str, mask: Mask, stamp: Stamp) -> None:
        """Give a structure new voxels. It keeps what a file or a user gave it, such as its number and its density."""
        recipe, before, image = stamp.recipe, self.stamps.get(name), mask.image(self.grid)
        roi = self.rois.get(name) or Roi(name, image)
        if not (before and before.recipe == recipe):
            roi = replace(roi, colour=recipe.colour, kind=recipe.kind)
        roi = replace(roi, mask=image, description=recipe.in_words(), recipe=stamp.text())
        self.rois[name] = replace(roi, algorithm=Algorithm.AUTOMATIC, state=State.AUTOMATIC)
        self.measurements[name] = {"volume_ml": int(np.count_nonzero(mask.voxels)) * self.grid.voxel_ml}

    def _keep(self, name: str) -> None:
        roi, stamp = self.rois[name], self.stamps.get(name)
        if stamp and follows(roi):
            theirs = stamp._replace(mask_digest=_THEIRS + stamp.mask_digest).text()
            words = f"Edited by hand. It was: {stamp.recipe.in_words()}"
            self.rois[name] = replace(roi, recipe=theirs, description=words, algorithm=Algorithm.SEMIAUTOMATIC)
        how = "has been edited, and no longer follows" if roi.recipe else "was already drawn, and does not follow"
        self._flag(EDITED, name, f"{how} its sources. Check it against them")

    def _leave_out(self, name: str, reason: str) -> None:
        self.rois.pop(name, None)
        self.measurements.pop(name, None)
        self._flag(LEFT_OUT, name, f"is left out: {reason}")

    def _flag(self, code: str, name: str, predicate: str) -> None:
        self.flags.append(Flag(code, f"{name} {predicate}.", name))

    def _clear_flags(self, name: str) -> None:
        ours = (LEFT_OUT, INCOMPLETE, CUT_OFF, EDITED)
        self.flags = [flag for flag in self.flags if flag.structure != name or flag.code not in ours]
