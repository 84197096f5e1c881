"""Keeps a log within a number of rows while it streams past, by leaving out whole users.

Users stand in the order of a hash of their id, and the sample is as many of the first as fit. So it depends
neither on the order of the rows, nor on the format, nor on how the log is split into files.
"""

from collections.abc import Iterable

import numpy as np

from rlrecsys.core.errors import InputError
from rlrecsys.data.io.sheets import Sheet, blamed
from rlrecsys.data.schema import values

SLACK = 1.2
"""Rows pile up to this many times the limit before users are let go."""


def whole_users(name: str, sheets: Iterable[Sheet], limit: int) -> tuple[list[Sheet], int]:
    """The sample, and how many rows were left out of it."""
    held: list[Sheet] = []
    cut, read, count = None, 0, 0
    for sheet in sheets:
        held.append(sheet if cut is None else sheet.where(_places(sheet) < cut))
        read, count = read + len(sheet.frame), count + len(held[-1].frame)
        if count > SLACK * limit:
            cut, count = _trim(held, limit)
    if count > limit:
        cut, count = _trim(held, limit)
    if read and not count:
        raise InputError(
            f"{name}: one user alone has more than data.max_rows = {limit:,} rows. "
            "Check --column user=NAME, or raise the limit."
        )
    return held, read - count


def _trim(held: list[Sheet], limit: int) -> tuple[np.uint64, int]:
    """Drop the first user who does not fit and all later ones. Returns their place, and the rows left."""
    places = [_places(sheet) for sheet in held]
    every = np.concatenate(places)
    every.partition(limit)
    for number, own in enumerate(places):  # one at a time, so that no second copy of them all is made
        held[number] = held[number].where(own < every[limit])
    return every[limit], sum(len(sheet.frame) for sheet in held)


def _places(sheet: Sheet) -> np.ndarray:
    with blamed("user", [(sheet.name, sheet.numbers)]):
        users = values.without_point_zero(values.text(values.ids(sheet.frame["user"])))
        values.refuse_gaps(users, "user")
    return users.hash(seed=0).to_numpy()
