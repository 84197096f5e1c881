"""Writes the files of one size: a log, a later log, a catalogue, some users, and the store of a server."""

import sys
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.interfaces.sizes import SIZES
from rlrecsys.serving.store.deployment import DeploymentState
from rlrecsys.serving.store.feedback_store import Store

SLOTS, ROWS_A_USER, LEAVING, CLICKING = 10, 25, 0.5, 0.5
START, MONTH = 1_700_000_000, 2_600_000
LISTS_AT_ONCE, CAMPAIGN = 50_000, 300


def log(rows: int, users: int, items: int, month: int) -> pl.DataFrame:
    """A month of short visits, in time order, whose items and clicks are drawn evenly."""
    random, lists = np.random.default_rng(month), rows // SLOTS
    visits = (random.random(lists) < LEAVING).cumsum()
    clicked = np.where(random.random(lists) < CLICKING, random.integers(SLOTS, size=lists), -1)
    first_items = random.integers(items, size=lists)
    row = np.arange(rows)
    shown, slot = row // SLOTS, row % SLOTS
    return pl.select(
        user=pl.format("u{}", pl.Series(random.integers(users, size=lists + 1)[visits][shown])),
        item=pl.format("sku-{}", pl.Series((first_items[shown] + 7 * slot) % items)),
        time=pl.Series(START + MONTH * (month + shown / lists)).round(3),
        impression=pl.Series(month * 10**9 + shown),
        position=pl.Series(slot + 1),
        click=pl.Series(slot == clicked[shown]),
        propensity=1 / items,
    )


def catalogue(items: int) -> pl.DataFrame:
    random = np.random.default_rng(0)
    return pl.select(
        item=pl.format("sku-{}", pl.int_range(items)),
        category=pl.format("kind{}", pl.Series(random.integers(12, size=items))),
        price=pl.Series(random.lognormal(3, 1, items).round(2)),
    )


def write_store(path: Path, served: pl.DataFrame) -> None:
    """As if a server had shown the lists of `served`, and been told of their clicks."""
    served = served.with_columns(pl.col("impression").cast(pl.String), (pl.col("time") * 1e6).cast(pl.Int64))
    lists = served.group_by("impression", maintain_order=True).agg(
        pl.col("user", "time").first(),
        model=pl.lit("earlier"),
        items=pl.format('["{}"]', pl.col("item").str.join('","')),
        propensities=pl.format("[{}]", pl.col("propensity").cast(pl.String).str.join(",")),
    )
    clicks = (
        served.filter("click")
        .select("user", "time", "impression", "item", "click", digest="impression", retracts=False)
        .join(lists.select("impression").with_row_index("step", 1), on="impression")
        .with_row_index("serial", 1 + len(lists))
    )
    with Store(path.parent, path, "create") as store:
        store.change_deployment(lambda stored: DeploymentState.on_start(stored, "earlier", explore=0))
        for part in lists.iter_slices(LISTS_AT_ONCE):
            store.add_lists(part.to_dicts())
        for part in clicks.iter_slices(LISTS_AT_ONCE):
            with store.intake(len(part)) as intake:
                intake.add(part.to_dicts())


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    size, draft = SIZES[folder.name], folder.with_suffix(".unfinished")
    draft.mkdir(parents=True, exist_ok=True)
    users = size.rows // ROWS_A_USER
    log(size.rows, users, size.items, month=0).write_parquet(draft / "log.parquet")
    (later := log(size.later_rows, users, size.items, month=1)).write_parquet(draft / "later.parquet")
    catalogue(size.items).write_parquet(draft / "items.parquet")
    later.select("user").unique(maintain_order=True).head(CAMPAIGN).write_parquet(draft / "users.parquet")
    write_store(draft / "store.sqlite", later)
    draft.rename(folder)
