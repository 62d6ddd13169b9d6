"""The error that a user's mistake raises."""


class InputError(ValueError):
    """Bad input. The message is one line that names the file or value, and the cause."""
