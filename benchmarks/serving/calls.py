"""For each case that is named on stdin, prints the CPU time of `recommend`. It runs on the first release too.

echo one | python benchmarks/serving/calls.py RUN
"""

import itertools
import statistics
import sys
import time

import numpy as np
import polars as pl

import rlrecsys
from rlrecsys.cli.process import tune_process

BATCH_USERS, CLICKS, CALLS = 100_000, 8, 30
RULES = {
    "filter": {"price": {"lt": 30}},
    "max_per": {"brand": 2},
    "boost": [{"filter": {"topic": "topic 1"}, "weight": 2}],
    "pin": [{"item": 7, "position": 2}],
}
known_users = itertools.count()


def cpu_seconds(call, *arguments, **options):
    begun = time.process_time()
    call(*arguments, **options)
    return time.process_time() - begun


def one(policy, **rules):
    """The median milliseconds for a known user. Nobody is asked for twice."""
    users = itertools.islice(known_users, CALLS)
    return 1000 * statistics.median(cpu_seconds(policy.recommend, users=[user], **rules) for user in users)


def batch(policy, **rules):
    """Seconds, as the `recommend` command spends them."""
    tune_process()
    rows, items = np.arange(BATCH_USERS * CLICKS), policy.encoder.items
    clicked = items.gather((len(items) * np.random.default_rng(0).random(len(rows)) ** 3).astype(int))
    log = pl.DataFrame({"user": rows // CLICKS, "item": clicked, "time": 1_800_000_000 + rows})
    return cpu_seconds(policy.recommend, log, **rules)


if __name__ == "__main__":
    policy = rlrecsys.load(sys.argv[1])
    for call, *rules in map(str.split, sys.stdin):
        print({"one": one, "batch": batch}[call](policy, **{name: RULES[name] for name in rules}), flush=True)
