"""Every score of metrics.py: how it is shown, what it means to a clinician, and which way is good."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ScoreKind:
    """One column of scores.csv."""

    heading: str
    decimals: int
    meaning: str
    best: int | None = 0  # 1 for an agreement, 0 for an error of either sign, and None for a plain measurement


SCORES = {
    "dice": ScoreKind("Dice", 3, "How far the two volumes overlap: 1 is all, 0 none. Small organs score lower.", 1),
    "overlap_error": ScoreKind("Overlap error", 3, "Of all that either contour holds, the share that only one holds."),
    "volume_ml": ScoreKind("Volume, mL", 1, "The volume of the contour that is scored.", None),
    "reference_volume_ml": ScoreKind("Reference volume, mL", 1, "The volume of your own contour.", None),
    "volume_error_percent": ScoreKind("Volume error, %", 1, "How much larger (+) or smaller (-) than yours it is."),
    "surface_dice": ScoreKind("Surface Dice", 3, "The share of the border that is close enough to need no edit.", 1),
    "mean_distance_mm": ScoreKind("Mean distance, mm", 2, "How far apart the two borders usually lie."),
    "rms_distance_mm": ScoreKind("RMS distance, mm", 2, "The same, with more weight on large gaps."),
    "distance_95_mm": ScoreKind("95% distance, mm", 1, "All but a twentieth of the border is nearer than this."),
    "max_distance_mm": ScoreKind("Maximum distance, mm", 1, "The widest gap between the borders (Hausdorff distance)."),
    "added_path_mm": ScoreKind("Added path length, mm", 0, "How much outline you would redraw, over all slices."),
    "bottom_error_mm": ScoreKind("Apex or bottom error, mm", 1, "How much lower (+) or higher (-) than yours it ends."),
    "top_error_mm": ScoreKind("Base or top error, mm", 1, "How much higher (+) or lower (-) than yours it ends."),
    "bottom_third_covered": ScoreKind(
        "Apex or bottom third covered", 3, "The share of your contour's lowest third that it covers.", 1
    ),
    "middle_third_covered": ScoreKind("Middle third covered", 3, "The same, for the middle third.", 1),
    "top_third_covered": ScoreKind(
        "Base or top third covered", 3, "The same, for the top third. A missed base shows here, and hardly in Dice.", 1
    ),
    "beyond_5_mm_ml": ScoreKind(
        "Reference beyond a 5 mm margin, mL", 2, "How much of your contour a 5 mm margin round this one would miss."
    ),
    "rectal_wall_error_mm": ScoreKind(
        "Rectal wall error, mm", 1, "Where prostate and rectum meet, how far it reaches past (+) or short of (-) yours."
    ),
    "common_dice": ScoreKind("Common slices: Dice", 3, "Dice on only the slices that both contours have.", 1),
    "common_mean_distance_mm": ScoreKind("Common slices: mean distance, mm", 2, "The mean distance on those slices."),
    "common_distance_95_mm": ScoreKind("Common slices: 95% distance, mm", 1, "The 95% distance on those slices."),
    "v_d": ScoreKind("v_d", 3, "The share of your contour that it covers.", 1),
    "v_fa": ScoreKind("v_fa", 3, "The share of it that lies outside your contour."),
    "ray_mean_mm": ScoreKind("Mean ray distance, mm", 1, "The usual gap between the borders, seen from the centre."),
    "ray_median_mm": ScoreKind("Median ray distance, mm", 1, "Half of those gaps are smaller than this."),
    "ray_max_mm": ScoreKind("Maximum ray distance, mm", 1, "The widest of those gaps."),
}
