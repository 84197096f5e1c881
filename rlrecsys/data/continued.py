"""A dataset that goes on from a trained run: its users' histories, then later rows, in its own numbering."""

from dataclasses import replace

import numpy as np
import polars as pl
import torch
from torch import Tensor

from rlrecsys.core.observation import OUTSIDE_LIST
from rlrecsys.data.dataset import Dataset, Part
from rlrecsys.data.encoder import LogEncoder
from rlrecsys.data.prepared import UNNAMED, prepared_table
from rlrecsys.data.splits import split_in_time
from rlrecsys.data.steps import Slots
from rlrecsys.data.vocabulary import numbered, typed_like


def prepared_later(encoder: LogEncoder, rows: pl.DataFrame, label: str) -> pl.DataFrame:
    """`rows` with their steps written down. `label` tells the visits named here from those named before."""
    table = prepared_table(rows, _slots(encoder, rows)[0], encoder.first_position)
    made_up = f"^{UNNAMED}" if "session" in rows else "^"
    return encoder.familiar(
        table.with_columns(pl.col("session").cast(pl.String).str.replace(made_up, f"{label} "))
    )


def continued_dataset(
    encoder: LogEncoder,
    histories: pl.DataFrame,
    later: pl.DataFrame,
    item_features: Tensor,
    trained_items: int,
) -> Dataset:
    """`encoder` knows every item of both prepared tables. The later steps make the part TEST."""
    later = later.with_columns(typed_like(later[name], histories[name].dtype) for name in ("user", "item"))
    rows = pl.concat([histories, later], how="diagonal_relaxed")
    slots, users = _slots(encoder, rows)
    table = prepared_table(rows, slots, encoder.first_position)
    context = encoder.context_at(users, slots.users[slots.firsts], table, slots.firsts)
    clicks = np.add.reduceat(slots.clicks, slots.firsts, dtype=np.int32)
    sizes, listed = np.diff(slots.firsts, append=len(table)), slots.positions[slots.firsts] != OUTSIDE_LIST
    return Dataset(
        sequences=slots.sequences(len(users), context),
        users=users,
        table=table,
        parts=Part.TEST * torch.from_numpy(slots.rows[slots.firsts] >= len(histories)),
        item_features=item_features,
        trained_items=trained_items,
        has_impressions=not slots.clicks.all(),
        several_clicks=bool((clicks > 1).any()),
        slate_size=int(np.bincount(sizes[listed]).argmax()) if listed.any() else None,
        encoder=encoder,
        provenance={"rows": len(table)},
    )


def split_again(dataset: Dataset) -> Dataset:
    """With the later steps split in time, as a log's are. The earlier ones all train."""
    later, held_out = dataset.parts == Part.TEST, dataset.encoder.conventions.options.held_out
    parts = split_in_time(dataset.sequences.times[later], held_out)
    return replace(dataset, parts=dataset.parts.masked_scatter(later, parts))


def _slots(encoder: LogEncoder, rows: pl.DataFrame) -> tuple[Slots, pl.Series]:
    numbers, users = numbered(rows["user"])
    return encoder.arrange(rows, numbers, encoder.item_numbers(rows["item"]).numpy()), users
