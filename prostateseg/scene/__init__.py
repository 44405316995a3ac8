"""What the two Slicer modules share. RAS coordinates exist only here.

`module`, `logic`, `job`, `packages` and `resources` are imported as Slicer starts, so they import nothing heavy.
`nodes` adapts the scene, `panel` has the widgets, and `worker` runs in a process of its own, without Slicer.
"""
