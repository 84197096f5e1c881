"""Small logs of purchases."""

import polars as pl

from rlrecsys.data.dataset import load_dataset
from rlrecsys.data.options import DataOptions

SMALL_GROCER = {"world": "noisy-baskets", "topics": 4, "topic_size": 10, "interests": 1, "horizon": 6}
"""It has 41 items."""


def listed(**users):
    """A log without times, from a string for each user: `"ab c"` is the basket {a, b} and then {c}."""
    rows = [
        (user, number, item)
        for user, baskets in users.items()
        for number, basket in enumerate(baskets.split())
        for item in basket
    ]
    return pl.DataFrame(rows, ["user", "basket", "item"], orient="row")


def baskets_of(log, **options):
    return load_dataset(log, DataOptions(**{"baskets": True, "split": "last"} | options))


def spelt(sequences, items):
    """Every step's items, as sorted lists of ids."""
    steps = sequences.items.split(sequences.row_offsets.diff().tolist())
    return [sorted(items.gather(step.numpy()).to_list()) for step in steps]
