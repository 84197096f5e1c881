"""The pieces in which a table is read, and where their rows came from."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from rlrecsys.core.errors import InputError
from rlrecsys.data.schema.values import CellError

RowNumbers = range | np.ndarray
ROW = "number of the row"


@dataclass(frozen=True)
class Sheet:
    """Some rows of one file."""

    name: str
    frame: pl.DataFrame
    numbers: RowNumbers  # what an editor shows beside each row

    @classmethod
    def of(cls, name: str, frame: pl.DataFrame, first_row: int = 1) -> Self:
        return cls(name, frame, range(first_row, first_row + len(frame)))

    def where(self, kept: np.ndarray) -> Self:
        numbers = self.numbers
        numbers = np.flatnonzero(kept) + numbers.start if isinstance(numbers, range) else numbers[kept]
        # Filtered text still points into the bytes of all rows; written anew, it lets those go.
        frame = self.frame.filter(pl.Series(kept)).with_columns(pl.col(pl.String) + "")
        return replace(self, frame=frame, numbers=numbers)

    def expanded(self, expand: Callable[[pl.DataFrame], pl.DataFrame]) -> Self:
        """What `expand` makes of the frame, in which the column `ROW` holds each row's number."""
        frame = expand(self.frame.with_columns(pl.Series(ROW, self.numbers, pl.Int64)))
        return replace(self, frame=frame.drop(ROW), numbers=frame[ROW].to_numpy())


def in_sequence(name: str, frames: Iterable[pl.DataFrame]) -> Iterator[Sheet]:
    row = 1
    for frame in frames:
        yield Sheet.of(name, frame, row)
        row += len(frame)


@contextmanager
def blamed(column: str, origins: Sequence[tuple[str, RowNumbers]]) -> Iterator[None]:
    """Name the file and the row of a bad cell. `origins` has the name and numbers of each joined sheet."""
    try:
        yield
    except CellError as bad:
        index = bad.index
        for name, numbers in origins:
            if index < len(numbers):
                raise InputError(
                    f"{name}: column '{column}', row {numbers[index]}: {bad.complaint}"
                ) from None
            index -= len(numbers)
        raise InputError(f"{origins[0][0]}: column '{column}': {bad.complaint}") from None
