"""Validated settings, from keyword arguments, YAML or `--set KEY=VALUE`."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from rlrecsys.core.errors import InputError


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """The message for a name that is not among the known ones, with the likeliest one meant."""
    names = sorted(known)
    close = get_close_matches(name, names, n=1)
    advice = f"did you mean '{close[0]}'?" if close else f"choose from {', '.join(names) or 'nothing'}."
    return f"unknown {kind} '{name}'; {advice}"


class Settings(BaseModel):
    """Frozen settings in which a misspelt key is an error that suggests the right one."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, Mapping):
            for key in values.keys() - cls.model_fields.keys():
                raise ValueError(unknown("setting", str(key), cls.model_fields))
        return values

    @classmethod
    def parse(cls, values: Any, source: str = "settings") -> Self:
        """Validate what a user wrote; `source` says where, for the message."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            parts = [source, ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")]
            raise InputError(": ".join(filter(None, parts))) from None


def nested(dotted: Mapping[str, Any], base: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """`{"a.b": 1}` as `{"a": {"b": 1}}`, laid over `base`."""
    result = dict(base or {})
    for key, value in dotted.items():
        head, _, rest = key.partition(".")
        if rest:
            value = {rest: value}
        if isinstance(value, Mapping):
            below = result.get(head)
            value = nested(value, below if isinstance(below, Mapping) else None)
        result[head] = value
    return result


def read_yaml(path: str | Path) -> dict[str, Any]:
    try:
        values = yaml.safe_load(Path(path).read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"{path}: cannot be read as YAML: {error}") from None
    if not isinstance(values, dict):
        raise InputError(f"{path}: expected lines of the form 'key: value'.")
    return values
