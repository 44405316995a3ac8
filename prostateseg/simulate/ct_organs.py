"""The organs of a simulated pelvis, and the neighbours that are mistaken for them."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import PchipInterpolator

from prostateseg.simulate.ct_canvas import Canvas, both, either
from prostateseg.simulate.ct_muscles import Surroundings
from prostateseg.simulate.ct_skeleton import TUBEROSITY_BOTTOM_MM, Skeleton


@dataclass
class Layout:
    """Sizes and places, in the standard pelvis."""

    gland_mm: np.ndarray  # centre
    gland_radii_mm: np.ndarray
    rectum: np.ndarray  # balls (x, y, z, radius) from the anal verge to the rectosigmoid flexure

    @property
    def apex_mm(self) -> float:
        return float(self.gland_mm[2] - self.gland_radii_mm[2])

    @property
    def base_mm(self) -> float:
        return float(self.gland_mm[2] + self.gland_radii_mm[2])


def choose_layout(c: Canvas) -> Layout:
    volume_ml = np.clip(44 * np.exp(c.rng.normal(0, 0.48)), 15, 150)
    proportions = np.array([1.1, 0.92, 1.0]) * np.exp(c.rng.normal(0, [0.06, 0.07, 0.1]))
    radii = proportions * np.cbrt(volume_ml * 1000 / 4.3 / proportions.prod())
    apex_mm = c.rng.normal(-45, 3.5)
    gland = np.array([c.rng.normal(0, 1.5), c.uniform(-17, -3) + radii[1] - 0.3 * (radii[1] - 20), apex_mm + radii[2]])
    back_mm = gland[1] + radii[1]

    filling_mm = c.uniform(12, 21) if c.chance(0.8) else c.uniform(20, 28)
    low, middle, high, top = filling_mm * np.exp(c.rng.normal([0, 0, -0.1, -0.25], 0.17))
    canal_y = 0.5 * back_mm + c.uniform(19, 31)
    behind_y = back_mm + 0.85 * low + c.uniform(-2, 3)
    hollow_y = max(behind_y + c.uniform(0, 12), c.uniform(40, 60))
    sway, top_mm = c.rng.normal(0, 7), c.uniform(42, 64)
    rectum = [
        (0, canal_y + c.uniform(0, 12), -86, c.uniform(8, 11)),
        (0, canal_y, apex_mm - 18, c.uniform(10, 14)),
        (gland[0], (canal_y + behind_y) / 2 - c.uniform(0, 7), apex_mm - 2, 0.5 * low + c.uniform(5, 9)),
        (c.rng.normal(0, 2), behind_y, min(gland[2], -14), low),
        (0.4 * sway + c.rng.normal(0, 3), hollow_y, 4, middle),
        (0.8 * sway + c.rng.normal(0, 5), hollow_y + c.uniform(-6, 6), 27, high),
        (sway + c.rng.normal(0, 7), hollow_y - c.uniform(-4, 30), top_mm, max(top, 8)),
    ]
    return Layout(gland, radii, np.array(rectum))


def paint_organs(
    c: Canvas, layout: Layout, skeleton: Skeleton, around: Surroundings, enhancement: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Paint everything inside the pelvis, and return the shapes of the prostate, rectum and bladder."""
    bones = np.minimum(skeleton.hips, skeleton.sacrum)
    tissue_hu = c.uniform(28, 44) + 12 * enhancement
    # Fat planes between neighbours come and go, and a lean patient has almost none.
    plane_mm = np.clip(c.uniform(-1.2, 1.6) + 0.9 * c.noise(22), 0, 3)
    plane_hu = 0.7 * around.fat_hu

    gland = both(_gland(c, layout), 2 - bones, 3)
    rectum = _rectum(c, layout)
    rectum = both(both(rectum, 0.5 * plane_mm - gland, 5), 4 - bones, 5)
    vesicles = both(_vesicles(c, layout), 1 + plane_mm - rectum, 3)
    bladder = _bladder(c, layout, np.minimum(around.walls, bones), np.minimum(rectum, vesicles))
    if c.chance(0.2):  # a median lobe bulges into the bladder
        lobe = [layout.gland_mm[0], layout.gland_mm[1] - c.uniform(0, 6), layout.base_mm - 3]
        gland = either(gland, c.tube([*lobe, layout.gland_radii_mm[0] * c.uniform(0.3, 0.55)]), 5)
    bladder = np.maximum(bladder, -gland)

    _paint_pelvic_floor(c, layout, around, gland, rectum, tissue_hu)
    sigmoid = _paint_bowel(c, layout, np.minimum(around.walls, bones), np.minimum(bladder, vesicles), rectum, tissue_hu)
    above_sphincter = np.clip((c.z - layout.apex_mm + 2) / 14, 0, 1)
    for shape in (gland, rectum):
        c.paint(np.where(plane_mm * above_sphincter > 0.2, shape - plane_mm * above_sphincter + 0.6, 9), plane_hu)
    c.paint(vesicles, tissue_hu - c.uniform(0, 14) + 6 * c.noise(5))
    _paint_gut(c, np.minimum(rectum, sigmoid), tissue_hu + c.uniform(-6, 6), layout.apex_mm - c.uniform(-4, 8))
    _paint_bladder(c, bladder, tissue_hu - c.uniform(0, 10), layout)
    gland_hu = tissue_hu + c.uniform(-1, 5) + enhancement * np.clip(-gland, 0, 12) * c.uniform(0, 2) + 2.5 * c.noise(9)
    c.paint(gland, gland_hu)
    _paint_dense_specks(c, layout, gland, rectum)

    ends = np.maximum(TUBEROSITY_BOTTOM_MM - 3 - c.z, c.z - layout.rectum[-1, 2] - 4)
    return gland, np.maximum(rectum, ends), bladder


def _curve(balls: np.ndarray, steps: int) -> np.ndarray:
    count = len(balls)
    return PchipInterpolator(np.arange(count), balls)(np.linspace(0, count - 1, steps * (count - 1) + 1))


def _gland(c: Canvas, layout: Layout) -> np.ndarray:
    """A chestnut: narrow at the apex, flat at the back, narrower in front."""
    radii = layout.gland_radii_mm.astype("f")
    u, v, w = ((a - o) / r for a, o, r in zip((c.x, c.y, c.z), layout.gland_mm.astype("f"), radii, strict=True))
    height = np.clip(w, -1, 1)
    v = v - c.uniform(-0.15, 0.25) * height
    girth = 1 + c.uniform(0.08, 0.3) * np.minimum(height, 0.5)
    u = u / (girth * (1 + c.uniform(0, 0.22) * np.clip(v, -1, 1)))
    power = c.uniform(2, 2.6)
    radius = (np.abs(u) ** power + np.abs(v / girth) ** power + np.abs(w) ** c.uniform(2.1, 3)) ** (1 / power)
    return (radius - 1) * float(radii.mean()) + 0.7 * c.noise(18)


def _rectum(c: Canvas, layout: Layout) -> np.ndarray:
    """Two tubes side by side, because the ampulla is often wider than it is deep."""
    apart = c.uniform(0, 0.4) * np.array([0, 0, 0.6, 1, 1, 0.6, 0.2])[:, None] * layout.rectum[:, 3:]
    left, right = (c.tube(_curve(layout.rectum + apart * [side, -0.5, 0, -0.5], 2)) for side in (1, -1))
    folds = c.uniform(0.4, 1.8) * c.noise(16) * np.clip((c.z + 62) / 30, 0.3, 1)
    return either(left, right, 4) + 1 + folds


def _vesicles(c: Canvas, layout: Layout) -> np.ndarray:
    x, y, z = layout.gland_mm[0], layout.gland_mm[1] + 0.7 * layout.gland_radii_mm[1], layout.base_mm
    shape, radius_mm = c.empty(), c.uniform(5, 9)
    reach = np.array([c.uniform(20, 38), c.uniform(4, 22), c.uniform(6, 26)])
    for side in (1, -1):
        dx, dy, dz = reach + c.rng.normal(0, 3, 3)
        root, middle = (x + side * 5, y, z - 6, 6), (x + side * dx * 0.55, y + 3 + dy * 0.4, z + dz * 0.45, radius_mm)
        c.tube([root, middle, (x + side * dx, y + dy + 3, z + dz, 0.8 * radius_mm)], shape)
        c.tube([root, (x + side * 4, y + 5 + dy * 0.3, z + dz * 0.7, 3.5)], shape)  # the ampulla of the vas
    return shape + 0.9 * c.noise(6)


def _bladder(c: Canvas, layout: Layout, walls: np.ndarray, behind: np.ndarray) -> np.ndarray:
    """A bag that rests on the gland and the pubis, and takes the shape of the room it has."""
    volume_ml = float(np.clip(190 * np.exp(c.rng.normal(0, 0.72)), 35, 750))
    proportions = np.array([1.0, 1.15, 0.8 + volume_ml / 1800]) * np.exp(c.rng.normal(0, [0.1, 0.12, 0.17]))
    radii = (proportions * np.cbrt(volume_ml * 1000 / 4.3 / proportions.prod())).astype("f")
    neck = np.array([layout.gland_mm[0], layout.gland_mm[1] - 0.3 * layout.gland_radii_mm[1], layout.base_mm])
    centre_y = max(neck[1] - c.uniform(4, 32) + 0.25 * (radii[1] - 35), -40)
    centre = np.array([c.rng.normal(0, 4), centre_y, max(neck[2], -10) + radii[2] * c.uniform(0.5, 0.85)], "f")
    x, y, z = c.x - centre[0], c.y - centre[1], c.z - centre[2]
    z = z - c.uniform(-0.45, 0.4) * y - c.uniform(-0.15, 0.15) * x
    x = (x - c.uniform(-0.2, 0.2) * y) / (1 + c.uniform(-0.08, 0.25) * np.clip(y / radii[1], -1, 1))
    power = c.uniform(2, 2.8)
    radius = sum(np.abs(a / r) ** power for a, r in zip((x, y, z), radii, strict=True)) ** (1 / power)
    bag = (radius - 1) * float(radii.min()) + c.uniform(0.5, 3) * c.noise(32) * np.clip(1 + z / radii[2], 0.4, 1.6)
    funnel = c.tube([(*neck[:2], neck[2] - 1, c.uniform(7, 14)), (*(0.4 * neck + 0.6 * centre), 0.65 * radii.min())])
    bag = either(bag, funnel, 9)
    bag = both(bag, c.uniform(0.5, 4) - walls, 8)
    return both(both(bag, c.uniform(0, 2.5) - behind, 6), min(layout.gland_mm[2] + 2, -18) - c.z, 8)


def _paint_bladder(c: Canvas, bladder: np.ndarray, wall_hu: float, layout: Layout) -> None:
    inside = bladder < 0
    if not inside.any():
        return
    front_mm, back_mm = float(c.y[inside].min()), float(c.y[inside].max())
    wall_mm = float(np.clip(c.uniform(14, 30) / np.cbrt(inside.sum() * c.grid.voxel_ml), 1.5, 8))
    lumen = bladder + wall_mm * (1 + 0.2 * c.noise(20))
    c.paint(bladder, wall_hu)
    c.paint(lumen, c.uniform(-6, 24) + 2 * c.noise(30))
    if c.chance(0.17):  # contrast, mixed or settled at the back
        level_mm = front_mm - 20 if c.chance(0.5) else c.uniform(front_mm, back_mm)
        c.paint(np.maximum(lumen, (level_mm - c.y) / c.uniform(1, 8)), 50 * np.exp(c.uniform(0, 2.6)))
    if c.chance(0.08):
        c.paint(np.maximum(lumen, c.y - front_mm - wall_mm - c.uniform(4, 14)), -950)
    if c.chance(0.07):  # a catheter and its balloon
        x, y = layout.gland_mm[0], layout.gland_mm[1] - 4
        balloon = c.tube([x, y - 3, layout.base_mm + 13, c.uniform(9, 13)])
        c.paint(np.maximum(balloon, lumen), float(c.rng.choice([0, 0, 400, -900])))
        c.paint(
            c.tube([(x, y, -62, 2.4), (x, y + 2, -30, 2.4), (x, y - 4, layout.base_mm + 28, 2.4)]), c.uniform(80, 500)
        )


def _paint_pelvic_floor(
    c: Canvas, layout: Layout, around: Surroundings, gland: np.ndarray, rectum: np.ndarray, tissue_hu: float
) -> None:
    apex, (x, y, _), (width, depth, _) = layout.apex_mm, layout.gland_mm, layout.gland_radii_mm
    verge, canal, junction, ampulla, hollow = layout.rectum[:5]
    rise, flare = c.uniform(0.6, 1.2), c.uniform(0, 9)
    # The levator ani is the wall of a funnel: it grips the anal canal and the apex, then opens to the side walls.
    funnel = c.loft(
        [
            (-84, 0, verge[1] - 4, 3, 0, verge[1], verge[3] - 3),
            (apex - 17, 0, canal[1] - 8, 6, 0, canal[1], canal[3]),
            (apex - 3, x, y - 6, 9, x, junction[1], junction[3] + 0.5),
            (apex + 13 * rise, x, y - 4, 0.85 * width, 0, ampulla[1] + flare / 2, ampulla[3] + 1 + flare / 2),
            (apex + 27 * rise, x, y - 2, width + 2 + flare / 2, 0, ampulla[1] + flare, ampulla[3] + 5 + flare),
            (apex + 46 * rise, 0, 10, max(width + 8, 42), 0, hollow[1], 40),
        ]
    )
    thickness_mm = np.clip(c.uniform(5, 10) - (c.z - apex) * 0.17, 2.2, c.uniform(5, 9)) * (1 + 0.15 * c.noise(15))
    levator = np.maximum(np.abs(funnel - thickness_mm / 2) - thickness_mm / 2, c.z - apex - 42 * rise)
    open_front = both(np.abs(c.x - float(x)) - 0.6 * float(width), c.y - float(y), 2)
    c.paint(np.maximum(levator, -open_front), around.muscle_hu - c.uniform(0, 14))
    c.paint(np.maximum(funnel, c.z - apex - c.uniform(-2, 10)), tissue_hu + c.uniform(-6, 5))

    # Below the apex, at the gland's own density: the membranous urethra, the bulb, the crura and the penis.
    root = c.tube([(x, y - 1, apex + 4, c.uniform(7, 11)), (0, y - 2, apex - 14, c.uniform(8, 12))])
    bulb_z = min(apex - c.uniform(17, 26), -62)
    c.tube([(0, canal[1] - 24, bulb_z, c.uniform(10, 14)), (0, -20, bulb_z - 4, 10), (0, -75, bulb_z - 4, 9)], root)
    c.tube([(0, canal[1] + 8, apex - 10, 6), (0, canal[1] + 28, apex - 2, c.uniform(1, 5)), (0, 80, -36, 2)], root)
    for side in (1, -1):
        c.tube(
            [(side * 27, 22, -66, 5), (side * 13, -8, -62, 8), (side * 7, -40, -55, 8), (side * 7, -85, -62, 8)], root
        )
    c.loft([(apex - 14, -18, 10, 11, 18, 10, 11), (apex - c.uniform(0, 6), -12, 2, 12, 12, 2, 12)], root)
    c.paint(root + c.noise(12), tissue_hu + c.uniform(-5, 8) + 5 * c.noise(8))
    c.paint(c.tube([(0, -40, -14, 6), (0, -28, -38, 5)]), c.uniform(50, 110))  # the pubic symphysis

    # Veins in front of the gland and at its sides, and the neurovascular bundles behind.
    plexus = c.tube(
        [
            (x, y - 0.6 * depth - 4, apex + 2, c.uniform(6, 10)),
            (x, y - depth - 3, apex + c.uniform(8, 24), c.uniform(3, 8)),
        ]
    )
    for side in (1, -1):
        for forward in (c.uniform(-0.7, 0.1), 0.7):
            low = (x + side * 0.7 * width, y + forward * depth * 0.8, apex + 10, c.uniform(1, 3))
            high = (x + side * (width + c.uniform(0, 8)), y + forward * depth + 6, layout.base_mm + 4, c.uniform(1, 7))
            c.tube([low, high], plexus, 6)
    veins = np.maximum(plexus + c.uniform(1, 2.5) * c.noise((4, 5, 7)), plexus - 3)
    c.paint(np.maximum(veins, -np.minimum(gland, rectum)), 0.7 * tissue_hu + 0.15 * around.vessel_hu - c.uniform(0, 25))


def _paint_bowel(
    c: Canvas, layout: Layout, walls: np.ndarray, organs: np.ndarray, rectum: np.ndarray, tissue_hu: float
) -> np.ndarray:
    """Paint the loops that lie on the bladder and beside the rectum, and return the sigmoid's shape."""
    room = np.maximum(np.maximum(2 - walls, c.uniform(-0.5, 3) - organs), layout.base_mm + c.uniform(8, 25) - c.z)

    def loop(start: np.ndarray, heading: np.ndarray, radius_mm: float, steps: int) -> np.ndarray:
        balls = [start]
        for _ in range(steps):
            heading = heading / np.linalg.norm(heading)
            point = np.clip(balls[-1][:3] + 22 * heading, (-95, -75, 15), (95, 62, 400))
            balls.append(np.array([*point, radius_mm * c.uniform(0.75, 1.25)]))
            heading = heading + c.rng.normal(0, [0.75, 0.75, 0.4])
        return np.array(balls)

    onwards = np.array([c.rng.normal(0.2, 0.7), -1, c.uniform(-0.1, 0.9)])
    sigmoid = c.tube(_curve(loop(layout.rectum[-1], onwards, c.uniform(8, 17), 7), 2), reach_mm=5)
    sigmoid = both(sigmoid + c.noise(9), room, 4)
    room = np.maximum(room, 1.5 - np.minimum(rectum, sigmoid))
    for low_mm, high_mm, count in ((25, 75, 3), (60, 130, 4), (130, 330, 5)):
        loops = c.empty()
        for _ in range(c.rng.integers(count // 3, count + 1)):
            radius_mm = c.uniform(7, 15)
            start = np.array([c.uniform(-50, 50), c.uniform(-65, 35), c.uniform(low_mm, high_mm), radius_mm])
            c.tube(loop(start, c.rng.normal(0, [1, 1, 0.3]), radius_mm, 5), loops, 5)
        if loops.min() < 0:
            loops = both(loops + c.noise(12), room, 4)
            _paint_gut(c, loops, tissue_hu - c.uniform(0, 15), -100, small_bowel=c.chance(0.7))
    return sigmoid


def _paint_gut(c: Canvas, gut: np.ndarray, wall_hu: float, empty_below_mm: float, small_bowel: bool = False) -> None:
    c.paint(gut, wall_hu + 4 * c.noise(7))
    patches = c.noise((22, 22, 26))
    lumen = both(gut + c.uniform(1.5, 4.5), empty_below_mm - c.z, 8)
    if small_bowel:
        c.paint(lumen, c.uniform(100, 450) if c.chance(0.2) else c.uniform(0, 35))
    elif c.chance(0.6):  # stool, with bubbles
        stool_hu = c.uniform(-50, 50) if c.chance(0.9) else c.uniform(80, 400)
        bubbles_hu = c.uniform(0, 420) * np.maximum(c.noise(3.5) - c.uniform(0, 1.2), 0)
        c.paint(both(lumen, 5 * (c.noise(30) - 0.7), 4), np.maximum(stool_hu - bubbles_hu, -950))
    gas = 7 * (patches - c.uniform(-2.4, 1.4) + 0.8 * small_bowel) + c.uniform(0, 2.5) * c.noise(6)
    c.paint(both(lumen, gas, 4), -980)


def _paint_dense_specks(c: Canvas, layout: Layout, gland: np.ndarray, rectum: np.ndarray) -> None:
    """A rectal spacer, markers or seeds, calcifications and phleboliths."""
    if c.chance(0.06):
        gel = c.tube([*(layout.gland_mm + layout.gland_radii_mm * [0, 1, 0.1]), c.uniform(13, 19)])
        c.paint(np.maximum(gel, -np.minimum(gland, rectum)), float(c.rng.choice([12, 200])))
    implants = 60 if c.chance(0.06) else 3 * c.chance(0.45)
    for count, spread, radius_mm, length_mm, hu in (
        (implants, 0.62, c.uniform(0.7, 1.4), c.uniform(2, 12 if implants < 9 else 3), c.uniform(1200, 6000)),
        (c.rng.integers(1, 6) * c.chance(0.4), 0.45, c.uniform(0.8, 2.5), 1, c.uniform(120, 700)),
        (c.rng.integers(0, 6), 1.8, c.uniform(1, 2.6), 1, c.uniform(200, 900)),
    ):
        specks = c.empty()
        for point in layout.gland_mm + layout.gland_radii_mm * spread * c.rng.uniform(-1, 1, (count, 3)):
            c.tube([(*point, radius_mm), (*point[:2], point[2] + length_mm, radius_mm)], specks, 3)
        c.paint(np.maximum(specks, -rectum), hu)
