"""The histories of the users who are not in a long log's sample, so that they are served like the others."""

from collections.abc import Iterator
from dataclasses import replace
from io import BytesIO

import numpy as np
import polars as pl

from rlrecsys.core.observation import NO_ITEM
from rlrecsys.data.dataset import Dataset
from rlrecsys.data.encoder import LogEncoder
from rlrecsys.data.io.tables import Source, read_other_users
from rlrecsys.data.options import rows_that_fit
from rlrecsys.data.schema.vocabulary import factorize, numbered
from rlrecsys.data.sessions.baskets import with_basket_ids
from rlrecsys.data.sessions.prepared import prepared_table

PART_ROWS = 2_000_000
LATER_STEPS = "later steps"


def with_unsampled_users(dataset: Dataset, log: Source) -> Dataset:
    """Reads `log` once more, a part of its users at a time, and keeps their prepared rows compressed."""
    if not (left_out := dataset.provenance.get("rows_left_out")):
        return dataset
    encoder, count, packed = dataset.encoder, -(-left_out // PART_ROWS), []
    for rows in read_other_users(
        log, encoder.conventions.options, dataset.users, count, encoder.numeric_context
    ):
        share = len(rows) / left_out  # a server holds all histories, so together they too must fit
        _histories(rows, encoder, int(share * rows_that_fit())).write_parquet(buffer := BytesIO())
        packed.append(buffer.getvalue())
    return replace(dataset, unsampled=tuple(packed))


def unsampled_rows(dataset: Dataset, steps: int, every_click: bool) -> Iterator[pl.DataFrame]:
    """Each user's last `steps` steps and their negatives, and before those perhaps their clicks."""
    for rows in map(pl.read_parquet, dataset.unsampled):
        kept = (pl.col(LATER_STEPS) < steps) | (pl.col("click") & every_click)
        yield rows.filter(kept | pl.col("negative") if "negative" in rows else kept).drop(LATER_STEPS)


def _histories(rows: pl.DataFrame, encoder: LogEncoder, most: int) -> pl.DataFrame:
    """Prepared rows of known items. Past the `most` rows, every user keeps as many of their latest steps."""
    rows = with_basket_ids(rows) if encoder.baskets else rows
    codes, items = factorize(rows["item"])
    slots = encoder.arrange(rows, numbered(rows["user"])[0], codes)
    slots = slots.where((encoder.item_numbers(items).numpy() != NO_ITEM)[slots.items])
    users = slots.by_step(slots.users)
    later = slots.by_slot(np.searchsorted(users, users, "right") - 1 - np.arange(len(users)))
    kept = later < (max(1, np.partition(later, most)[most]) if len(later) > most else np.inf)
    table = prepared_table(rows, slots.where(kept), encoder.first_position)
    return table.with_columns(pl.Series(LATER_STEPS, later[kept]))
