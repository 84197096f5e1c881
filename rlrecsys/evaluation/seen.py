"""Which rows training saw, so that a later evaluation can leave them out."""

from pathlib import Path

import numpy as np
import polars as pl

from rlrecsys.bundle.storage import BUNDLE, HISTORIES, refusing_damage
from rlrecsys.core.errors import InputError

SEEN = "seen.parquet"
USER = pl.col("user").cast(pl.String)
GROUPED_AT_ONCE = 200_000
"""Rows. Nearly each is a group of its own, and a table of millions of groups is slow and large."""


def save_seen(run: Path, table: pl.DataFrame, as_logged: pl.DataFrame | None = None) -> None:
    """One row for each user and item that met: how often it was clicked, and when they last met.

    A prepared `table` gives each row the time of its step. The rows `as_logged` add their own, and no click.
    """
    # Without times, only its id tells a basket from one that repeats it.
    baskets = ["basket"] if "basket" in table and ("time" not in table or table["time"].has_nulls()) else []
    table = table.select(name for name in ("user", "item", *baskets, "click", "time") if name in table)
    if as_logged is not None and "time" in as_logged:
        table = pl.concat([table, as_logged.select("user", "item", "time")], how="diagonal_relaxed")
    clicks = pl.col("click").sum() if "click" in table.columns else pl.len()
    times = [pl.col("time").max()] if "time" in table.columns else []
    shares = table.with_columns(share=pl.col("user").hash() % (1 + len(table) // GROUPED_AT_ONCE))
    parts = shares.partition_by("share", include_key=False)
    for place, part in enumerate(parts):
        parts[place] = part.group_by("user", "item", *baskets).agg(clicks.alias("clicks"), *times)
    pl.concat(parts).write_parquet(run / SEEN)


def read_seen(run: Path, columns: list[str] | None = None) -> pl.DataFrame:
    if not (path := run.expanduser() / SEEN).exists():
        raise InputError(f"{run} has no {SEEN}, so the rows that training saw cannot be left out.")
    with refusing_damage(path):
        return pl.read_parquet(path, columns=columns, glob=False)


def tables_of(run: str | Path) -> list[Path]:
    """Where a run keeps tables, which no output may replace."""
    return [Path(run, name) for name in (BUNDLE, HISTORIES, SEEN)]


def unseen(table: pl.DataFrame, seen: pl.DataFrame) -> np.ndarray:
    """Marks rows after their user's last in training, or without times those of a new basket or item."""
    if not _timed(table, seen):
        baskets = "basket" in table and "basket" in seen
        return ~_ids(table, baskets).is_in(_ids(seen, baskets).implode()).to_numpy()
    latest = seen.group_by(USER).agg(latest=pl.col("time").max())
    rows = table.select(USER, "time").join(latest, on="user", how="left", maintain_order="left")
    later = pl.col("latest").is_null() | (pl.col("time") > pl.col("latest")).fill_null(False)
    return rows.select(later).to_series().to_numpy()


def unseen_whatever_the_item(table: pl.DataFrame, seen: pl.DataFrame, fresh: np.ndarray) -> np.ndarray:
    """Of the `fresh` rows. To drop rows for their item would bias an estimate, so without times users go."""
    if _timed(table, seen) or fresh.all():
        return fresh
    return ~table.select(USER.is_in(seen["user"].cast(pl.String).implode())).to_series().to_numpy()


def _timed(table: pl.DataFrame, seen: pl.DataFrame) -> bool:
    return "time" in table.columns and "time" in seen.columns


def _ids(table: pl.DataFrame, baskets: bool) -> pl.Series:
    item = pl.col("item").cast(pl.String)
    key = pl.format("basket {}", "basket").fill_null(item) if baskets else item
    return table.select(pl.struct(user=USER, key=key)).to_series()
