"""Grouping with NumPy, which costs microseconds on twenty rows and little more per row on millions."""

from collections.abc import Callable

import numpy as np
import polars as pl

LONG = 10_000
"""On fewer rows, the plain way is the quickest."""

NEAR = 50
"""Comparing each row with this many before it is still quicker than sorting."""


PART_ROWS = 1 << 18


def in_parts(compute: Callable[[slice], np.ndarray], rows: int, dtype: type) -> np.ndarray:
    """Temporary arrays of a part reuse memory, whereas to ask for more can take longer than to compute."""
    result: np.ndarray = np.empty(rows, dtype)
    for first in range(0, rows, PART_ROWS):
        part = slice(first, first + PART_ROWS)
        result[part] = compute(part)
    return result


def changes(keys: np.ndarray) -> np.ndarray:
    """True at the first row of each run of equal keys."""
    starts = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=starts[1:])
    return starts


def latest(marked: np.ndarray) -> np.ndarray:
    """For each row, the nearest marked row at or before it."""
    rows = np.arange(len(marked))
    rows *= marked
    return np.maximum.accumulate(rows, out=rows)


def pair(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One key that sorts like two, each from -1 up to 2³¹."""
    keys = np.left_shift(first, 32, dtype=np.int64)
    keys += second
    return keys


def leaders(keys: np.ndarray) -> np.ndarray:
    """For each row, the first row with the same key. Quick where equal keys mostly stand together."""
    changed = changes(keys)
    if np.count_nonzero(changed) > len(keys) / 2:
        return _first_places(keys)
    starts = np.flatnonzero(changed)
    return starts[_first_places(keys[starts])].repeat(np.diff(starts, append=len(keys)))


def leaders_within(groups: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """For each row, the first with the same key in its group. `groups` holds leaders."""
    places, keys = np.arange(len(keys)), pair(groups, keys)
    reach = (places - groups).max(initial=0)
    if reach > NEAR or len(keys) < LONG:
        return leaders(keys)
    for distance in range(1, reach + 1):
        earlier = np.flatnonzero(keys[distance:] == keys[:-distance])
        places[earlier + distance] = earlier
    return places


def _first_places(keys: np.ndarray) -> np.ndarray:
    places, ascending = np.arange(len(keys)), np.sort(keys)
    repeated = ascending[~changes(ascending)]
    if len(repeated):
        again = np.flatnonzero(pl.Series(keys).is_in(pl.Series(repeated).implode()).to_numpy())
        _, firsts, groups = np.unique(keys[again], return_index=True, return_inverse=True)
        places[again] = again[firsts[groups]]
    return places


def totals(codes: np.ndarray, size: int = 0) -> np.ndarray:
    """How often each code occurs, without the 64-bit copy of them all that `np.bincount` makes."""
    counts = np.zeros(max(size, codes.max(initial=-1) + 1), np.int64)
    np.add.at(counts, codes, 1)
    return counts


def index(rows: np.ndarray) -> pl.Series:
    """As Polars numbers rows. Given an array, it would copy that twice."""
    return pl.Series(rows.astype(np.uint32))


def is_sorted(keys: np.ndarray) -> bool:
    return bool((keys[1:] >= keys[:-1]).all())


def stable_order(keys: np.ndarray) -> np.ndarray:
    """A stable argsort of keys below 2³¹, several times faster than NumPy's."""
    if len(keys) < LONG:
        return np.argsort(keys, kind="stable")
    if (span := keys.max() - (least := keys.min())) < 1 << 16:  # NumPy sorts such narrow keys by counting
        return np.argsort((keys - least).astype(np.min_scalar_type(span), copy=False), kind="stable")
    return np.sort(pair(keys, np.arange(len(keys)))) & 0xFFFFFFFF


def running_max(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The greatest value so far, starting afresh in each of the ascending `groups`."""
    if not ((values[1:] < values[:-1]) & (groups[1:] == groups[:-1])).any():
        return values
    distinct, ranks = np.unique(values, return_inverse=True)
    return distinct[np.maximum.accumulate(pair(groups, ranks)) & 0xFFFFFFFF]
