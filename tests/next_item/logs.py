"""Logs without impressions, whose next click is known."""

import polars as pl

RING = 20


def rings(users=240, steps=6, first_user=0):
    """Two groups that share no item. Each user walks round the group's ring, a minute a step."""
    rows = pl.DataFrame({"user": range(first_user, first_user + users)})
    rows = rows.join(pl.DataFrame({"step": range(steps)}), how="cross")
    user, step = pl.col("user"), pl.col("step")
    item = RING * (user % 2) + (user // 2 * 7 + step) % RING
    return rows.select("user", item=item, time=1_700_000_000 + 3600 * user + 60 * step)


def next_in_ring(item):
    return item // RING * RING + (item + 1) % RING
