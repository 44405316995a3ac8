"""Both modules' self-tests, for `Testing/host` and for `Slicer --testing --python-script` alike."""

from pathlib import Path

import slicer


def databases():
    """The one that Slicer has open, and any in the current folder."""
    return slicer.dicomDatabase.isOpen and slicer.dicomDatabase.databaseFilename, set(Path().glob("*.sql"))


before = databases()
for name in ("PelvicSeg", "TRUSAtlasSeg"):
    slicer.selfTests[name]()
    assert databases() == before, f"{name} changed the DICOM databases from {before} to {databases()}"
    print(f"{name} passed")
