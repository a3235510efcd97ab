"""The error that bad input raises."""


class SelectionError(ValueError):
    """Input that selection cannot use. The message names the row or the argument."""
