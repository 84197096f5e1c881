"""Time and memory of preparing a log, beside a bare Polars read and sort of the same file.

python benchmarks/prepare.py --rows 10000000 [--shape ratings] [--suffix parquet]
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl

from rlrecsys.data.dataset import load_dataset

SLATE_SIZE, VISIT_ROWS, USER_ROWS = 5, 25, 100


def write_log(path: Path, rows: int, shape: str) -> None:
    """A year of visits in time order, with text ids and a long tail of items."""
    random = np.random.default_rng(0)
    row = np.arange(rows)
    visit, visits = row // VISIT_ROWS, rows // VISIT_ROWS + 1
    started = random.integers(1_700_000_000, 1_731_000_000, visits)
    log = pl.DataFrame(
        {
            "user": random.integers(rows // USER_ROWS, size=visits)[visit],
            "item": (rows // 100 * random.random(rows) ** 2).astype(int),
            "time": started[visit] + 20 * (row % VISIT_ROWS // SLATE_SIZE),
        }
    ).with_columns(user=pl.format("u{}", "user"), item=pl.format("sku-{}", "item"))
    if shape == "ratings":
        log = log.with_columns(rating=random.integers(1, 6, rows))
    else:
        clicks = (random.random(rows) < 0.1).astype(int)
        log = log.with_columns(impression=row // SLATE_SIZE, position=row % SLATE_SIZE + 1, click=clicks)
    log = log.sort("time", maintain_order=True)
    log.write_csv(path) if path.suffix == ".csv" else log.write_parquet(path)


def read_and_sort(path: Path) -> None:
    (pl.read_csv(path) if path.suffix == ".csv" else pl.read_parquet(path)).sort("user", "time")


def measure(job, *arguments) -> tuple[float, float]:
    """Seconds, and the process's peak memory in GB."""
    start = time.perf_counter()
    job(*arguments)
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def in_new_process(job, *arguments) -> tuple[float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, job, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--shape", choices=["impressions", "ratings"], default="impressions")
    parser.add_argument("--suffix", choices=["csv", "parquet"], default="csv")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"log.{options.suffix}"
        in_new_process(write_log, path, options.rows, options.shape)
        print(f"{options.rows:,} rows of {options.shape} in {path.stat().st_size / 1e6:.0f} MB")
        bare, bare_memory = in_new_process(read_and_sort, path)
        ours, our_memory = in_new_process(load_dataset, path)
    print(f"Polars read and sort {bare:6.1f} s {bare_memory:5.1f} GB")
    print(f"load_dataset         {ours:6.1f} s {our_memory:5.1f} GB  ({ours / bare:.1f} times)")


if __name__ == "__main__":
    main()
