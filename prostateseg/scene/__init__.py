"""What the two Slicer modules share. RAS coordinates exist only here.

`module`, `logic`, `job`, `packages` and `resources` are imported as Slicer starts, so they import nothing heavy.
`worker`, `tasks`, `recorded` and `stack` run in a process of their own, and import nothing from Slicer.
"""
