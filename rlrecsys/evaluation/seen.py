"""Which rows training saw, so that a later evaluation can leave them out."""

from pathlib import Path

import polars as pl

from rlrecsys.core.errors import InputError

SEEN = "seen.parquet"


def save_seen(run: Path, table: pl.DataFrame) -> None:
    """One row for each user and item that met: how often it was clicked, and when they last met."""
    clicks = pl.col("click").sum() if "click" in table.columns else pl.len()
    times = [pl.col("time").max()] if "time" in table.columns else []
    table.group_by("user", "item").agg(clicks.alias("clicks"), *times).write_parquet(run / SEEN)


def read_seen(run: Path) -> pl.DataFrame:
    if not (run / SEEN).exists():
        raise InputError(f"{run} has no {SEEN}, so the rows that training saw cannot be left out.")
    return pl.read_parquet(run / SEEN)


def unseen_rows(table: pl.DataFrame, seen: pl.DataFrame) -> pl.DataFrame:
    """Rows later than their user's last in training. Without times, rows whose user and item never met."""
    ids = pl.col("user", "item").cast(pl.String)
    rows, seen = table.with_columns(ids), seen.with_columns(ids)
    if "time" not in table.columns or "time" not in seen.columns:
        return rows.join(seen, on=["user", "item"], how="anti", maintain_order="left")
    latest = seen.group_by("user").agg(latest=pl.col("time").max())
    rows = rows.join(latest, on="user", how="left", maintain_order="left")
    return rows.filter(pl.col("latest").is_null() | (pl.col("time") > pl.col("latest"))).drop("latest")
