"""The errors that users are meant to read."""


class RlrecsysError(Exception):
    """Something the user can put right. The CLI prints the message and no traceback."""


class InputError(RlrecsysError, ValueError):
    """A file, table, setting or request that cannot be used."""


class TrainingError(RlrecsysError, RuntimeError):
    """Training cannot go on."""
