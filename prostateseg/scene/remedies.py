"""How the panels word each remedy. Those that a panel has no control for are left out."""

from prostateseg.errors import Remedy, Wording

IN_THE_PANEL: Wording = {
    Remedy.SPACING: "Enter the true voxel size under Advanced, and press Set.",
    Remedy.AXES: "Enter the true axes under Advanced.",
    Remedy.CENTRE: "Press “From centre”, and click in the middle of the gland.",
    Remedy.NAMES: "Say which structure is which in a names file, under Your clinic's model.",
    Remedy.CONTOUR_CT: "Use the PelvicSeg module.",
    Remedy.CONTOUR_TRUS: "Use the TRUSAtlasSeg module.",
    Remedy.FINE_TUNE: "Tick “Fine-tune the network”, and train again.",
}
