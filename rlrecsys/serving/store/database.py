"""Opening SQLite or PostgreSQL, and bringing its tables to the present format."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, make_url, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError

from rlrecsys.core.errors import InputError, RlrecsysError
from rlrecsys.serving.defaults import STORE
from rlrecsys.serving.store.schema import FORMAT, MIGRATIONS, SCHEMA, site

DEFAULT_FILE = "store.sqlite"
PATIENCE_SECONDS = 5
ENGINE = {"hide_parameters": True, "max_overflow": -1}
"""Errors never quote users' data, and a batch never waits for a connection."""


class StoreError(RlrecsysError):
    """The database cannot be reached, or refuses."""


class Database:
    """With `create`, as a server opens it, tables are made or migrated. Otherwise opening writes nothing."""

    def __init__(self, run: str | Path, location: str | Path | None = None, create: bool = False) -> None:
        url = _locate(run, location)
        self._sqlite = url.get_backend_name() == "sqlite"
        self.name = url.database if self._sqlite else url.set(query={}).render_as_string()
        self._engine = _connect(url, create)
        self._insert = sqlite.insert if self._sqlite else postgresql.insert
        found = self._format() or (create and self._create())
        if not found:
            raise InputError(f"{self.name}: nothing was served with this store. Check --store.")
        if found > FORMAT:
            raise InputError(
                f"{self.name}: has format {found}, and this version reads up to {FORMAT}. Upgrade rlrecsys."
            )
        if create and found < FORMAT:
            self._migrate()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._engine.dispose()

    def _format(self) -> int | None:
        with self._transaction() as connection:
            return (
                connection.scalar(select(site.c.format)) if inspect(connection).has_table(site.name) else None
            )

    def _migrate(self) -> None:
        with self._revising() as connection:  # which locks, so that one of several replicas does it
            for older in range(connection.execute(select(site.c.format)).scalar_one(), FORMAT):
                connection.exec_driver_sql(MIGRATIONS[older])
            connection.execute(site.update().values(format=FORMAT))

    def _create(self) -> int | None:
        def attempt() -> None:
            with self._transaction() as connection:
                SCHEMA.create_all(connection)
                first = {"id": 1, "format": FORMAT, "revision": 0}
                connection.execute(self._insert(site).on_conflict_do_nothing(), first)

        try:
            attempt()
        except StoreError:  # another replica may be doing the same
            time.sleep(1)
            attempt()
        return self._format()

    @contextmanager
    def _revising(self) -> Iterator[Connection]:
        with self._transaction() as connection:
            connection.execute(site.update().values(revision=site.c.revision + 1))
            yield connection

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except DBAPIError as error:
            raise StoreError(f"{self.name}: {str(error.orig).splitlines()[0]}") from None


def _locate(run: str | Path, store: str | Path | None) -> URL:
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


def _connect(url: URL, create: bool) -> Engine:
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
