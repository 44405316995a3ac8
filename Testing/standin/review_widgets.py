"""The Slicer widgets that only the review section uses."""
