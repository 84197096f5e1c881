"""Keeps a log within a number of rows while it streams past, by leaving out whole users.

Users stand in the order of a hash of their id, and the sample is as many of the first as fit. So it depends
neither on the order of the rows, nor on the format, nor on how the log is split into files, but for a few
users where one is oversized.
"""

from collections.abc import Iterable

import numpy as np

from rlrecsys.core.errors import InputError
from rlrecsys.data.io.sheets import Sheet, blamed
from rlrecsys.data.schema import values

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
        users = values.without_point_zero(values.text(values.ids(sheet.frame["user"])))
        values.refuse_gaps(users, "user")
    return users.hash(seed=0).to_numpy()
