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
from rlrecsys.data.objective import FAILED, SHOWN, Events, Objective, failed_plays, numbers_in
from rlrecsys.data.runs import changes, is_sorted, latest, leaders, pair, running_max, stable_order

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
    skips: bool | None = None,
) -> Slots:
    """`users` and `items` hold a code for each row of `table`; `gap` is in seconds.

    `skips` says whether the training log had rows that were passed over; None means that this is that log.
    """
    order, users, times, visits = _visits(table, users, gap)
    items = items[order]
    events = Events(table)
    clicks = objective.clicks(table, events)
    added, once = objective.worth(table, events, clicks)
    skips = not clicks.all() if skips is None else skips and EARNED not in table  # prepared lists have names
    named_lists = "click" in table and ("impression" in table or "position" in table)
    if clicks.all() and not named_lists and not (skips and ("click" in table or "event" in table)):
        steps, outside = np.arange(len(order)), np.full(len(order), OUTSIDE_LIST)
        rewards = (added + once)[order]
        rows = Slots(order, users, visits, steps, items, clicks, rewards, outside, running_max(times, users))
        return _without_failures(rows, table, events, order, order)

    positions = _positions(table)[order]
    steps, listed = _lists(table, order, visits, times, positions, clicks, events, skips)
    slots = leaders(pair(steps, items))
    if events.names:
        follows = events.given & ~events.among(*SHOWN) & np.isnan(numbers_in(table, EARNED))
        slots = _credited(slots, pair(visits, items), listed, follows[order] & ~listed)
    clicks, added, once = clicks[order], added[order], once[order]
    merged = np.flatnonzero(slots != np.arange(len(slots)))
    targets = slots[merged]
    np.logical_or.at(clicks, targets, clicks[merged])
    np.add.at(added, targets, added[merged])
    np.minimum.at(positions, targets[listed[merged]], positions[merged][listed[merged]])
    once[targets[once[merged] != 0]] = once[merged][once[merged] != 0]  # the latest word on a click stands
    positions[clicks & ~listed] = OUTSIDE_LIST  # what was passed over outside any list was shown alone

    rows = Slots(order, users, visits, steps, items, clicks, added + once, positions, times[steps])
    keys = pair(steps, positions)
    keys[merged] = np.iinfo(keys.dtype).max
    if len(merged) or not is_sorted(keys):
        rows = rows.where(np.argsort(keys, kind="stable")[: len(keys) - len(merged)])
    positions = _from_zero(rows.positions, rows.firsts, first_position)
    rows = replace(rows, positions=positions, times=running_max(rows.times, rows.users))
    return _without_failures(rows, table, events, order[merged], order[targets])


def _without_failures(
    slots: Slots, table: pl.DataFrame, events: Events, merged: np.ndarray, into: np.ndarray
) -> Slots:
    """An item that would not play is taken as never shown, so that it is neither liked nor disliked."""
    if set(FAILED).isdisjoint(events.names):
        return slots
    return slots.where(~failed_plays(table, events, merged, into)[slots.rows])


def _times(table: pl.DataFrame, users: np.ndarray) -> np.ndarray:
    if "time" not in table:
        return np.arange(len(table), dtype=float)
    if not table["time"].has_nulls():
        return table["time"].to_numpy()
    nearest = pl.col("time").forward_fill().backward_fill().over("user").fill_null(0)
    return pl.DataFrame({"time": table["time"], "user": users}).select(nearest).to_series().to_numpy()


def in_time_order(table: pl.DataFrame, users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order of the rows, by user and time, and the time of each row of `table`."""
    times = _times(table, users)
    if is_sorted(times) or (is_sorted(users) and (changes(users)[1:] | (np.diff(times) >= 0)).all()):
        return stable_order(users), times
    by_time = pl.Series(times).arg_sort().to_numpy().astype(np.int64)
    return by_time[stable_order(users[by_time])], times


def _visits(table: pl.DataFrame, users: np.ndarray, gap: float) -> tuple[np.ndarray, ...]:
    """The order of the rows, by user, visit and time, and in that order their users, times and visits."""
    order, times = in_time_order(table, users)
    users, times = users[order], times[order]
    starts = changes(users)
    if "time" in table:
        starts[1:] |= np.diff(times) > gap
    if "session" not in table:
        return order, users, times, latest(starts)
    visits, named = groups_of(table["session"], order, users)
    if not named.all():  # a row that names no session stays in the visit before it, unless there is a pause
        visits = visits[latest(named | starts)]
    if is_sorted(visits):
        return order, users, times, visits
    whole = stable_order(visits)
    return order[whole], users, times[whole], latest(changes(visits[whole]))


def groups_of(ids: pl.Series, order: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The leader of each row among those of one owner and id, and whether the row has an id at all."""
    # Millions of distinct ids hash far faster than they can be numbered, and 64 bits are ample.
    groups = leaders(ids.hash().to_numpy().view(np.int64)[order] + owners)
    if not ids.has_nulls():
        return groups, np.ones(len(order), bool)
    named = ids.is_not_null().to_numpy()[order]
    return np.where(named, groups, np.arange(len(order))), named


def _positions(table: pl.DataFrame) -> np.ndarray:
    if "position" not in table:
        return np.full(len(table), NO_POSITION, np.int32)
    given = table["position"]
    return (given.fill_null(NO_POSITION) if given.has_nulls() else given).to_numpy().astype(np.int32)


def _lists(
    table: pl.DataFrame,
    order: np.ndarray,
    visits: np.ndarray,
    times: np.ndarray,
    positions: np.ndarray,
    clicks: np.ndarray,
    events: Events,
    skips: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The step of each row, and whether that is a list."""
    if "impression" in table:
        return groups_of(table["impression"], order, visits)
    steps = np.arange(len(order))
    if "position" not in table:
        moments = latest(changes(visits) | changes(times))
        judged = ~np.isnan(numbers_in(table, "click")) & (~events.given | events.among("click", "view"))
        listed = np.bincount(moments, ((judged & skips) | ~clicks)[order])[moments] > 0
        return np.where(listed, moments, steps), listed
    listed = positions != NO_POSITION
    rows, positions = steps[listed], positions[listed]
    starts = changes(visits[rows]) | (changes(times[rows]) if "time" in table else False)
    moments = latest(starts)
    # The rows of one moment may come in any order, unless a position is taken twice.
    crowded = np.bincount(moments, leaders(pair(moments, positions)) != np.arange(len(rows)))[moments] > 0
    starts[1:] |= crowded[1:] & (np.diff(positions) <= 0)
    steps[rows] = rows[latest(starts)]
    return steps, listed


def _credited(slots: np.ndarray, keys: np.ndarray, listed: np.ndarray, follows: np.ndarray) -> np.ndarray:
    """Points each row that `follows` at the latest slot of a list with the same key, if there is one."""
    by_key = np.argsort(keys, kind="stable")
    shown = listed & (slots == np.arange(len(slots)))
    targets = by_key[latest(shown[by_key] | changes(keys[by_key]))]
    found = follows[by_key] & shown[targets]
    slots[by_key[found]] = targets[found]
    return slots


def _from_zero(positions: np.ndarray, firsts: np.ndarray, first_position: int) -> np.ndarray:
    """A slot without a position comes next after the one before it."""
    positions = positions.astype(np.int64)
    positions[firsts[positions[firsts] == NO_POSITION]] = first_position
    if (unknown := positions == NO_POSITION).any():
        before = latest(~unknown)
        positions = positions[before] + np.arange(len(positions)) - before
    return positions - positions[firsts].clip(0, first_position).repeat(
        np.diff(firsts, append=len(positions))
    )
