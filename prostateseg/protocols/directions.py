"""Which way a scan's voxels run in the patient, as far as a margin needs to know."""

import numpy as np

from prostateseg.errors import InputError, Remedy
from prostateseg.modalities import MODALITIES
from prostateseg.result import UNCLEAR_AXES, Result, has_flag
from prostateseg.scan import Scan


def voxel_steps_mm(name: str, margin_mm: tuple[float, ...], result: Result, scan: Scan) -> np.ndarray:
    """Return one voxel's step along each array axis, as rows in LPS. Refuse a margin that would rest on a guess."""
    grid = result.grid
    directed, one_sided = len(set(margin_mm)) > 1, margin_mm[0] != margin_mm[1]
    if MODALITIES[result.modality].trusts_geometry:
        if directed and not scan.orientation_known:
            raise InputError(
                f"The margin of {name} differs by direction, and the file does not say which way the patient lies. "
                "Give the scan as DICOM, or in a file that has kept its orientation."
            )
    elif directed:
        known = result.axes_given or (result.axes is not None and result.axes == scan.patient_axes)
        if not result.axes or (has_flag(result.flags, UNCLEAR_AXES) and not known):
            cause = f"The margin of {name} differs by direction, and the image does not show how the patient lies."
            raise InputError(cause, Remedy.AXES)
        if one_sided and not known:
            cause = f"The margin of {name} differs between left and right, which the image cannot tell apart."
            raise InputError(cause, Remedy.AXES)
        grid = grid.with_axes(result.axes)
    return grid.steps_mm[::-1]
