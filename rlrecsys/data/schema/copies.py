"""Rows that came twice, as from exports that overlap."""

import numpy as np
import polars as pl

from rlrecsys.data.schema.columns import EARNED
from rlrecsys.data.sessions.grouping import changes, in_parts

FEWEST_DOUBLED = 20  # distinct rows


def copies(rows: pl.DataFrame) -> np.ndarray | None:
    """The rows that repeat an earlier one, if any do.

    Without a time or a list, a row that comes again is a repeat, unless the whole log is there twice.
    """
    if EARNED in rows or len(rows) < 2:
        return None
    keys = rows.select(name for name in ("user", "item", "time") if name in rows)
    # 32 bits sort several times as fast as 64, and only pick the suspects.
    short = in_parts(lambda part: keys[part].hash_rows().to_numpy(), len(rows), np.uint32)
    starts = changes(ascending := np.sort(short))
    if starts.all():
        return None
    if "time" not in rows and "impression" not in rows:
        bounds = np.flatnonzero(np.append(starts, True))
        if len(bounds) <= FEWEST_DOUBLED or (bounds % 2).any():
            return None
    repeated = np.zeros(1 << 20, bool)
    repeated[ascending[~starts] >> 12] = True
    suspects = pl.Series(in_parts(lambda part: repeated[short[part] >> 12], len(rows), bool)).arg_true()
    again = suspects.filter(~rows[suspects].hash_rows().is_first_distinct())
    marked = np.zeros(len(rows), bool)
    marked[again.to_numpy()] = True
    return marked if len(again) else None
