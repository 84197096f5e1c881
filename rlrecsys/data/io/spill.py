"""A log that is too long to hold waits on disk, from where it is read back by groups of whole users.

A hash of their id puts users into buckets. So a group depends neither on the order of the rows, nor on the
format, nor on how the log is split into files.
"""

from collections.abc import Iterable, Iterator
from io import BytesIO
from itertools import pairwise

import numpy as np
import polars as pl

from rlrecsys.core.location import Location, Scratch
from rlrecsys.data.io.sheets import ROW, Sheet, blamed
from rlrecsys.data.schema import values
from rlrecsys.data.sessions.grouping import changes, index, stable_order, totals

BUCKET, SHEET, PLACE = "bucket of users", "number of the sheet", "place in the file"
BITS = 20
ROW_GROUP = 1 << 14
OVERSIZED, FEWEST_OVERSIZED, CROWDED = 0.05, 1000, 20
"""A bucket is oversized past this share of a sample, so many rows, and so many times the mean."""

Buckets = list[tuple[int, int]]
"""Ranges, each from its first bucket to past its last."""


class Spill:
    """Parquet files in order of bucket, so that a range of buckets is read without the others."""

    def __init__(self, folder: Location | None) -> None:
        self.scratch = Scratch(folder)
        self.names: list[list[str]] = []  # of each file's sheets
        self.events: set[str] = set()

    def write(self, sheets: Iterable[Sheet], file_rows: int) -> np.ndarray:
        """Returns how many rows each bucket has."""
        counts = np.zeros(1 << BITS, np.int64)
        for batch in _batches(sheets, file_rows):
            counts += totals(self._write(batch), len(counts))
        return counts

    def read(self, buckets: Buckets) -> list[Sheet]:
        """Their rows in the order of the log."""
        from pyarrow import parquet  # which imports pandas

        wanted, sheets = [[(BUCKET, ">=", first), (BUCKET, "<", stop)] for first, stop in buckets], []
        for number, names in enumerate(self.names):
            file = self._file(number)
            table = parquet.read_table(file.path, filesystem=file.system, filters=wanted, partitioning=None)
            rows = pl.DataFrame(table).sort(PLACE).drop(BUCKET, PLACE)
            for (sheet,), frame in rows.partition_by(SHEET, as_dict=True, include_key=False).items():
                sheets.append(Sheet(names[sheet], frame.drop(ROW), frame[ROW].to_numpy()))
        return sheets

    def remove(self) -> None:
        for number in range(len(self.names)):
            self._file(number).remove()

    def _write(self, sheets: list[Sheet]) -> np.ndarray:
        buckets = np.concatenate([_buckets(sheet) for sheet in sheets])
        rows = pl.concat(
            sheet.frame.with_columns(pl.Series(ROW, sheet.numbers, pl.Int64), pl.lit(number).alias(SHEET))
            for number, sheet in enumerate(sheets)
        )
        order = index(stable_order(buckets))
        rows = rows.with_columns(pl.Series(BUCKET, buckets))[order].with_columns(order.alias(PLACE))
        rows.write_parquet(content := BytesIO(), compression="lz4", row_group_size=ROW_GROUP)
        self._file(len(self.names)).write(content.getvalue())
        self.names.append([sheet.name for sheet in sheets])
        if "event" in rows:
            self.events.update(values.labels(rows["event"].unique()).drop_nulls())
        return buckets

    def _file(self, number: int) -> Location:
        return self.scratch.folder / f"{number}.rows"


def divided(
    counts: np.ndarray, sample_rows: int, shard_rows: int, most: float
) -> tuple[Buckets, list[Buckets]]:
    """The first users who fit in a sample, up to the share `most` of the rows, and the others in shards.

    An oversized user would crowd others out of the sample, so they join a shard, beside ordinary users.
    """
    usual = max(FEWEST_OVERSIZED, OVERSIZED * sample_rows, CROWDED * counts.mean())
    ordinary = counts * (counts <= usual)
    sampled = (ordinary.cumsum() <= min(sample_rows, most * ordinary.sum())) & (counts <= usual)
    ends = (counts.clip(max=int(min(usual, shard_rows / 4))) * ~sampled).cumsum()
    shards = np.where(sampled, -1, (ends - 1).clip(min=0) * -(-ends[-1] // shard_rows) // max(1, ends[-1]))
    starts = np.flatnonzero(changes(shards)).tolist()
    groups: dict[int, Buckets] = {}
    for first, stop in pairwise([*starts, len(shards)]):
        if counts[first:stop].any():
            groups.setdefault(shards[first], []).append((first, stop))
    return groups.pop(-1, []), list(groups.values())


def _batches(sheets: Iterable[Sheet], rows: int) -> Iterator[list[Sheet]]:
    """Consecutive sheets with the same columns, of about so many rows in all."""
    batch: list[Sheet] = []
    count = 0
    for sheet in sheets:
        if batch and (count >= rows or sheet.frame.schema != batch[0].frame.schema):
            yield batch
            batch.clear()
            count = 0
        if len(sheet.frame):
            batch.append(sheet)
            count += len(sheet.frame)
    if batch:
        yield batch


def _buckets(sheet: Sheet) -> np.ndarray:
    with blamed("user", [(sheet.name, sheet.numbers)]):
        users = values.ids(sheet.frame["user"])
        values.refuse_gaps(users, "user")
        hashes = values.without_point_zero(values.text(users)).hash(seed=0).to_numpy()
    return (hashes >> (64 - BITS)).astype(np.int32)
