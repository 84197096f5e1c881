"""The default `train`, then `recommend`, on a log with very many items: time and memory, not quality."""

import argparse
import resource
import time
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import rlrecsys

SLOTS, SLATES = 5, 8


def log_with(items: int) -> pl.DataFrame:
    """Half of the rows walk through the whole catalogue, and the rest follow a long tail."""
    rows, random = np.arange(2 * items), np.random.default_rng(0)
    impression = rows // SLOTS
    return pl.DataFrame(
        {
            "user": impression // SLATES,
            "time": 1_700_000_000 + impression,
            "impression": impression,
            "item": np.where(rows % 2, rows // 2, (items * random.random(len(rows)) ** 6).astype(int)),
            "click": rows % SLOTS == random.integers(2 * SLOTS, size=len(rows) // SLOTS + 1)[impression],
        }
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=1_000_000)
    log = log_with(parser.parse_args().items)
    with TemporaryDirectory() as folder:
        log.write_parquet(f"{folder}/log.parquet")
        began = time.perf_counter()

        def report(stage: str, done: float, note: str) -> None:
            if done == 1:
                print(f"{time.perf_counter() - began:5.0f} s  {stage}")

        rlrecsys.train(f"{folder}/log.parquet", f"{folder}/run", algo="ppo", progress=report)
        print(f"Peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB")
        recommender, seconds = rlrecsys.load(f"{folder}/run"), []
        for user in range(50):
            began = time.perf_counter()
            recommender.recommend(users=[user])
            seconds.append(time.perf_counter() - began)
        print(f"One recommendation: median {1000 * np.median(seconds):.0f} ms")
