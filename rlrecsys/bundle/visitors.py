"""Who is waiting for a slate, and what they have done so far."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
import torch
from torch import Tensor
from torch.nn.functional import pad

from rlrecsys.core.observation import History
from rlrecsys.core.sequences import Sequences, ranges
from rlrecsys.data.encoder import Encoded, LogEncoder
from rlrecsys.data.vocabulary import Vocabulary

NO_ROWS = pl.DataFrame(schema={"user": pl.String, "item": pl.String})


class KnownUsers:
    """The rows that a run keeps of its users, in which each user's rows are together and in order."""

    def __init__(self, rows: pl.DataFrame, encoder: LogEncoder) -> None:
        runs = rows["user"].rle().struct.unnest()
        self.rows, self.users = rows.rechunk(), runs["value"].alias("user")
        self._vocabulary, self._encoder = Vocabulary(self.users), encoder
        self._last_rows = runs["len"].cast(pl.Int64).to_numpy().cumsum() - 1

    def recall(self, users: pl.Series) -> Encoded:
        numbers = torch.from_numpy(self._vocabulary.numbers(users))
        known, everyone = numbers >= 0, self._encoded
        if known.all():
            context = everyone.context[numbers]
        else:
            context = self._encoder.context(users).index_put((known,), everyone.context[numbers[known]])
        return Encoded(users, _selected(everyone.sequences, numbers), context, everyone.unknown_items)

    def last(self, column: str, users: pl.Series) -> pl.Series:
        """`column` in the last row of each of `users`; null for a stranger, or where the log lacked it."""
        if column not in self.rows or self.rows.is_empty():
            return pl.repeat(None, len(users), eager=True)
        numbers = self._vocabulary.numbers(users)
        return self.rows[column].gather(self._last_rows[numbers]).set(pl.Series(numbers < 0), None)

    @cached_property
    def _encoded(self) -> Encoded:
        return self._encoder.encode(self.rows, self.users)


@dataclass(frozen=True)
class Visitors:
    """U people in the order of asking."""

    sequences: Sequences
    numbers: Tensor  # [U]: each one's user number in `sequences`
    context: Tensor  # [U, F]
    opens_visit: Tensor  # [U] bool: the coming slate is the first of a visit

    @classmethod
    def of(cls, encoder: LogEncoder, groups: Sequence[tuple[Sequence[int] | np.ndarray, Encoded]]) -> Self:
        """From groups that were encoded apart, each with its members' places in the order of asking."""
        numbers = torch.from_numpy(np.concatenate([places for places, _ in groups]).argsort())
        return cls(
            _joined([encoded.sequences for _, encoded in groups]),
            numbers,
            torch.cat([encoded.context for _, encoded in groups])[numbers],
            torch.full(numbers.shape, not encoder.visits_continue),
        )

    @property
    def step_counts(self) -> Tensor:
        return self.sequences.step_offsets.diff()[self.numbers]

    def history(self, places: Tensor, steps: int) -> History:
        history = self.sequences.history(self.sequences.window(*self._now(places), steps))
        history.ends[:, -1:] &= self.opens_visit[places, None]  # until here, a last step always ends a visit
        return history

    def consumed(self, places: Tensor, item_count: int) -> Tensor:
        return self.sequences.consumed(*self._now(places), item_count)

    def _now(self, places: Tensor) -> tuple[Tensor, Tensor]:
        users = self.numbers[places]
        return users, self.sequences.step_offsets[users + 1]


def _selected(log: Sequences, users: Tensor) -> Sequences:
    """The sequences of `users`, in their order. Number -1 has no steps."""
    firsts, stops = log.step_offsets[users] * (users >= 0), log.step_offsets[users + 1]
    steps = ranges(firsts, stops)[1]
    first_rows, stop_rows = log.row_offsets[steps], log.row_offsets[steps + 1]
    rows = ranges(first_rows, stop_rows)[1]
    return Sequences(
        **{name: getattr(log, name)[rows] for name in ("items", "clicks", "rewards", "positions")},
        **{name: getattr(log, name)[steps] for name in ("ends", "times", "context")},
        row_offsets=pad((stop_rows - first_rows).cumsum(0), (1, 0)),
        step_offsets=pad((stops - firsts).cumsum(0), (1, 0)),
    )


def _joined(parts: list[Sequences]) -> Sequences:
    def field(name: str) -> Tensor:
        tensors = [getattr(part, name) for part in parts]
        if name.endswith("_offsets"):
            return pad(torch.cat([offsets.diff() for offsets in tensors]).cumsum(0), (1, 0))
        return torch.cat(tensors)

    if len(parts) == 1:
        return parts[0]
    return Sequences(**{name: field(name) for name in Sequences.__dataclass_fields__})
