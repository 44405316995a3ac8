"""The error that users see."""


class InputError(Exception):
    """Input that cannot be used. The message is a sentence or two: the cause, and what to do."""
