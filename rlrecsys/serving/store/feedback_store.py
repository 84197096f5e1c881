"""Impressions, feedback and the site's settings: all that replicas share, and all that outlives them."""

import hashlib
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl
from pydantic_core import from_json, to_json
from sqlalchemy import ColumnElement, Select, Table, bindparam, func, inspect, null, select

from rlrecsys.serving.store.database import Database
from rlrecsys.serving.store.deployment import DeploymentState
from rlrecsys.serving.store.schema import added, blocked, erased, feedback, impressions, site

REMEMBERED_REPORTS = 5000
"""Of each user, this many of the latest make up their history."""
READ_AT_ONCE = 25_000

Record = Mapping[str, Any]
DTYPES = {str: pl.String, int: pl.Int64, float: pl.Float64, bool: pl.Boolean}


@dataclass(frozen=True)
class Activity:
    """Rows of the two tables: some feedback, and at least the lists that it is about."""

    lists: pl.DataFrame
    feedback: pl.DataFrame


@dataclass(frozen=True)
class Site:
    """What administration has settled."""

    revision: int
    deployment: DeploymentState
    blocked: dict[str, str | None]  # the reason for each item
    added: dict[str, dict[str, Any]]  # the metadata of each item
    erased: frozenset[str]  # digests of users' ids


def now() -> int:
    return time.time_ns() // 1000


def digest(*values: Any) -> str:
    return hashlib.sha256(to_json(values)).hexdigest()[:32]


def _latest_reports() -> Select:
    age = func.row_number().over(partition_by=feedback.c.user, order_by=feedback.c.time.desc()).label("age")
    reports = select(feedback, age).where(feedback.c.user.in_(bindparam("users", expanding=True))).subquery()
    return select(*reports.c[:-1]).where(reports.c.age <= REMEMBERED_REPORTS)


# Built once, since every batch runs them.
_REVISION = select(site.c.revision)
_REPORTS = _latest_reports()
_LISTS = select(impressions).where(impressions.c.impression.in_(bindparam("ids", expanding=True)))
_ADD_LISTS = impressions.insert()
_MOST_PARAMETERS = 30_000


class Store(Database):
    """Each method is one transaction, which is durable when it returns."""

    def add_lists(self, records: Sequence[Record]) -> None:
        with self._transaction() as connection:
            connection.execute(_ADD_LISTS, records)

    def lists(self, ids: Collection[str]) -> dict[str, Any]:
        with self._transaction() as connection:
            return {row.impression: row for row in connection.execute(_LISTS, {"ids": list(ids)})}

    def has_feedback(self, digests: Collection[str]) -> set[str]:
        with self._transaction() as connection:
            return set(connection.scalars(select(feedback.c.digest).where(feedback.c.digest.in_(digests))))

    def add_feedback(self, records: Sequence[Record]) -> set[str]:
        """The digests of those that were new."""
        statement = self._insert(feedback).on_conflict_do_nothing().returning(feedback.c.digest)
        with self._transaction() as connection:
            # In one order, so that two replicas cannot each wait for a row of the other's.
            return set(connection.scalars(statement, sorted(records, key=lambda record: record["digest"])))

    def answered_by(self, users: Collection[str]) -> Activity | None:
        """The feedback of `users` with its lists, or None if they have given none."""
        with self._transaction() as connection:
            reports = connection.execute(_REPORTS, {"users": list(users)}).all()
            if not reports:
                return None
            ids = list({report.impression for report in reports} - {None})
            parts = (ids[first : first + _MOST_PARAMETERS] for first in range(0, len(ids), _MOST_PARAMETERS))
            lists = [row for part in parts for row in connection.execute(_LISTS, {"ids": part})]
        return Activity(_frame(impressions, lists), _frame(feedback, reports))

    def between(self, start: int, stop: int) -> Activity:
        """The lists of a period with all their feedback so far, and what happened outside lists in it."""
        shown = impressions.c.time.between(start, stop)
        on_lists = feedback.c.impression.in_(select(impressions.c.impression).where(shown))
        # The length keeps SQLite to the index of times. By that of impressions it would read every period.
        outside = func.length(feedback.c.impression).is_(None) & feedback.c.time.between(start, stop)
        return Activity(self._read(impressions, shown), self._read(feedback, on_lists | outside))

    def periods(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """`start` to `stop` in one part or more, each with about `READ_AT_ONCE` lists and reports at most."""
        while True:
            times = (impressions.c.time, feedback.c.time)
            ends = (select(at).where(at >= start).order_by(at).offset(READ_AT_ONCE).limit(1) for at in times)
            with self._transaction() as connection:
                end = min([stop, *filter(None, map(connection.scalar, ends))])
            yield start, end
            if end == stop:
                return
            start = end + 1

    def time_of_list(self, age: int) -> int:
        """When the list was made that has `age` later ones; 0 if there are fewer."""
        times = select(impressions.c.time).order_by(impressions.c.time.desc())
        with self._transaction() as connection:
            return connection.scalar(times.offset(age).limit(1)) or 0

    def count(self, table: Table, start: int, stop: int) -> int:
        with self._transaction() as connection:
            return connection.scalar(select(func.count()).where(table.c.time.between(start, stop))) or 0

    def latest_clicks(self, count: int) -> list[str]:
        """Their items, newest first. A user counts once for an item."""
        clicks = select(feedback.c.user, feedback.c.item).where(feedback.c.click)
        with self._transaction() as connection:
            latest = connection.execute(clicks.order_by(feedback.c.time.desc()).limit(count))
            return [item for _, item in latest.unique()]

    def revision(self) -> int:
        with self._transaction() as connection:
            return connection.execute(_REVISION).scalar_one()

    def site(self) -> Site:
        with self._transaction() as connection:
            head = connection.execute(select(site)).one()  # first, so that the rest is at least as new
            additions = connection.execute(select(added).order_by(added.c.item))
            return Site(
                head.revision,
                DeploymentState.model_validate_json(head.lineup),
                {item: reason for item, reason in connection.execute(select(blocked))},  # noqa: C416
                {item: from_json(metadata) for item, metadata in additions},
                frozenset(connection.scalars(select(erased))),
            )

    def change_deployment(self, change: Callable[[Any], DeploymentState]) -> None:
        """`change` is given the deployment state, or None in a new store. Nobody else changes it then."""
        with self._revising() as connection:
            stored = connection.scalar(select(site.c.lineup))
            deployment = change(stored and DeploymentState.model_validate_json(stored))
            connection.execute(site.update().values(lineup=deployment.model_dump_json()))

    def block(self, items: Collection[str], reason: str | None) -> None:
        self._put(blocked, [{"item": item, "reason": reason} for item in items])

    def unblock(self, items: Collection[str]) -> None:
        with self._revising() as connection:
            connection.execute(blocked.delete().where(blocked.c.item.in_(items)))

    def add_items(self, metadata: Mapping[str, Record]) -> None:
        self._put(
            added, [{"item": item, "metadata": to_json(row).decode()} for item, row in metadata.items()]
        )

    def erase(self, user: str) -> int:
        """Delete a user's rows, and say how many there were."""
        with self._transaction() as connection:  # a scan, so it is done before others must wait
            lists = connection.scalars(
                select(impressions.c.impression).where(impressions.c.user == user)
            ).all()
        with self._revising() as connection:
            connection.execute(self._insert(erased).on_conflict_do_nothing(), {"digest": digest(user)})
            if lists:
                by_id = impressions.delete().where(impressions.c.impression == bindparam("id"))
                connection.execute(by_id, [{"id": each} for each in lists])
            reports = connection.execute(feedback.delete().where(feedback.c.user == user)).rowcount
        if self._sqlite:
            with self._transaction() as connection:  # the write-ahead log still has the old pages
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
        return len(lists) + reports

    def _put(self, table: Table, records: Sequence[Record]) -> None:
        insert, (key, value) = self._insert(table), table.c.keys()
        with self._revising() as connection:
            connection.execute(
                insert.on_conflict_do_update(index_elements=[key], set_={value: insert.excluded[value]}),
                records,
            )

    def _read(self, table: Table, condition: ColumnElement[bool]) -> pl.DataFrame:
        with self._transaction() as connection:
            present = {column["name"] for column in inspect(connection).get_columns(table.name)}
            rows = select(*(column if column.name in present else null() for column in table.c))
            # Rows that die young spare the garbage collector, which otherwise takes half of the time.
            result = connection.execute(rows.where(condition).execution_options(yield_per=500))
            parts = [_frame(table, part) for part in result.partitions()]
        return pl.concat([_frame(table, []), *parts], rechunk=True)


def _frame(table: Table, rows: Sequence[Sequence[Any]]) -> pl.DataFrame:
    schema = {column.name: DTYPES[column.type.python_type] for column in table.c}
    return pl.DataFrame(list(zip(*rows, strict=True)) or None, schema, orient="col")
