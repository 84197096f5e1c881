"""Keeps a log within a number of rows while it streams past, by leaving out whole users.

Users stand in the order of a hash of their id, and the sample is as many of the first as fit. So it depends
neither on the order of the rows, nor on the format, nor on how the log is split into files, but for a few
users where one is oversized.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from rlrecsys.core.errors import InputError
from rlrecsys.data.io.sheets import ROW, Sheet, blamed
from rlrecsys.data.schema import values

PART = "part of users"
SLACK = 1.2
"""Rows pile up to this many times the limit before users are let go."""
OVERSIZED, FEWEST_OVERSIZED = 0.05, 1000
"""A user with over this share of the limit, and so many rows, is left out, as they would crowd out others."""


def whole_users(name: str, sheets: Iterable[Sheet], limit: int) -> tuple[list[Sheet], int]:
    """The sample, and how many rows were left out of it."""
    held: list[Sheet] = []
    cut, oversized, read, count = None, np.zeros(0, np.uint64), 0, 0
    for sheet in sheets:
        held.append(sheet if cut is None else sheet.where(_sampled(_places(sheet), cut, oversized)))
        read, count = read + len(sheet.frame), count + len(held[-1].frame)
        if count > SLACK * limit:
            cut, oversized, count = _trim(held, limit, cut, oversized)
    if count > limit:
        cut, oversized, count = _trim(held, limit, cut, oversized)
    if read and not count:
        raise InputError(
            f"{name}: one user alone has more than data.max_rows = {limit:,} rows. "
            "Check --column user=NAME, or raise the limit."
        )
    return held, read - count


def other_users(sheets: Iterable[Sheet], sampled: pl.Series, parts: int) -> Iterator[list[Sheet]]:
    """The sheets of each part of the users who are not `sampled`. They wait for their turn on disk."""
    known = np.sort(_hashed(sampled))
    with TemporaryDirectory(prefix="rlrecsys-") as folder:
        waiting: list[list[tuple[str, Path]]] = [[] for _ in range(parts)]
        for number, sheet in enumerate(sheets):
            places = _places(sheet)
            other = known[known.searchsorted(places).clip(max=len(known) - 1)] != places
            rows = sheet.frame.with_columns(pl.Series(ROW, sheet.numbers), pl.Series(PART, places % parts))
            for (part,), frame in (
                rows.filter(other).partition_by(PART, as_dict=True, include_key=False).items()
            ):
                frame.write_parquet(
                    path := Path(folder, f"{part}-{number}"), compression="lz4", statistics=False
                )
                waiting[part].append((sheet.name, path))
        for files in filter(None, waiting):
            frames = ((name, pl.read_parquet(path, glob=False)) for name, path in files)
            yield [Sheet(name, frame.drop(ROW), frame[ROW].to_numpy()) for name, frame in frames]


def _trim(
    held: list[Sheet], limit: int, cut: np.uint64 | None, oversized: np.ndarray
) -> tuple[np.uint64, np.ndarray, int]:
    """Drop oversized users, then the first who does not fit and all later ones.

    Returns the place of that first one, the places of the oversized, and the rows left.
    """
    places = [_places(sheet) for sheet in held]
    every, most = np.concatenate(places), max(FEWEST_OVERSIZED, int(OVERSIZED * limit))
    every.sort()
    oversized = np.union1d(oversized, every[most:][every[most:] == every[:-most]])
    every = every[~np.isin(every, oversized)]
    cut = every[limit] if len(every) > limit else np.uint64(2**64 - 1) if cut is None else cut
    for number, own in enumerate(places):  # one at a time, so that no second copy of them all is made
        held[number] = held[number].where(_sampled(own, cut, oversized))
    return cut, oversized, sum(len(sheet.frame) for sheet in held)


def _sampled(places: np.ndarray, cut: np.uint64, oversized: np.ndarray) -> np.ndarray:
    return (places < cut) & ~np.isin(places, oversized)


def _places(sheet: Sheet) -> np.ndarray:
    with blamed("user", [(sheet.name, sheet.numbers)]):
        users = values.ids(sheet.frame["user"])
        values.refuse_gaps(users, "user")
        return _hashed(users)


def _hashed(users: pl.Series) -> np.ndarray:
    return values.without_point_zero(values.text(users)).hash(seed=0).to_numpy()
