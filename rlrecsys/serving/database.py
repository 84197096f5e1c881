"""The store's tables, and how SQLite and PostgreSQL are opened. Times are microseconds since 1970."""

import os
from pathlib import Path
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Engine,
    Integer,
    MetaData,
    Table,
    Text,
    create_engine,
    event,
    make_url,
)  # fmt: skip
from sqlalchemy.engine import URL
from sqlalchemy.exc import ArgumentError

from rlrecsys.core.errors import InputError
from rlrecsys.serving.defaults import STORE

MIGRATIONS = {1: "ALTER TABLE rlrecsys_impressions ADD COLUMN unconfounded BOOLEAN"}
"""From each format to the next. tests/serving/store_format_1.sql goes through them all."""
FORMAT = 1 + len(MIGRATIONS)

DEFAULT_FILE = "store.sqlite"
PATIENCE_SECONDS = 5
ENGINE = {"hide_parameters": True, "max_overflow": -1}
"""Errors never quote users' data, and a batch never waits for a connection."""

SCHEMA = MetaData()
site = Table(
    "rlrecsys_site",
    SCHEMA,
    Column("id", Integer, primary_key=True, autoincrement=False),  # there is one row
    Column("format", Integer, nullable=False),
    Column("revision", BigInteger, nullable=False),  # rises with each change that replicas must follow
    Column("lineup", Text),  # JSON
)
impressions = Table(
    "rlrecsys_impressions",
    SCHEMA,
    Column("impression", Text, primary_key=True),
    Column("user", Text, nullable=False),
    Column("time", BigInteger, nullable=False, index=True),
    Column("session", Text),
    Column("page", Text),
    Column("model", Text, nullable=False),
    Column("items", Text, nullable=False),  # JSON, like the next two
    Column("propensities", Text, nullable=False),
    Column("context", Text),
    Column("unconfounded", Boolean),  # the request brought no history and no candidates
)
feedback = Table(
    "rlrecsys_feedback",
    SCHEMA,
    Column("digest", Text, primary_key=True),  # the same for a report that is sent twice
    Column("user", Text, nullable=False, index=True),
    Column("time", BigInteger, nullable=False, index=True),
    Column("session", Text),
    Column("impression", Text, index=True),
    Column("item", Text),  # null says only that the list was seen
    Column("click", Boolean, nullable=False),
    Column("event", Text),
    Column("dwell", Double),
    Column("rating", Double),
    Column("reward", Double),
)
blocked = Table("rlrecsys_blocked", SCHEMA, Column("item", Text, primary_key=True), Column("reason", Text))
added = Table(
    "rlrecsys_added", SCHEMA, Column("item", Text, primary_key=True), Column("metadata", Text, nullable=False)
)
erased = Table("rlrecsys_erased", SCHEMA, Column("digest", Text, primary_key=True))


def locate(run: str | Path, store: str | Path | None = None) -> URL:
    """`store` is a file or a URL. Without it the environment says, and failing that it is a file in `run`."""
    location = str(store or os.environ.get(STORE) or Path(run, DEFAULT_FILE))
    if "://" not in location:
        return URL.create("sqlite", database=str(Path(location).expanduser()))
    try:
        url = make_url(location)
    except (ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("postgresql", "postgres"):
        raise InputError(
            "--store: expected a file, or a URL such as postgresql://user:password@host/database."
        )
    return url.set(drivername="postgresql+psycopg")


def connect(url: URL, create: bool) -> Engine:
    if url.get_backend_name() == "postgresql":
        limits = {"connect_timeout": PATIENCE_SECONDS, "tcp_user_timeout": 1000 * PATIENCE_SECONDS}
        return create_engine(url, connect_args=limits, **ENGINE)
    path = Path(url.database or "")
    if not path.exists():
        if not create:
            raise InputError(f"{path}: no such store. Serve the run first, or name its store with --store.")
        try:
            path.touch(mode=0o600)
        except OSError as error:
            raise InputError(
                f"{path}: cannot be written ({error.strerror}). Choose another --store."
            ) from None
    engine = create_engine(url, connect_args={"timeout": PATIENCE_SECONDS}, **ENGINE)
    event.listen(engine, "connect", _make_durable)
    return engine


def _make_durable(connection: Any, _: Any) -> None:
    connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA secure_delete=ON")
