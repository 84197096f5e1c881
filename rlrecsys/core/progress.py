"""How long jobs report on themselves."""

from collections.abc import Callable

Progress = Callable[[str, float, str], None]
"""Called with the name of a stage, the share of it that is done, and a short note."""


def silent(stage: str, done: float, note: str) -> None:
    """The default: report nothing."""
