"""How a run is served."""

import os
import re
from ipaddress import ip_address
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, PositiveInt, SecretStr, field_validator, model_validator

from rlrecsys.core.errors import InputError
from rlrecsys.core.settings import Settings
from rlrecsys.serving.defaults import ADMIN_KEY, API_KEY, STORE


class ServeOptions(Settings):
    run: Path
    store: str | None = Field(default_factory=lambda: os.environ.get(STORE), repr=False)
    """A SQLite file or a PostgreSQL URL; by default a file in the run."""
    explore: float = Field(0, ge=0, le=1)
    """The chance that a slot is drawn at random."""
    explore_among: PositiveInt = Field(50, ge=2, le=1000)
    """It is drawn from this many of the best items."""
    cache: Literal["state", "time"] | None = None
    """Repeat a user's list until their next feedback, or whatever they do."""
    cache_seconds: float = Field(60, gt=0)
    retention_days: float | None = Field(None, gt=0, le=100_000)
    """Older lists and feedback are deleted from the store; by default nothing is."""
    api_key: SecretStr | None = Field(default_factory=lambda: os.environ.get(API_KEY), validate_default=True)
    admin_key: SecretStr | None = Field(
        default_factory=lambda: os.environ.get(ADMIN_KEY), validate_default=True
    )

    def check_host(self, host: str | None) -> None:
        if self.api_key is None and not is_loopback(host):
            raise InputError(f"to listen on {host}, set {API_KEY}: others could read and write users' data.")

    @field_validator("run")
    @classmethod
    def _absolute(cls, run: Path) -> Path:
        return run.expanduser().resolve()

    @field_validator("store", mode="before")
    @classmethod
    def _absolute_file(cls, store: object) -> object:
        return str(Path(str(store)).expanduser().resolve()) if store and "://" not in str(store) else store

    @field_validator("api_key", "admin_key")
    @classmethod
    def _hard_to_guess(cls, key: SecretStr | None) -> SecretStr | None:
        if key and not re.fullmatch(r"[!-~]{16,}", key.get_secret_value()):
            raise ValueError("a key needs 16 or more ASCII characters and no spaces: `openssl rand -hex 32`.")
        return key or None

    @model_validator(mode="after")
    def _keys_differ(self) -> Self:
        if self.admin_key is not None and self.admin_key == self.api_key:
            raise ValueError(f"{ADMIN_KEY} must differ from {API_KEY}.")
        return self


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False
