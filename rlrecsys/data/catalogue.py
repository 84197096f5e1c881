"""The tables beside the log: `--items` and `--users`."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from rlrecsys.core.errors import InputError
from rlrecsys.data.columns import Layout
from rlrecsys.data.features import describe, with_blank_row
from rlrecsys.data.options import DataOptions
from rlrecsys.data.tables import read_table
from rlrecsys.data.times import DAY
from rlrecsys.data.vocabulary import Vocabulary, extended, id_order


@dataclass(frozen=True)
class SideTable:
    rows: pl.DataFrame  # in order of id, which is the first column
    features: np.ndarray
    kinds: dict[str, str]  # what each column was taken for
    places: np.ndarray  # the row of each id of the log, or -1

    @classmethod
    def read(cls, path: str, layout: Layout, options: DataOptions, logged: pl.Series) -> Self:
        """`logged` holds the distinct ids of the log."""
        rows = read_table(path, layout, options).rows
        rows = rows[id_order(rows.to_series())]
        ids = rows.to_series()
        places = Vocabulary(ids).numbers(logged)
        if (places < 0).all():
            examples = f"it has '{ids[0]}' and the log has '{logged[0]}'"
            raise InputError(
                f"{path}: column '{ids.name}' has no id of the log: {examples}. Write ids alike."
            )
        rows = with_whole_last_days(rows)
        features, kinds = describe(rows.drop(*layout.required, *layout.optional, strict=False), options)
        return cls(rows, features, kinds, places)

    @property
    def absent(self) -> int:
        """How many ids of the log have no row here."""
        return int((self.places < 0).sum())

    def extend(self, logged: pl.Series) -> pl.Series:
        """`logged`, then the ids that only this table has."""
        return extended(logged, self.rows.to_series()[self._unlogged])

    def in_order(self, ids: pl.Series, order: np.ndarray) -> tuple[pl.DataFrame, np.ndarray]:
        """A row and features for each of `ids`, which are those of `extend` in `order`."""
        places = np.append(self.places, self._unlogged)[order]
        rows = pl.concat([self.rows, self.rows.clear(1)])[places].with_columns(ids)
        return rows, with_blank_row(self.features)[places]

    @property
    def _unlogged(self) -> np.ndarray:
        return np.delete(np.arange(len(self.rows)), self.places[self.places >= 0])


def with_whole_last_days(rows: pl.DataFrame) -> pl.DataFrame:
    """Where `available_until` holds dates without a time, the last day counts in full."""
    if "available_until" in rows and (rows["available_until"] % DAY == 0).all():
        return rows.with_columns(pl.col("available_until") + (DAY - 1e-3))
    return rows
