"""How the latest lists have done, period by period."""

from datetime import datetime

import polars as pl
from pydantic import BaseModel, Field

from rlrecsys.data.encoder import LogEncoder
from rlrecsys.data.schema.vocabulary import factorize
from rlrecsys.serving.store.clock import now
from rlrecsys.serving.store.feedback_store import Store
from rlrecsys.serving.store.rows import in_seconds, log_rows

LATEST_LISTS, PERIODS = 10_000, 20
WINDOW = LATEST_LISTS // PERIODS
PATIENCE_SECONDS = 60


class Period(BaseModel):
    """The lists up to a time: 500 of them, or as many as there are. In a small store periods overlap."""

    time: datetime = Field(description="of its last list")
    lists: int
    reward: float | None = Field(description="per list, with the feedback so far; null while all await it")
    coverage: float = Field(description="the share of the catalogue that was shown")
    popularity: float = Field(description="of what was shown: 1 is the item that training saw most, 0 least")


def trends(store: Store, encoder: LogEncoder) -> list[Period]:
    latest = store.between(store.serial_of_list(LATEST_LISTS), store.settled())
    if latest.lists.is_empty():
        return []
    rows = in_seconds(log_rows(latest, encoder.first_position))
    slots = encoder.arrange_lists(rows, factorize(rows["user"])[0], factorize(rows["item"])[0])
    shown = rows[slots.rows].with_columns(earned=slots.rewards).drop_nulls("impression").sort("serial")
    numbers, items = pl.Series(encoder.item_numbers(shown["item"]).numpy()), len(encoder.items)
    # The newest lists have earned nothing only because their visitors have had no time to answer.
    answered = latest.feedback.drop_nulls("impression")["step"].max() or 0
    awaiting = (pl.col("serial") > answered) & (pl.col("time") > now() / 1e6 - PATIENCE_SECONDS)
    order, lists = pl.col("impression").rle_id().cast(pl.Int64), pl.col("impression")
    shown = shown.with_columns(order=order, popularity=(1 - numbers / max(items - 1, 1)) * (numbers >= 0))
    figures = (
        pl.col("time").max(),
        pl.col("popularity").mean(),
        lists.n_unique().alias("lists"),
        (pl.col("earned").sum() / lists.filter(~awaiting).n_unique()).fill_nan(None).alias("reward"),
        (pl.col("item").n_unique() / items).alias("coverage"),
    )
    count = shown["impression"].n_unique()
    stops = sorted({-(-count * period // PERIODS) for period in range(1, PERIODS + 1)} - {0})
    windows = (shown.filter(pl.col("order").is_between(stop - WINDOW, stop - 1)) for stop in stops)
    return [Period.model_validate(window.select(figures).row(0, named=True)) for window in windows]
