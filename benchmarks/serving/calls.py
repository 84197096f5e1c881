"""Times of `recommend` from Python, as JSON. It uses only what the first release had.

python benchmarks/serving/calls.py RUN one|batch
"""

import json
import statistics
import sys
import time

import numpy as np
import polars as pl

import rlrecsys
from rlrecsys.cli.process import tune_process

BATCH_USERS, CLICKS = 100_000, 8


def cpu_seconds(call):
    begun = time.process_time()
    call()
    return time.process_time() - begun


def one(policy):
    """The median CPU milliseconds for a known user, each asked once."""
    policy.recommend(users=[0])
    return 1000 * statistics.median(
        cpu_seconds(lambda u=user: policy.recommend(users=[u])) for user in range(1, 300)
    )


def batch(policy):
    """CPU seconds, as the `recommend` command spends them."""
    tune_process()
    rows, items = np.arange(BATCH_USERS * CLICKS), policy.encoder.items
    clicked = items.gather((len(items) * np.random.default_rng(0).random(len(rows)) ** 3).astype(int))
    log = pl.DataFrame({"user": rows // CLICKS, "item": clicked, "time": 1_800_000_000 + rows})
    return cpu_seconds(lambda: policy.recommend(log))


if __name__ == "__main__":
    print(json.dumps(round({"one": one, "batch": batch}[sys.argv[2]](rlrecsys.load(sys.argv[1])), 2)))
