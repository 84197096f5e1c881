"""What a run keeps of its users."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import polars as pl
import torch

from rlrecsys.data.encoder import LogEncoder
from rlrecsys.data.schema.objective import numbers_in
from rlrecsys.data.schema.vocabulary import Vocabulary
from rlrecsys.inference.histories import Histories

Record = pl.DataFrame | Callable[[], pl.DataFrame] | None
"""Rows of `Dataset.table`, in its order, or a function that reads them."""

NOBODY = "\0"
"""An id that no run knows."""


class KnownUsers:
    """Rows are read and encoded on first use, which takes seconds for millions and is often not needed."""

    def __init__(self, record: Record, encoder: LogEncoder) -> None:
        self._record, self._encoder = record, encoder

    @cached_property
    def rows(self) -> pl.DataFrame:
        """Each user's rows are together and in order."""
        if self._record is None:
            return pl.DataFrame(schema={"user": pl.String, "item": pl.String})
        return self._record() if callable(self._record) else self._record.rechunk()

    @property
    def users(self) -> pl.Series:
        return self._index[0].ids

    def recall(self, users: pl.Series) -> Histories:
        numbers = self._index[0].numbers(users)
        histories = self._everyone[torch.from_numpy(numbers)]
        if self._encoder.user_features is not None and (strangers := numbers < 0).any():
            features = self._encoder.context(users.filter(pl.Series(strangers)))
            histories.context[torch.from_numpy(strangers)] = features
        return histories

    def last_times(self, users: pl.Series) -> np.ndarray:
        """NaN for a stranger, or where the log had no times."""
        vocabulary, times = self._index
        return times[vocabulary.numbers(users)]

    @cached_property
    def _index(self) -> tuple[Vocabulary, np.ndarray]:
        """The users, and the time of each one's last row."""
        runs = self.rows["user"].rle().struct.unnest()
        times = numbers_in(self.rows, "time")[runs["len"].cast(pl.Int64).to_numpy().cumsum() - 1]
        return Vocabulary(runs["value"].alias("user")), np.append(times, np.nan)

    @cached_property
    def _everyone(self) -> Histories:
        """The last has no rows, and stands for every stranger."""
        users = self.users.cast(pl.String).extend_constant(NOBODY, 1)
        return Histories.of(self._encoder, self._encoder.encode(self.rows, users))
