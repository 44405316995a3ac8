"""PelvicSeg: the prostate, rectum, bladder and femoral heads on a planning CT."""
