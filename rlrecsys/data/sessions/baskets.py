"""Groups a log's purchases into baskets. A basket is one step, and a visit of its own."""

import re

import numpy as np
import polars as pl

from rlrecsys.core.observation import OUTSIDE_LIST
from rlrecsys.data.schema.events import Events, is_purchase
from rlrecsys.data.schema.objective import Objective, numbers_in
from rlrecsys.data.schema.times import DAY, EARLIEST_DATE
from rlrecsys.data.sessions.grouping import leaders_within, pair, running_max, stable_order
from rlrecsys.data.sessions.rows import Rows, groups_of
from rlrecsys.data.sessions.slots import Slots

REMOVAL = re.compile("remov|delet")
"""A negative of this kind takes an item out of a cart. Any other, such as a refund, undoes a purchase."""


def arrange_baskets(table: pl.DataFrame, users: np.ndarray, items: np.ndarray, objective: Objective) -> Slots:
    """`users` and `items` hold a code for each row. A basket's time is that of its last purchase, or NaN."""
    return Rows.of(table, users, items, objective).grouped(_bought)


def with_basket_ids(table: pl.DataFrame) -> pl.DataFrame:
    """Where sessions stand for baskets, say so, or days would take over once rows with times are added."""
    by_session = "session" in table and "basket" not in table and "time" not in table
    return table.with_columns(basket="session") if by_session else table


def purchases(events: Events, objective: Objective) -> np.ndarray:
    """Where rows name their event, a basket holds only purchases and what `--event` calls a click."""
    names = (name for name in events.names if is_purchase(name) or objective.meanings.get(name) == "click")
    return ~events.given | events.among(*names)


def _without_refunds(rows: Rows, bought: np.ndarray) -> np.ndarray:
    """`bought`, less the purchase that comes last before each refund of the same item."""
    refunds = rows.negatives & ~rows.events.among(*filter(REMOVAL.search, rows.events.names))
    if refunds.any():
        either, keys = np.flatnonzero(bought | refunds), pair(rows.users, rows.items)
        either = either[np.argsort(keys[either], kind="stable")]
        bought[either[:-1][refunds[either[1:]] & (keys[either[1:]] == keys[either[:-1]])]] = False
    return bought


def _bought(rows: Rows) -> Slots:
    rows = rows[np.flatnonzero(_without_refunds(rows, rows.clicks & purchases(rows.events, rows.objective)))]
    baskets = _baskets(rows)
    into = leaders_within(baskets, rows.items)
    kept = np.flatnonzero(into == np.arange(len(into)))
    kept = kept[stable_order(baskets[kept])]
    users, steps = rows.users[kept], baskets[kept]
    closed = np.full(len(rows), -np.inf)
    np.maximum.at(closed, baskets, rows.times)
    return Slots(
        rows=rows.numbers[kept],
        users=users,
        visits=steps,
        steps=steps,
        items=rows.items[kept],
        clicks=rows.clicks[kept],
        rewards=np.bincount(into, np.add(*rows.worth()), len(into))[kept].astype(np.float32),
        positions=np.full(len(kept), OUTSIDE_LIST),
        times=running_max(closed[steps], users) if "time" in rows.table else np.full(len(kept), np.nan),
        negatives=rows.negatives[kept],
    )


def _baskets(rows: Rows) -> np.ndarray:
    """The leader of each row: by `basket`, else by the day, else by `session`, and else it stands alone."""
    table, times = rows.table, numbers_in(rows.table, "time")
    days = pl.Series(np.where(times < EARLIEST_DATE, times, times // DAY), nan_to_null=True)
    keys = [table.get_column("basket", default=None), days, table.get_column("session", default=None)]
    baskets, settled = np.arange(len(rows)), np.zeros(len(rows), bool)
    for key in keys:
        if key is not None and not settled.all():
            rest = np.flatnonzero(~settled)
            groups, named = groups_of(key[rest], rows.users[rest])
            baskets[rest], settled[rest] = rest[groups], named
    return baskets
