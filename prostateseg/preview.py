"""A picture of a result: three views and many axial slices with contours, its flags and, for CT, the bones."""

import io
import math
import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
import SimpleITK as sitk
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy import ndimage

from prostateseg.grid import Grid, with_axes
from prostateseg.masks import Mask
from prostateseg.metrics import Contours, corners_mm, masks_of
from prostateseg.modalities import MODALITIES
from prostateseg.result import Result, Roi
from prostateseg.structures import BONES, EXTERNAL, FEMUR_LEFT, FEMUR_RIGHT, PROSTATE, Structure

X, Y, Z = 0, 1, 2
# By the axis that a view looks along: its name, its horizontal and vertical axes, and its left and top edges.
VIEWS = {Z: ("Axial", X, Y, "R", "A"), Y: ("Coronal", X, Z, "R", "S"), X: ("Sagittal", Y, Z, "A", "S")}
PIXELS, SMALL_PIXELS = 420, 210  # across one of the three views, and across a small one
SMALL_COLUMNS, SMALL_ROWS = 6, 3  # the bones take half of a further row
GLAND_WEIGHT = 3  # slices are this much closer together through the prostate
BONE_WINDOW_HU = (-300.0, 900.0)
PLANE_LENGTH_MM = 70
REFERENCE_COLOUR = "cyan"  # shows on bone and on fat
BACKING = {"facecolor": "black", "alpha": 0.7, "linewidth": 0, "pad": 1.5}
LEGEND_COLUMNS = 6
WIDTH_IN, ROW_IN, LINE_IN = 12.6, 4.2, 0.22


def picture(
    image: sitk.Image,
    result: Result,
    *,
    reference: Contours | None = None,
    title: str = "",
    file_format: str = "png",
    dpi: int = 100,
) -> bytes:
    """Return the picture as the bytes of an image file. Reference contours are dashed."""
    image = with_axes(image, result.axes)  # an ultrasound file's own direction is seldom true
    shown = {name: roi for name, roi in result.rois.items() if roi.organ or (roi.recipe and roi.kind != EXTERNAL)}
    masks = _small_masks({name: roi.mask for name, roi in shown.items()}, result.grid, result.axes)
    truths = {} if reference is None else _small_masks(masks_of(reference), result.grid, result.axes)
    colours = {name: colour_of(roi.organ or roi) for name, roi in shown.items()}
    notes = [line for flag in result.flags for line in textwrap.wrap(f"Check: {flag.message}", 150)]
    small_rows = SMALL_ROWS + (result.bones is not None)
    legend_in = 0.2 + LINE_IN * math.ceil((len(masks) + 1) / LEGEND_COLUMNS)
    above_in, below_in = 0.4, legend_in + LINE_IN * len(notes)
    height_in = above_in + (1 + small_rows / 2) * ROW_IN + below_in
    figure = Figure(figsize=(WIDTH_IN, height_in), facecolor="black")
    layout = {"left": 0, "right": 1, "top": 1 - above_in / height_in, "bottom": below_in / height_in}
    cells = figure.add_gridspec(2 + small_rows, SMALL_COLUMNS, wspace=0.02, hspace=0.02, **layout)
    large = [figure.add_subplot(cells[:2, column : column + 2]) for column in range(0, SMALL_COLUMNS, 2)]
    small = [figure.add_subplot(cells[2 + row, column]) for row, column in np.ndindex(small_rows, SMALL_COLUMNS)]
    for view in small:
        view.set_axis_off()

    through_mm, middle_mm, side_mm = _framing(image, masks or truths)
    window = _grey_range(image, result.modality)

    def draw(view: Axes, grid: Grid, normal: int, name: str, line: float) -> None:
        _draw_slice(view, image, grid, normal, window, name)
        for key, mask in reversed(masks.items()):  # the organs last and thinner, or a CTV would hide the prostate
            _draw_contour(view, mask, grid, normal, colors=[colours[key]], linewidths=line + (not shown[key].organ))
        for mask in truths.values():
            _draw_contour(view, mask, grid, normal, colors=[REFERENCE_COLOUR], linewidths=0.9, linestyles="dashed")

    for view, normal in zip(large, VIEWS, strict=True):
        draw(view, _view_grid(normal, through_mm, middle_mm, side_mm, PIXELS), normal, VIEWS[normal][0], 1.5)
    if result.bones is not None:
        small, bone_views = small[:-3], small[-3:]
        _draw_bones(bone_views, image, result, through_mm)
    for view, grid in zip(small, _axial_grids(image, masks or truths, len(small)), strict=False):
        draw(view, grid, Z, f"{grid.origin_mm[Z]:z.1f} mm", 1)

    plain: dict[str, Any] = {"parse_math": False, "va": "top"}
    figure.text(0.008, 1 - 0.12 / height_in, title, color="white", fontsize=12, **plain)
    figure.text(0.008, (below_in - legend_in + 0.05) / height_in, "\n".join(notes), color="orange", **plain)
    keys = [Line2D([], [], color=colours[name], label=_caption(name, result)) for name in masks]
    keys += [Line2D([], [], color=REFERENCE_COLOUR, linestyle="dashed", label="Reference")] if truths else []
    if keys:
        place = (0, below_in / height_in)
        figure.legend(
            handles=keys,
            loc="upper left",
            bbox_to_anchor=place,
            ncols=LEGEND_COLUMNS,
            frameon=False,
            labelcolor="white",
        )
    file = io.BytesIO()
    figure.savefig(file, format=file_format, dpi=dpi)
    return file.getvalue()


def colour_of(structure: Structure | Roi) -> tuple[float, float, float]:
    red, green, blue = structure.colour
    return red / 255, green / 255, blue / 255


def _small_masks(masks: Mapping[str, sitk.Image], grid: Grid, axes: str | None) -> dict[str, sitk.Image]:
    """Return the masks that are not empty, each cropped with a margin and lying as the axes say."""
    placed = {name: Mask.on(grid, mask) for name, mask in masks.items()}
    crops = {name: mask.image(grid.with_axes(axes)) for name, mask in placed.items() if mask.voxels.size}
    return {name: sitk.ConstantPad(crop, (1, 1, 1), (1, 1, 1)) for name, crop in crops.items()}


def _caption(name: str, result: Result) -> str:
    if not (measured := result.measurements.get(name)):
        return name
    is_cut = any(flag.code == "cut_off" and flag.structure == name for flag in result.flags)
    bound = "at least " if is_cut else ""
    return f"{name} {bound}{measured['volume_ml']:.0f} mL"


def _grey_range(image: sitk.Image, modality: str) -> tuple[float, float]:
    if window := MODALITIES[modality].display_window:
        width, level = window
        return level - width / 2, level + width / 2
    low, high = np.nanpercentile(sitk.GetArrayViewFromImage(image)[::3, ::3, ::3], [0.5, 99.7])
    return float(low), float(high)


def _framing(image: sitk.Image, masks: Mapping[str, sitk.Image]) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the point that the views cut through, and the middle and side of the cube that they show."""
    corners = {name: corners_mm(mask) for name, mask in masks.items()} or {"": Grid.of(image).corners_mm()}
    through_mm = corners.get(PROSTATE.name, next(iter(corners.values()))).mean(axis=0)
    points_mm = np.concatenate(list(corners.values()))
    low_mm, high_mm = points_mm.min(axis=0), points_mm.max(axis=0)
    # A femur's trochanter may fall outside: the soft organs are what needs a close look.
    return through_mm, (low_mm + high_mm) / 2, min(float((high_mm - low_mm).max()) + 30, 230)


def _axial_grids(image: sitk.Image, masks: Mapping[str, sitk.Image], count: int) -> list[Grid]:
    """Return up to `count` of the scan's slices, from the head down through the soft organs, most in the gland."""
    soft = {name: mask for name, mask in masks.items() if name not in (FEMUR_LEFT.name, FEMUR_RIGHT.name)} or masks
    _, middle_mm, _ = _framing(image, soft)
    scan, corners = Grid.of(image), {name: corners_mm(mask) for name, mask in soft.items()}
    all_mm = np.concatenate([*corners.values()] or [scan.corners_mm()])
    heights_mm, gland_mm = np.linspace(all_mm[:, Z].max(), all_mm[:, Z].min(), 200), corners.get(PROSTATE.name, all_mm)
    in_gland = np.abs(heights_mm - gland_mm[:, Z].mean()) < np.ptp(gland_mm[:, Z]) / 2 + 5
    steps = np.cumsum(np.where(in_gland, GLAND_WEIGHT, 1))
    heights_mm = np.interp(np.linspace(steps[1], steps[-2], count), steps, heights_mm)
    # Between two slices, a picture would show a contour that neither has.
    indices = scan.indices_zyx([(*middle_mm[:Z], height_mm) for height_mm in heights_mm])
    along = 2 - int(np.abs(scan.direction[Z]).argmax())
    indices[:, along] = indices[:, along].round()
    firsts = np.sort(np.unique(indices[:, along], return_index=True)[1])
    side_mm = float(np.ptp(all_mm[:, :Z], axis=0).max()) + 15
    return [_view_grid(Z, point_mm, middle_mm, side_mm, SMALL_PIXELS) for point_mm in scan.points_mm(indices[firsts])]


def _view_grid(normal: int, through_mm: np.ndarray, middle_mm: np.ndarray, side_mm: float, pixels: int) -> Grid:
    low_mm, high_mm = middle_mm - side_mm / 2, middle_mm + side_mm / 2
    low_mm[normal] = high_mm[normal] = through_mm[normal]
    return Grid.box(low_mm, high_mm, side_mm / pixels)


def _extent_mm(grid: Grid, normal: int) -> tuple[float, float, float, float]:
    _, across, up, _, _ = VIEWS[normal]
    low_mm, high_mm = grid.corners_mm()[[0, -1]]
    return low_mm[across], high_mm[across], low_mm[up], high_mm[up]


def _show(view: Axes, pixels: np.ndarray, grid: Grid, normal: int, name: str = "", **style: Any) -> None:
    """Draw pixels the way that radiologists look at them."""
    left, right, low, high = extent = _extent_mm(grid, normal)
    view.imshow(pixels, origin="lower", extent=extent, interpolation="nearest", **style)
    view.set(xlim=(left, right), ylim=(high, low) if normal == Z else (low, high))
    view.set_axis_off()
    if name:
        sides = [(VIEWS[normal][3], 0.02, 0.5), (VIEWS[normal][4], 0.5, 0.96)] if name == VIEWS[normal][0] else []
        for text, x, y in [(name, 0.02, 0.96 if sides else 0.93), *sides]:
            view.text(x, y, text, color="lightskyblue", transform=view.transAxes, va="center", bbox=BACKING)


def _draw_slice(view: Axes, image: sitk.Image, grid: Grid, normal: int, window: tuple[float, float], name: str) -> None:
    pixels = grid.sample(image, outside=window[0]).squeeze()
    _show(view, pixels, grid, normal, name, cmap="gray", vmin=window[0], vmax=window[1])


def _draw_contour(view: Axes, mask: sitk.Image, grid: Grid, normal: int, **style: Any) -> None:
    cover = ndimage.gaussian_filter(grid.sample(mask).squeeze(), 0.7)
    if cover.min() < 0.5 < cover.max():
        view.contour(cover, [0.5], extent=_extent_mm(grid, normal), **style)


def _draw_bones(views: list[Axes], image: sitk.Image, result: Result, through_mm: np.ndarray) -> None:
    """Draw two slices with the bones tinted and the planes' traces, and between them the bones from the front."""
    side_mm = 300.0
    palette = np.zeros((256, 4))
    for bone in BONES:
        palette[bone.label] = (*colour_of(bone), 1)
    if result.planes:
        through_mm = np.array([*through_mm[:2], np.median([plane.centre_mm[Z] for plane in result.planes])])
    for view, normal in ((views[0], Z), (views[2], X)):
        grid = _view_grid(normal, through_mm, through_mm, side_mm, SMALL_PIXELS)
        _draw_slice(view, image, grid, normal, BONE_WINDOW_HU, "Bone planes")
        tint = palette[grid.sample(result.bones, interpolator=sitk.sitkNearestNeighbor).squeeze()]
        _show(view, tint * (1, 1, 1, 0.5), grid, normal)
        _draw_planes(view, result, normal, through_mm[normal])

    grid = Grid.box(through_mm - side_mm / 2, through_mm + side_mm / 2, 2.0)
    bones = grid.sample(result.bones, interpolator=sitk.sitkNearestNeighbor)
    depth = (bones > 0).argmax(axis=1)
    nearest = np.take_along_axis(bones, depth[:, None], axis=1)[:, 0]
    slope = np.hypot(*np.gradient(ndimage.gaussian_filter(depth.astype(float), 1)))
    light = 0.35 + 0.65 / np.hypot(1, slope)
    _show(views[1], palette[nearest][..., :3] * light[..., None], grid, Y, "Bones from the front")


def _draw_planes(view: Axes, result: Result, normal: int, level_mm: float) -> None:
    _, across, up, _, _ = VIEWS[normal]
    colours = {bone.name: colour_of(bone) for bone in BONES}
    for plane in result.planes:
        centre_mm, facing = np.array(plane.centre_mm), np.array(plane.normal)
        in_view = facing[[across, up]]
        size = np.linalg.norm(in_view)
        if size < 0.5:  # nearly parallel to the view, so that its trace says nothing
            continue
        on_trace_mm = centre_mm[[across, up]] + in_view * facing[normal] * (centre_mm[normal] - level_mm) / size**2
        along_mm = np.array([-in_view[1], in_view[0]]) / size * PLANE_LENGTH_MM / 2
        ends_mm = np.array([on_trace_mm - along_mm, on_trace_mm + along_mm])
        view.plot(*ends_mm.T, color=colours.get(plane.name, "white"), linewidth=1.5, scalex=False, scaley=False)
