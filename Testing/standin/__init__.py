"""A stand-in for the 3D Slicer application, around the real MRML of `slicer-core`.

It offers only what Slicer 5.10 offers, and is as strict as Slicer's PythonQt, so that code which would fail in
Slicer fails here. `standin.application.start()` sets it up, for `Testing/host` and for the panel tests.
"""

# What Slicer would only print: exceptions in callbacks, failed connections and VTK errors. Any of them fails a run.
faults: list[str] = []
