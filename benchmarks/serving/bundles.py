"""Trains the run that the benchmarks beside this file serve. It uses only what the first release had.

python benchmarks/serving/bundles.py RUN ITEMS ALGO [clicks]    # a log of clicks alone
"""

import sys
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import rlrecsys

SLOTS, TOPICS, CATEGORIES, LISTS_A_USER = 5, 20, 100, 8
BRIEF = {
    "agent.steps": 8192,
    "agent.validations": 1,
    "user_model.updates": 150,
    "simulator.judge_slates": 1000,
}


def catalogue(items):
    """Each category holds 1% of the items."""
    random = np.random.default_rng(0)
    return pl.select(
        item=pl.int_range(items),
        topic=pl.format("topic {}", pl.int_range(items) % TOPICS),
        category=pl.format("category {}", pl.Series(random.integers(CATEGORIES, size=items))),
        brand=pl.format("brand {}", pl.Series(random.integers(30, size=items))),
        price=pl.Series(random.lognormal(3, 1, items).round(2)),
    )


def log(items):
    """Half of the rows walk through the catalogue, and half follow a long tail. A user likes one topic."""
    row, random = np.arange(max(2 * items, 200_000)), np.random.default_rng(0)
    impression, item = row // SLOTS, np.where(row % 2, row // 2 % items, items * random.random(len(row)) ** 6)
    user, item = impression // LISTS_A_USER, item.astype(int)
    appeal = 0.5 * random.standard_normal(items)[item] + 3 * (item % TOPICS == user % TOPICS) - 2
    luck = (appeal + random.gumbel(size=len(row))).reshape(-1, SLOTS)
    click = (luck == luck.max(1, keepdims=True)) & (luck > random.gumbel(size=(len(luck), 1)))
    columns = {"user": user, "time": 1_700_000_000 + 20 * impression, "impression": impression, "item": item}
    return pl.DataFrame(columns | {"position": row % SLOTS + 1, "click": click.ravel()})


if __name__ == "__main__":
    run, items, algo = sys.argv[1], int(sys.argv[2]), sys.argv[3]
    with TemporaryDirectory() as folder:
        rows = log(items).unique(["impression", "item"], maintain_order=True)
        rows = rows.filter("click").select("user", "item", "time") if "clicks" in sys.argv[4:] else rows
        rows.write_parquet(f"{folder}/log.parquet")
        catalogue(items).write_parquet(f"{folder}/items.parquet")
        settings = (BRIEF if algo != "click-greedy" else {}) | {"data.items": f"{folder}/items.parquet"}
        rlrecsys.train(f"{folder}/log.parquet", run, algo=algo, settings=settings)
