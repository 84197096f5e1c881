"""Bounding any one user's weight, once, for every count and loss that reads a dataset.

A user is an outlier with over `TOLERANCE` times the rows, the clicks, the clicks on one item or the reward
of the user at the 99th percentile. Past that limit their weight falls, as in a redescending M-estimator: at
twice the limit they keep half of it, and a robot is left with no more than the median user.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
import torch

from rlrecsys.core.sequences import Sequences
from rlrecsys.data.schema.scales import fence
from rlrecsys.data.sessions.grouping import changes, pair
from rlrecsys.data.sessions.prepared import prepared_table
from rlrecsys.data.sessions.slots import Slots

TOLERANCE, HEAVIEST = 3, 0.01
FEWEST_USERS = 10
"""Among fewer, nobody can be called unusual."""
USUAL_ROWS = 50
"""Nor can a user with so many rows, clicks or rewards, however short the others' histories are."""


@dataclass(frozen=True)
class Outliers:
    """All their rows. Models learn from only some, but their own histories stay whole."""

    numbers: torch.Tensor
    sequences: Sequences  # with the items' codes of the slots
    table: pl.DataFrame

    @classmethod
    def of(
        cls, slots: Slots, marked: np.ndarray, rows: pl.DataFrame, first_position: int, ids: list[pl.Series]
    ) -> Self | None:
        """`marked` [U] are the outliers, and `ids` the users and the items by their codes in `slots`."""
        if not marked.any():
            return None
        theirs, numbers = slots.where(marked[slots.users]), torch.from_numpy(np.flatnonzero(marked))
        named = {"user": ids[0].gather(theirs.users), "item": ids[1].gather(theirs.items)}
        sequences = theirs.sequences(len(marked), np.zeros((len(theirs.firsts), 0), np.float32))
        return cls(numbers, sequences.of_users(numbers), prepared_table(rows, theirs, first_position, named))


def bounded(slots: Slots, user_count: int, recent: np.ndarray | None = None) -> tuple[Slots, np.ndarray]:
    """`slots` with outliers cut to their latest rows and their rewards scaled down, and who they are [U].

    What is usual among the `recent` users [U] is allowed too, since a server may log more than a log did.
    """
    slots, busiest = with_bounded_rows(slots, user_count, recent)
    slots, richest = with_bounded_rewards(slots, user_count, recent)
    return slots, busiest | richest


def with_bounded_rows(
    slots: Slots, user_count: int, recent: np.ndarray | None = None
) -> tuple[Slots, np.ndarray]:
    def allowed(totals: np.ndarray, usual: float = 0) -> np.ndarray:
        return _allowances(totals, usual, recent)

    users, clicks, kept = slots.users, slots.clicks, np.ones(len(slots.users), bool)
    again, repeats = slots.repeated(clicks), np.zeros(user_count, np.int64)
    starts = np.flatnonzero(changes(again))
    np.maximum.at(repeats, again[starts] >> 32, np.diff(starts, append=len(again)))
    rows = np.diff(np.searchsorted(users, np.arange(user_count + 1, dtype=users.dtype)))
    clicked = _by_user(clicks, users, user_count, np.int32).astype(np.int64)
    repeats += clicked > 0
    outliers = np.zeros(user_count, bool)
    for totals, most, counted, by in (
        (repeats, allowed(repeats), clicks, slots.items),
        (clicked, allowed(clicked, USUAL_ROWS), clicks, users),
        (rows, allowed(rows, USUAL_ROWS), kept, users),
    ):
        if not (over := most < totals).any():
            continue
        outliers |= over
        theirs = np.flatnonzero(over[users] & counted & kept)
        kept[theirs] = _later_ones(pair(users[theirs], by[theirs])) < most[users[theirs]]
    return slots.where(kept) if outliers.any() else slots, outliers


def with_bounded_rewards(
    slots: Slots, user_count: int, recent: np.ndarray | None = None
) -> tuple[Slots, np.ndarray]:
    """Revenue is heavy-tailed, so a total that the others' tail explains is left alone."""
    earned = _by_user(np.abs(slots.rewards), slots.users, user_count, np.float32).astype(float)
    paid = _by_user(slots.rewards != 0, slots.users, user_count, np.int32)
    a_row = np.median(earned[paid > 0] / paid[paid > 0]) if paid.any() else 0
    explained = fence(earned)
    most = _allowances(earned, max(USUAL_ROWS * a_row, explained if explained < np.inf else 0), recent)
    if (over := most < earned).any():
        scales = np.divide(most, earned, out=np.ones(user_count), where=over).astype(np.float32)
        slots = replace(slots, rewards=slots.rewards * scales[slots.users])
    return slots, over


def _by_user(values: np.ndarray, users: np.ndarray, user_count: int, dtype: type) -> np.ndarray:
    """The sum of each user's `values`. Their rows stand together, which spares a scatter."""
    sums: np.ndarray = np.zeros(user_count, dtype)
    starts = np.flatnonzero(changes(users))
    sums[users[starts]] = np.add.reduceat(values, starts, dtype=dtype)
    return sums


def _allowances(totals: np.ndarray, usual: float, recent: np.ndarray | None) -> np.ndarray:
    """How much of their total each user keeps."""
    some = totals[totals > 0]
    if len(some) < FEWEST_USERS:
        return totals
    groups = [some] if recent is None else [some, totals[recent & (totals > 0)]]
    heavy = max(np.quantile(group, 1 - HEAVIEST, method="lower") for group in groups if len(group) > 1)
    limit = float(max(usual, TOLERANCE * heavy))
    return np.where(totals > limit, np.maximum(limit**2 / np.maximum(totals, limit), np.median(some)), totals)


def _later_ones(keys: np.ndarray) -> np.ndarray:
    """How many later entries have the same key."""
    later = pl.int_range(pl.len()).reverse().over("key")
    return pl.DataFrame({"key": keys}).select(later).to_series().to_numpy()
