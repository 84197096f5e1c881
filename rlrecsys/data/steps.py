"""Puts a log's rows in sequence and groups them into visits, steps and slots.

A group is named by its leader, the place of its first row, so sorting by leader keeps groups in time order.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
import torch

from rlrecsys.core.observation import OUTSIDE_LIST
from rlrecsys.core.sequences import Sequences
from rlrecsys.data.columns import EARNED
from rlrecsys.data.objective import SHOWN, Events, Objective, numbers_in
from rlrecsys.data.runs import changes, is_sorted, latest, leaders, pair, running_max, stable_order
from rlrecsys.data.vocabulary import factorize

NO_POSITION = 2**20  # sorts after every real one


@dataclass(frozen=True)
class Slots:
    """One entry for each item of each step, in sequence order."""

    rows: np.ndarray  # of the table; the first, where several were merged
    users: np.ndarray
    visits: np.ndarray  # ascending, not consecutive
    steps: np.ndarray  # likewise
    items: np.ndarray
    clicks: np.ndarray
    rewards: np.ndarray
    positions: np.ndarray
    times: np.ndarray

    def where(self, kept: np.ndarray) -> Self:
        return replace(self, **{name: getattr(self, name)[kept] for name in self.__dataclass_fields__})

    @cached_property
    def firsts(self) -> np.ndarray:
        """The first slot of each step."""
        return np.flatnonzero(changes(self.steps))

    def sequences(self, user_count: int, context: np.ndarray) -> Sequences:
        arrays = {
            "items": self.items,
            "clicks": self.clicks,
            "rewards": self.rewards,
            "positions": self.positions,
            "row_offsets": np.append(self.firsts, len(self.steps)),
            "ends": np.roll(changes(self.visits[self.firsts]), -1),
            "times": self.times[self.firsts],
            "context": context,
            "step_offsets": np.searchsorted(self.users[self.firsts], np.arange(user_count + 1)),
        }
        return Sequences(**{name: torch.from_numpy(array) for name, array in arrays.items()})


def arrange(
    table: pl.DataFrame,
    users: np.ndarray,
    items: np.ndarray,
    objective: Objective,
    gap: float,
    first_position: int,
) -> Slots:
    """`users` and `items` hold a code for each row of `table`; `gap` is in seconds."""
    times = _times(table, users)
    order, visits = _visits(table, users, times, gap)
    users, items, times = users[order], items[order], times[order]
    events = Events(table)
    clicks = objective.clicks(table, events)
    added, once = objective.worth(table, events, clicks)
    positions = np.nan_to_num(numbers_in(table, "position"), nan=NO_POSITION).astype(np.int32)[order]
    steps, listed = _steps(table, order, visits, times, positions, clicks, events)

    slots = leaders(pair(steps, items))
    if events.names:
        follows = events.given & ~events.among(*SHOWN) & np.isnan(numbers_in(table, EARNED))
        slots = _credited(slots, pair(visits, items), listed, follows[order] & ~listed)
    clicks, added, once = clicks[order], added[order], once[order]
    kept = np.flatnonzero(slots == np.arange(len(slots)))
    if len(kept) < len(slots):
        clicks, added = np.bincount(slots, clicks, len(slots)) > 0, np.bincount(slots, added, len(slots))
        once[slots[once != 0]] = once[once != 0]  # the latest word on a click stands
        np.minimum.at(positions, slots, np.where(listed, positions, NO_POSITION))
    listed |= ~clicks  # what was passed over outside any list was shown alone

    keys = pair(steps[kept], positions[kept])
    if not is_sorted(keys):
        kept = kept[np.argsort(keys, kind="stable")]
    steps, users = steps[kept], users[kept]
    return Slots(
        rows=order[kept],
        users=users,
        visits=visits[kept],
        steps=steps,
        items=items[kept],
        clicks=clicks[kept],
        rewards=(added + once).astype(np.float32)[kept],
        positions=np.where(listed[kept], _from_zero(positions[kept], steps, first_position), OUTSIDE_LIST),
        times=running_max(times[steps], users),
    )


def _times(table: pl.DataFrame, users: np.ndarray) -> np.ndarray:
    if "time" not in table:
        return np.arange(len(table), dtype=float)
    if not table["time"].has_nulls():
        return table["time"].to_numpy()
    nearest = pl.col("time").forward_fill().backward_fill().over("user").fill_null(0)
    return pl.DataFrame({"time": table["time"], "user": users}).select(nearest).to_series().to_numpy()


def _visits(
    table: pl.DataFrame, users: np.ndarray, times: np.ndarray, gap: float
) -> tuple[np.ndarray, np.ndarray]:
    """The order of the rows, by user, visit and time, and the visit of each row in that order."""
    order = stable_order(users)
    starts = changes(users[order])
    if ((np.diff(times[order]) < 0) & ~starts[1:]).any():
        by_time = pl.Series(times).arg_sort().to_numpy()
        order = by_time[stable_order(users[by_time])].astype(np.int64)
    if "time" in table:
        starts[1:] |= np.diff(times[order]) > gap
    if "session" not in table:
        return order, latest(starts)
    sessions = factorize(table["session"])[0][order]
    named = sessions >= 0
    visits = leaders(pair(users[order], sessions))
    if not named.all():  # a row that names no session stays in the visit before it, unless there is a pause
        visits = np.where(named, visits, np.arange(len(order)))[latest(named | starts)]
    if is_sorted(visits):
        return order, visits
    whole = stable_order(visits)
    return order[whole], latest(changes(visits[whole]))


def _steps(
    table: pl.DataFrame,
    order: np.ndarray,
    visits: np.ndarray,
    times: np.ndarray,
    positions: np.ndarray,
    clicks: np.ndarray,
    events: Events,
) -> tuple[np.ndarray, np.ndarray]:
    """The step of each row, and whether that is a list."""
    alone = np.arange(len(order))
    if clicks.all() and not ("click" in table and ("impression" in table or "position" in table)):
        return alone, np.zeros(len(order), bool)
    if "impression" in table:
        impressions = factorize(table["impression"])[0][order]
        listed = impressions >= 0
        return np.where(listed, leaders(pair(visits, impressions)), alone), listed

    moments = latest(changes(visits) | changes(times)) if "time" in table else visits
    if "position" not in table:
        moments = moments if "time" in table else alone
        shown = ~clicks | (
            ~np.isnan(numbers_in(table, "click")) & (~events.given | events.among("click", "view"))
        )
        listed = np.bincount(moments, shown[order])[moments] > 0
        return np.where(listed, moments, alone), listed
    # Among rows of one moment, the second row at a position belongs to the second list, and so on.
    listed = positions != NO_POSITION
    keys = pair(moments, positions)
    by_position = np.argsort(keys, kind="stable")
    turns = np.empty_like(alone)
    turns[by_position] = alone - latest(changes(keys[by_position]))
    return np.where(listed, leaders(pair(moments, np.where(listed, turns, -1))), alone), listed


def _credited(slots: np.ndarray, keys: np.ndarray, listed: np.ndarray, follows: np.ndarray) -> np.ndarray:
    """Points each row that `follows` at the latest slot of a list with the same key, if there is one."""
    by_key = np.argsort(keys, kind="stable")
    shown = listed & (slots == np.arange(len(slots)))
    targets = by_key[latest(shown[by_key] | changes(keys[by_key]))]
    found = follows[by_key] & shown[targets]
    slots[by_key[found]] = targets[found]
    return slots


def _from_zero(positions: np.ndarray, steps: np.ndarray, first_position: int) -> np.ndarray:
    """A slot without a position takes its place in the step."""
    firsts = latest(changes(steps))
    from_zero = positions - np.minimum(positions[firsts], first_position)
    return np.where(positions == NO_POSITION, np.arange(len(steps)) - firsts, from_zero)
