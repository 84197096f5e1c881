"""The tables beside the log: `--items` and `--users`."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from rlrecsys.core.errors import InputError
from rlrecsys.data.features.matrix import describe, with_blank_row
from rlrecsys.data.features.text_model import TextModel
from rlrecsys.data.features.topics import topics
from rlrecsys.data.io.files import Files
from rlrecsys.data.io.folders import BESIDE
from rlrecsys.data.io.tables import Table, read_table
from rlrecsys.data.options import DataOptions
from rlrecsys.data.schema.columns import TableLayout, find
from rlrecsys.data.schema.times import DAY
from rlrecsys.data.schema.vocabulary import Vocabulary, extended, id_order


@dataclass(frozen=True)
class SideTable:
    rows: pl.DataFrame  # in order of id, which is the first column
    features: np.ndarray
    kinds: dict[str, str]  # what each column was taken for
    places: np.ndarray  # the row of each id of the log, or -1
    name: str
    text_vectors: pl.DataFrame | None

    @classmethod
    def of(cls, log: Table, kind: str, options: DataOptions, logged: pl.Series) -> Self | None:
        """That of the `items` or the `users`: as the options name it, or else as it lies beside the `log`."""
        path = getattr(options, kind) or (log.folder and log.folder.beside.get(kind))
        return cls.read(path, BESIDE[kind], options, log, logged) if path else None

    @classmethod
    def read(
        cls, path: str | Files, layout: TableLayout, options: DataOptions, log: Table, logged: pl.Series
    ) -> Self:
        """`logged` holds the distinct ids of the `log`."""
        table, (ours,) = read_table(path, layout, options), layout.required
        for name in layout.optional:
            if options.columns.get(name) and not find(options.columns[name], [table.columns.get(name, "")]):
                raise InputError(f"{path}: no column '{options.columns[name]}'. Correct --column {name}=.")
        own, chosen = table.columns[ours], options.columns.get(ours)
        if chosen and not find(chosen, [own, log.columns.get(ours, "")]):
            remedy = f"Correct --column {ours}={chosen}."
            raise InputError(f"neither {log.name} nor {path} has a column '{chosen}'. {remedy}")
        rows = table.rows[id_order(table.rows[ours])]
        places = Vocabulary(rows[ours]).numbers(logged)
        if (places < 0).all():
            raise InputError(
                f"{path}: column '{own}' has no id of the log: it has '{rows[0, ours]}' and the log has "
                f"'{logged[0]}'. Write ids alike, or name another column with --column {ours}=NAME."
            )
        rows = with_whole_last_days(rows)
        model = TextModel(options.text_model, may_download=True) if options.text_model else None
        described = rows.drop(*layout.required, *layout.optional, strict=False)
        features, kinds = describe(described, options, table.name, model or topics)
        return cls(rows, features, kinds, places, table.name, model.known if model else None)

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
