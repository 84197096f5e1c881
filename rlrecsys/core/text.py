"""Values as people read them."""

from typing import Any


def readable(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}: {readable(each)}" for key, each in value.items()) or "none"
    if isinstance(value, list):
        return ", ".join(map(readable, value)) or "none"
    return f"{value:,}" if type(value) is int else "none" if value is None else str(value)
