"""Groups a log's purchases into baskets. A basket is one step, and a visit of its own."""

import numpy as np
import polars as pl

from rlrecsys.core.observation import OUTSIDE_LIST
from rlrecsys.data.objective import Events, Objective, numbers_in
from rlrecsys.data.runs import leaders, pair, running_max, stable_order
from rlrecsys.data.steps import Slots, groups_of, in_time_order
from rlrecsys.data.times import DAY, EARLIEST_DATE

PURCHASES = ("purchase", "purchased", "buy", "bought", "order", "ordered", "transaction", "sale", "checkout")
"""Where rows name their event, only these put an item in a basket."""


def arrange_baskets(table: pl.DataFrame, users: np.ndarray, items: np.ndarray, objective: Objective) -> Slots:
    """`users` and `items` hold a code for each row. A basket's time is that of its last purchase, or NaN."""
    events = Events(table)
    bought = objective.clicks(table, events) & (~events.given | events.among(*PURCHASES))
    worth = np.add(*objective.worth(table, events, bought))
    order, times = in_time_order(table, users)
    order = order[bought[order]]

    baskets = _baskets(table, order, users[order])
    slots = leaders(pair(baskets, items[order]))
    kept = np.flatnonzero(slots == np.arange(len(slots)))
    kept = kept[stable_order(baskets[kept])]
    rows, steps = order[kept], baskets[kept]
    closed = np.full(len(order), -np.inf)
    np.maximum.at(closed, baskets, times[order])
    return Slots(
        rows=rows,
        users=users[rows],
        visits=steps,
        steps=steps,
        items=items[rows],
        clicks=np.ones(len(rows), bool),
        rewards=np.bincount(slots, worth[order], len(slots))[kept].astype(np.float32),
        positions=np.full(len(rows), OUTSIDE_LIST),
        times=running_max(closed[steps], users[rows]) if "time" in table else np.full(len(rows), np.nan),
    )


def with_basket_ids(table: pl.DataFrame) -> pl.DataFrame:
    """Where sessions stand for baskets, say so, or days would take over once rows with times are added."""
    by_session = "session" in table and "basket" not in table and "time" not in table
    return table.with_columns(basket="session") if by_session else table


def _baskets(table: pl.DataFrame, order: np.ndarray, users: np.ndarray) -> np.ndarray:
    """The leader of each row: by `basket`, else by the day, else by `session`, and else it stands alone."""
    times = numbers_in(table, "time")
    days = pl.Series(np.where(times < EARLIEST_DATE, times, times // DAY), nan_to_null=True)
    keys = [table.get_column("basket", default=None), days, table.get_column("session", default=None)]
    baskets, settled = np.arange(len(order)), np.zeros(len(order), bool)
    for key in keys:
        if key is not None and not settled.all():
            rest = np.flatnonzero(~settled)
            groups, named = groups_of(key, order[rest], users[rest])
            baskets[rest], settled[rest] = rest[groups], named
    return baskets
