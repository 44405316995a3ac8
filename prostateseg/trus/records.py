"""What one contoured volume teaches: an atlas case, and an example to fine-tune the segmentation network on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from prostateseg import radii
from prostateseg.errors import InputError
from prostateseg.grid import Grid, bounds
from prostateseg.metrics import dice
from prostateseg.model import Example, Model, Network, Record
from prostateseg.scan import Scan
from prostateseg.structures import PROSTATE
from prostateseg.trus.atlas import AtlasCase, distance_map, estimated_border
from prostateseg.trus.block import Block, centred_axes
from prostateseg.trus.estimate import estimate_gland, gland_log_odds
from prostateseg.trus.locate import find_gland
from prostateseg.trus.networks import EXAMPLE_SPACING_MM
from prostateseg.trus.orientation import Orientation
from prostateseg.trus.preprocess import preprocess, voxel_axes_mm
from prostateseg.trus.quality import POSSIBLE_ML

_LEAST_OVERLAP = 0.3  # Dice, between the contour and the gland that is found round its centre


def make_record(scan: Scan, masks: dict[str, sitk.Image], model: Model) -> Record:
    """Return an atlas case: a coarse window of the scan round the gland, and no header. Masks are by structure name."""
    return make_record_and_example(scan, masks, model)[0]


def make_record_and_example(scan: Scan, masks: dict[str, sitk.Image], model: Model) -> tuple[Record, Example]:
    """Return the atlas case, and the upright scan with each voxel's share of gland."""
    scanned, grid = preprocess(scan), Grid.of(scan.image)
    voxels = grid.sample(masks[PROSTATE.name], interpolator=sitk.sitkNearestNeighbor) != 0
    volume_ml = np.count_nonzero(voxels) * grid.voxel_ml
    if not POSSIBLE_ML[0] <= volume_ml <= POSSIBLE_ML[1]:
        raise InputError(f"The prostate contour measures {volume_ml:.1f} mL. Check the contour and the voxel size.")
    drawn = Block(voxels, voxel_axes_mm(scan.image)).at(scanned.axes_mm)

    known = Orientation.parse(scan.patient_axes) if scan.patient_axes else None
    detection = find_gland(scanned, model, known, drawn.centroid_mm())
    scanned, drawn = map(detection.orientation.upright, (scanned, drawn))
    # The network gets no hint from the contour, so that it errs here as it will on a new patient.
    estimate = estimate_gland(scanned, detection.location, model)
    case, gland = AtlasCase.of(estimate), drawn.at(estimate.window_mm).values > 0.5
    agreement = dice(gland[estimate.part], estimate.log_odds > 0)
    if agreement < _LEAST_OVERLAP:
        raise InputError("The prostate contour is not where the gland lies. Check that it belongs to this scan.")
    record = {**replace(case, reference=distance_map(gland)).record(), **radii.record(masks)}

    axes_mm = centred_axes((scanned.extent_mm / EXAMPLE_SPACING_MM).astype(int), EXAMPLE_SPACING_MM, scanned.middle_mm)
    image, shares = ((255 * block.at(axes_mm).values).round().astype(np.uint8) for block in (scanned, drawn))
    return record, Example(image, shares, {PROSTATE.name: agreement})


def with_tuned(model: Model, network: Network | None, structures: Sequence[str] = ()) -> Model:
    """Return `model.with_tuned`, with each of the site's cases as the network that is now in use sees it.

    A case teaches how its contour differs from the network's, and a tuned network has made up that difference.
    The simulated cases stay as they are, or they would teach the later stages to undo the tuning.
    """
    changed = model.with_tuned(network, structures)
    if not model.tuned_structures and not changed.tuned_structures:
        return changed
    in_use = changed.network_for(PROSTATE.name, "segmentation")
    return replace(changed, site=tuple(_seen_by(in_use, record) for record in model.site))


def _seen_by(network: Network, record: Record) -> Record:
    case = AtlasCase.read(record)
    part = bounds(case.seen)
    margins = [(span.start, size - span.stop) for span, size in zip(part, case.seen.shape, strict=True)]
    log_odds = np.pad(gland_log_odds(network, case.image[part], part), margins, "edge")
    return {**record, **replace(case, log_odds=log_odds, estimate=estimated_border(log_odds)).record()}
