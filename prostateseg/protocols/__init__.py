"""Targets, walls and margins from a protocol file. Listing and reading protocols loads no imaging library."""

from pathlib import Path


def shipped() -> dict[str, Path]:
    """Return the example protocols' files, by name."""
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}
