"""Connecting to SQLite or PostgreSQL, so that a commit is durable and no wait is endless."""

import os
import sqlite3
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, create_engine, event

from rlrecsys.core.errors import InputError
from rlrecsys.serving.store.location import NoStoreError

PATIENCE_SECONDS = 5
OLDEST_SQLITE = (3, 35)
ENGINE = {"hide_parameters": True, "max_overflow": -1}
"""Errors never quote users' data, and a batch never waits for a connection."""

# Nothing is kept in the session, neither settings nor prepared statements, since a pooler may change it.
POSTGRESQL = {
    "connect_timeout": PATIENCE_SECONDS,
    "tcp_user_timeout": 1000 * PATIENCE_SECONDS,
    "prepare_threshold": None,
}
LIMITS = (
    f"SET LOCAL lock_timeout = '{PATIENCE_SECONDS}s'; SET LOCAL idle_in_transaction_session_timeout = '60s'"
)


def postgresql_engine(url: URL) -> Engine:
    engine = create_engine(url, connect_args=POSTGRESQL, **ENGINE)
    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql(LIMITS))
    return engine


def sqlite_engine(path: Path, create: bool) -> Engine:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise InputError(
            f"this Python has SQLite {sqlite3.sqlite_version}, and a store needs 3.35 or later. "
            "Upgrade it, or use PostgreSQL with --store."
        )
    if not path.exists():
        if not create:
            raise NoStoreError(f"{path}: no such store. Serve the run first, or name its store with --store.")
        try:
            path.touch(mode=0o600)
        except OSError as error:
            raise InputError(
                f"{path}: cannot be written ({error.strerror}). Choose another --store."
            ) from None
    # Even a reader makes files beside the store, unless it is promised that nobody writes.
    frozen = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
    uri = f"{path.as_uri()}?{'immutable=1' if frozen else 'mode=rw'}"

    def connect() -> Any:
        connection = sqlite3.connect(uri, PATIENCE_SECONDS, check_same_thread=False, uri=True)
        connection.executescript("PRAGMA synchronous=FULL; PRAGMA secure_delete=ON")
        return connection

    return create_engine(URL.create("sqlite", database=str(path)), creator=connect, **ENGINE)
