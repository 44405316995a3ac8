"""Contour 3D ultrasound: find the gland, register the atlas to it, and let 36 SVMs settle its border."""

from dataclasses import replace

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike
from scipy import ndimage

from prostateseg import threads
from prostateseg.errors import InputError
from prostateseg.grid import Grid
from prostateseg.model import Model
from prostateseg.progress import Progress, silent
from prostateseg.result import Result
from prostateseg.scan import Scan
from prostateseg.structures import PROSTATE
from prostateseg.trus import quality
from prostateseg.trus.atlas import FEWEST_CASES, AtlasCase, choose_cases, distance_map
from prostateseg.trus.block import Block
from prostateseg.trus.draw import draw
from prostateseg.trus.estimate import estimate_gland
from prostateseg.trus.finished import measured
from prostateseg.trus.fusion import fuse
from prostateseg.trus.locate import find_gland
from prostateseg.trus.orientation import Orientation
from prostateseg.trus.preprocess import FINEST_MM, preprocess
from prostateseg.trus.registration import Target, align_template, match_histogram, register
from prostateseg.trus.settings import settings_of
from prostateseg.trus.svm import settle_border

_LARGE_ERROR = 3  # tuned: voxels of the window, at which the uncertainty nears 1


def contour(
    scan: Scan,
    model: Model,
    *,
    svm: bool = True,
    texture: bool = True,
    network_only: bool = False,
    axes: str | None = None,
    centre_mm: ArrayLike | None = None,
    progress: Progress = silent,
) -> Result:
    """Contour and measure the prostate in 3D transrectal ultrasound.

    Parameters
    ----------
    scan : Scan
        The volume, with its true spacing.
    model : Model
        The built-in atlas, or a site's.
    svm : bool
        If False, the result is the fused atlas.
    texture : bool
        If False, the SVMs do without the Gabor features.
    network_only : bool
        If True, the result is the segmentation network's estimate.
    axes : str, optional
        Where the image's i, j and k point, such as "LPS". By default they are the file's if it places its slices in
        the patient, and are otherwise found in the image.
    centre_mm : array_like, optional
        A point in the middle of the gland, in the image's own LPS.
    progress : callable
        It is told each stage's name and the fraction done.

    Returns
    -------
    Result
        The gland on the scan's grid, with its volume, dimensions, axes, confidence and flags.

    References
    ----------
    Yang, Schuster, Master, Nieh, Fenster and Fei, Proc. SPIE 7964, 2011, doi:10.1117/12.877888.
    """
    grid, known = Grid.of(scan.image), axes or scan.patient_axes
    given, settings = Orientation.parse(known) if known else None, settings_of(model)
    with threads.one_blas_thread():
        progress("Finding the gland", 0.05)
        scanned = preprocess(scan)
        click_mm = None if centre_mm is None else _from_middle_mm(centre_mm, grid, scanned)
        detection = find_gland(scanned, model, given, click_mm)
        orientation = detection.orientation
        click_mm = None if click_mm is None else orientation.upright_point(click_mm)
        estimate = estimate_gland(orientation.upright(scanned), detection.location, model, click_mm)
        patient = AtlasCase.of(estimate)
        if network_only:
            distances, spread = distance_map(patient.log_odds > 0), np.zeros_like(patient.estimate)
        else:
            distances, spread = _by_the_paper(patient, model, svm, texture, progress)

        progress("Drawing the contour", 0.9)
        part, window_mm = estimate.part, estimate.window_mm
        distances = estimate.filled(ndimage.gaussian_filter(distances[part], 1, mode="nearest"))
        in_detail = grid.spacing_mm.min() < FINEST_MM and settings.follows_detail and not network_only
        labels = draw(Block(distances, window_mm), orientation, scanned, scan, in_detail)

        # A file that places its slices in the patient is believed, and typed letters unless the image clearly differs.
        axes_clear = not (axes and detection.contradicts_axes) if given else detection.confirms_axes
        result = measured(grid.image(labels), scanned, given or orientation.with_handedness(grid.direction), axes_clear)

        error, found = quality.expected_error(patient, distances, spread), detection.gland.at(window_mm).values
        result.confidence[PROSTATE.name] = quality.confidence(patient, found)
        result.uncertainty = _in_patient(orientation.stored(Block(np.tanh(error / _LARGE_ERROR), window_mm)), grid)
        quality.refuse_implausible(result, click_mm is not None)
        result.flags += quality.fit_flags(result, settings.good_confidence)
        result.confidence = model.calibrated(result.confidence, settings.calibration)
    return result


def _by_the_paper(
    patient: AtlasCase, model: Model, svm: bool, texture: bool, progress: Progress
) -> tuple[np.ndarray, np.ndarray]:
    """Return the signed distances to the border that the atlas and the SVMs give, and the atlas cases' spread."""
    with threads.thread_pool() as pool:
        progress("Registering the atlas", 0.35)
        cases, target = choose_cases(patient, model), Target.of(patient)
        rigid = align_template(cases, target)
        cases = list(pool.map(lambda case: register(case, target, rigid), cases))
        cases = list(pool.map(lambda case: replace(case, image=match_histogram(case, patient)), cases))
        distances, spread = fuse(cases, patient)
        if svm:
            progress("Training the SVMs", 0.6)
            distances = settle_border(cases, patient, distances, pool, texture)
    # Cases have less say where the network has learned them already, as it has the simulated ones.
    learned_share = 1 if model.tuned_structures else max(1 - len(model.site) / FEWEST_CASES, 0)
    if kept := (1 - settings_of(model).simulated_say) * learned_share:
        distances = (1 - kept) * distances + kept * distance_map(patient.log_odds > 0)
    return distances, spread


def _from_middle_mm(point_mm: ArrayLike, grid: Grid, scanned: Block) -> np.ndarray:
    """Convert a point in LPS to a block's (z, y, x), or refuse one outside the scanned region."""
    along_mm = (grid.indices_zyx(point_mm) - (np.array(grid.shape) - 1) / 2) * grid.spacing_mm[::-1]
    if not (np.abs(along_mm - scanned.middle_mm) <= scanned.extent_mm / 2).all():
        raise InputError("The centre point lies outside the scan. Place it in the middle of the prostate.")
    return along_mm


def _in_patient(block: Block, grid: Grid) -> sitk.Image:
    """Return a block along the scan's own axes as an image in LPS."""
    first = np.array([axis[0] for axis in block.axes_mm]) / grid.spacing_mm[::-1] + (np.array(grid.shape) - 1) / 2
    placed = Grid(block.values.shape, grid.points_mm(first), block.spacing_mm[::-1], grid.direction)
    return placed.image(np.ascontiguousarray(block.values, np.float32))
