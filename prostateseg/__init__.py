"""Prostate contouring on planning CT and 3D transrectal ultrasound."""

__version__ = "0.1.0"
