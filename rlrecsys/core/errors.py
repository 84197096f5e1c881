"""The errors that users are meant to read."""


class RlrecsysError(Exception):
    """The base of all errors that the user can put right. The CLI prints them without a traceback."""


class InputError(RlrecsysError, ValueError):
    """Raised for a file, table, setting or request that cannot be used."""


class TrainingError(RlrecsysError, RuntimeError):
    """Training cannot go on."""
