"""Both modules' self-tests, for `Testing/host` and for `Slicer --testing --python-script` alike."""

import slicer

for name in ("PelvicSeg", "TRUSAtlasSeg"):
    slicer.selfTests[name]()
    print(f"{name} passed")
