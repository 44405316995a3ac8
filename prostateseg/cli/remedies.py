"""How the command line words each remedy."""

from prostateseg.errors import Remedy, Wording

AT_THE_PROMPT: Wording = {
    Remedy.SPACING: "Give the true voxel size in mm with --spacing.",
    Remedy.AXES: "Give the true axes with --axes, such as LPS.",
    Remedy.CENTRE: "Give a point in the middle of the gland with --centre.",
    Remedy.NAMES: "Say which structure is which in a names file (--names).",
    Remedy.LABELS_NAMES: "To compare two structures of one file, give the labels their own names with --labels-names.",
    Remedy.SERIES: "Choose one with --series and its number or UID.",
    Remedy.FORCE: "To replace it, use --force.",
    Remedy.CONTOUR_CT: "Use `prostateseg ct`.",
    Remedy.CONTOUR_TRUS: "Use `prostateseg trus`.",
    Remedy.WITH_IMAGES: "With --with-images DIR, a series that it can refer to is written too.",
    Remedy.FINE_TUNE: "Ask for it with --fine-tune, which needs PyTorch.",
}
