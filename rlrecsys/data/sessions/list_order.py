"""Lists whose rows were written in an order that gives the click away, such as with the click last."""

from dataclasses import replace

import numpy as np
import polars as pl

from rlrecsys.data.sessions.slots import Slots

FEWEST_LISTS, NEARLY_ALL = 20, 0.95


def betrays_clicks(slots: Slots) -> bool:
    """Whether the clicks of nearly every list come after its other rows, or before them all."""
    if len(slots.firsts) == len(slots.rows):
        return False
    same = slots.steps[1:] == slots.steps[:-1]
    rises = slots.steps[1:][same & slots.clicks[1:] & ~slots.clicks[:-1]]
    falls = slots.steps[1:][same & ~slots.clicks[1:] & slots.clicks[:-1]]
    mixed = len(rises) + len(falls)
    return mixed >= FEWEST_LISTS and max(len(rises), len(falls)) >= NEARLY_ALL * mixed


def shuffled(slots: Slots, ids: pl.Series) -> Slots:
    """Each list in an order that follows from its time and its items, whose `ids` are given by slot."""
    keys = (
        pl.DataFrame({"item": ids.cast(pl.String), "time": slots.times.astype(float)}).hash_rows().to_numpy()
    )
    return replace(slots.where(np.lexsort((keys, slots.steps))), positions=slots.positions)
