"""What a run keeps of its users."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import polars as pl
import torch
from torch import Tensor
from torch.nn.functional import pad

from rlrecsys.core.sequences import Sequences, ranges
from rlrecsys.data.encoder import Encoded, LogEncoder
from rlrecsys.data.schema.vocabulary import Vocabulary

Histories = pl.DataFrame | Callable[[], pl.DataFrame] | None
"""Rows of `Dataset.table`, in its order, or a function that reads them."""


class KnownUsers:
    """Rows are read and encoded on first use, which takes seconds for millions and is often not needed."""

    def __init__(self, histories: Histories, encoder: LogEncoder) -> None:
        self._histories, self._encoder = histories, encoder

    @cached_property
    def rows(self) -> pl.DataFrame:
        """Each user's rows are together and in order."""
        if self._histories is None:
            return pl.DataFrame(schema={"user": pl.String, "item": pl.String})
        return self._histories() if callable(self._histories) else self._histories.rechunk()

    @property
    def users(self) -> pl.Series:
        return self._index[0].ids

    def recall(self, users: pl.Series) -> Encoded:
        numbers = torch.from_numpy(self._index[0].numbers(users))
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
        vocabulary, last_rows = self._index
        numbers = vocabulary.numbers(users)
        return self.rows[column].gather(last_rows[numbers]).set(pl.Series(numbers < 0), None)

    @cached_property
    def _index(self) -> tuple[Vocabulary, np.ndarray]:
        """The users, and the last row of each."""
        runs = self.rows["user"].rle().struct.unnest()
        return Vocabulary(runs["value"].alias("user")), runs["len"].cast(pl.Int64).to_numpy().cumsum() - 1

    @cached_property
    def _encoded(self) -> Encoded:
        return self._encoder.encode(self.rows, self.users)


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
