"""The tables beside the log: `--items` and `--users`."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from rlrecsys.core.errors import InputError
from rlrecsys.data.columns import Layout
from rlrecsys.data.features import describe
from rlrecsys.data.options import DataOptions
from rlrecsys.data.tables import read_table
from rlrecsys.data.times import DAY
from rlrecsys.data.vocabulary import Vocabulary, extended, id_order


@dataclass(frozen=True)
class SideTable:
    rows: pl.DataFrame  # in order of id, which is the first column
    features: np.ndarray
    kinds: dict[str, str]  # what each column was taken for
    absent: int  # ids of the log that have no row here

    @classmethod
    def read(cls, path: str, layout: Layout, options: DataOptions, logged: pl.Series) -> Self:
        """`logged` holds the distinct ids of the log."""
        rows = read_table(path, layout, options).rows
        rows = rows[id_order(rows.to_series())]
        ids = rows.to_series()
        absent = int((Vocabulary(ids).numbers(logged) < 0).sum())
        if absent == len(logged):
            examples = f"it has '{ids[0]}' and the log has '{logged[0]}'"
            raise InputError(
                f"{path}: column '{ids.name}' has no id of the log: {examples}. Write ids alike."
            )
        rows = with_whole_last_days(rows)
        features, kinds = describe(rows.drop(*layout.required, *layout.optional, strict=False), options)
        return cls(rows, features, kinds, absent)

    def extend(self, logged: pl.Series) -> pl.Series:
        """`logged`, then the ids that only this table has."""
        return extended(logged, self.rows.to_series())


def with_whole_last_days(rows: pl.DataFrame) -> pl.DataFrame:
    """Where `available_until` holds dates without a time, the last day counts in full."""
    if "available_until" in rows and (rows["available_until"] % DAY == 0).all():
        return rows.with_columns(pl.col("available_until") + (DAY - 1e-3))
    return rows
