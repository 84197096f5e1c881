"""How the latest lists have done, period by period."""

from datetime import datetime

import polars as pl
from pydantic import BaseModel, Field

from rlrecsys.data.encoder import LogEncoder
from rlrecsys.data.schema.vocabulary import factorize
from rlrecsys.serving.store.feedback_store import Store
from rlrecsys.serving.store.rows import in_seconds, log_rows

LATEST_LISTS, PERIODS = 10_000, 20


class Period(BaseModel):
    """Periods hold equal numbers of lists, since coverage grows with that number."""

    time: datetime = Field(description="of its last list")
    lists: int
    reward: float = Field(description="a list, with the feedback so far")
    coverage: float = Field(description="the share of the catalogue that was shown")
    popularity: float = Field(description="of what was shown: 1 is the item that training saw most, 0 least")


def trends(store: Store, encoder: LogEncoder) -> list[Period]:
    latest = store.between(store.serial_of_list(LATEST_LISTS), store.settled())
    rows = in_seconds(log_rows(latest, encoder.first_position))
    if rows.is_empty():
        return []
    slots = encoder.arrange_lists(rows, factorize(rows["user"])[0], factorize(rows["item"])[0])
    shown = rows[slots.rows].with_columns(earned=slots.rewards).drop_nulls("impression").sort("serial")
    numbers, items = pl.Series(encoder.item_numbers(shown["item"]).numpy()), len(encoder.items)
    order, lists = pl.col("impression").rle_id(), pl.col("impression").n_unique()
    periods = (
        shown.with_columns(popularity=(1 - numbers / max(items - 1, 1)) * (numbers >= 0))
        .group_by((order * PERIODS // (order.max() + 1)).alias("period"), maintain_order=True)
        .agg(
            pl.col("time").max(),
            pl.col("popularity").mean(),
            lists=lists,
            reward=pl.col("earned").sum() / lists,
            coverage=pl.col("item").n_unique() / items,
        )
    )
    return [Period.model_validate(row) for row in periods.iter_rows(named=True)]
