"""Reading a number that several commands' options take."""

import argparse


def positive(text: str) -> int:
    """Return a whole number above 0, or refuse the text."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)
