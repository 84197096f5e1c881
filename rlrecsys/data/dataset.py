"""A log made ready for training."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor

from rlrecsys.core.errors import InputError
from rlrecsys.core.observation import OUTSIDE_LIST
from rlrecsys.core.sequences import Sequences
from rlrecsys.data import splits
from rlrecsys.data.catalogue import SideTable
from rlrecsys.data.columns import CATALOGUE, EARNED, LOG, USERS
from rlrecsys.data.encoder import Conventions, LogEncoder
from rlrecsys.data.features import fit_column, with_blank_row
from rlrecsys.data.objective import Objective
from rlrecsys.data.options import DataOptions
from rlrecsys.data.runs import changes, pair
from rlrecsys.data.splits import Part
from rlrecsys.data.steps import Slots, arrange
from rlrecsys.data.summary import provenance, summarise
from rlrecsys.data.tables import Source, read_table
from rlrecsys.data.vocabulary import Vocabulary, id_order, inverse, numbered

__all__ = ["Dataset", "Part", "load_dataset"]

NEGLIGIBLE = 0.01
"""Below this share, repeated items and second clicks are taken for accidents of logging."""


@dataclass(frozen=True, eq=False)
class Dataset:
    sequences: Sequences
    users: pl.Series  # ids by number
    table: pl.DataFrame  # one row for each row of `sequences`
    parts: Tensor  # [S] long: a Part, which never decreases within a user
    item_features: Tensor  # [N, F] float
    trained_items: int  # items are numbered by their rows in training, so these come first
    has_impressions: bool  # some rows were shown and not clicked
    several_clicks: bool
    slate_size: int | None
    encoder: LogEncoder
    provenance: dict[str, Any]  # what became of the files' rows and columns

    @property
    def repeats(self) -> bool:
        return self.encoder.repeats

    def leave_known(self, upto: Part) -> Tensor:
        """The steps [S] whose `sequences.ends` a model that sees the parts up to `upto` may learn from."""
        options = self.encoder.conventions.options
        gap = 60 * options.gap_minutes
        return splits.leave_known(self.sequences, self.parts <= upto, gap, options.split == "time")

    def summary(self) -> dict[str, Any]:
        return summarise(self)


def load_dataset(log: Source, options: DataOptions = DataOptions()) -> Dataset:  # noqa: B008
    source = read_table(log, LOG, options)
    rows = source.rows
    objective = Objective.fit(source.name, rows, options.reward)
    user_numbers, users = numbered(rows["user"])
    item_codes, items = numbered(rows["item"])
    catalogue = SideTable.read(options.items, CATALOGUE, options, items) if options.items else None
    profiles = SideTable.read(options.users, USERS, options, users) if options.users else None
    first_position = int("position" in rows and rows["position"].min() != 0)
    slots = arrange(rows, user_numbers, item_codes, objective, 60 * options.gap_minutes, first_position)
    del user_numbers, item_codes
    if not slots.clicks.any():
        raise InputError(
            f"{source.name}: no row was clicked, so there is nothing to learn. Check --column click."
        )

    steps = slots.sequences(len(users), np.zeros((len(slots.firsts), 0), np.float32))
    by_time = options.split == "time"
    parts = splits.split_in_time(steps.times, options.held_out) if by_time else splits.split_last(steps)
    training = (parts == Part.TRAIN).numpy()
    sizes = steps.row_offsets.diff().numpy()
    items = catalogue.extend(items) if catalogue else items
    counts = np.bincount(slots.items[training.repeat(sizes)], minlength=len(items))
    by_id = id_order(items)
    ranking = by_id[np.argsort(-counts[by_id], kind="stable")]
    items = items.gather(ranking)

    table = _prepared_table(rows, slots)
    conventions = Conventions(
        options=options.model_copy(update={"items": None, "users": None, "date_format": source.date_format}),
        objective=objective,
        first_position=first_position,
        repeats=_has_repeats(slots) if options.repeats is None else options.repeats,
        visits_continue=float(steps.ends.float().mean()) < 0.5,
        context={
            n: fit_column(table[n].gather(slots.firsts[training]), options)
            for n in options.context
            if n in table
        },
    )
    item_rows, item_features = _by_item_number(catalogue, items)
    encoder = LogEncoder(conventions, items, item_rows, _user_features(profiles))
    context = encoder.context_at(users, slots.users[slots.firsts], table, slots.firsts)
    listed = slots.positions[slots.firsts] != OUTSIDE_LIST
    clicks = np.add.reduceat(slots.clicks, slots.firsts, dtype=np.int64)[listed]
    return Dataset(
        sequences=replace(
            steps, items=torch.from_numpy(inverse(ranking)[slots.items]), context=torch.from_numpy(context)
        ),
        users=users,
        table=table,
        parts=parts,
        item_features=torch.from_numpy(item_features),
        trained_items=int((counts > 0).sum()),
        has_impressions=not slots.clicks.all(),
        several_clicks=bool((clicks > 1).sum() > NEGLIGIBLE * (clicks > 0).sum()),
        slate_size=int(np.bincount(sizes[listed]).argmax()) if listed.any() else None,
        encoder=encoder,
        provenance=provenance(source, table, objective, catalogue, profiles),
    )


def _prepared_table(rows: pl.DataFrame, slots: Slots) -> pl.DataFrame:
    """Writes down all that was inferred, so that any run of whole steps reads back as the same steps."""
    table = rows.drop("time", "click", EARNED, strict=False)[slots.rows]
    inferred = {"click": pl.Series(slots.clicks), EARNED: pl.Series(slots.rewards)}
    if "time" in rows:
        inferred["time"] = pl.Series(slots.times)
    if "session" not in rows:
        inferred["session"] = pl.Series(changes(slots.visits).cumsum())
    outside = slots.positions == OUTSIDE_LIST
    if outside.all():
        table = table.drop("impression", "position", strict=False)
    elif "impression" not in rows:
        inferred["impression"] = pl.Series(changes(slots.steps).cumsum()).set(pl.Series(outside), None)
    table = table.with_columns(**inferred)
    return table.select(
        *(n for n in LOG.required + LOG.optional if n in table), pl.exclude(LOG.required + LOG.optional)
    )


def _has_repeats(slots: Slots) -> bool:
    consumed = np.sort(pair(slots.users[slots.clicks], slots.items[slots.clicks]))
    return bool((~changes(consumed)).mean() > NEGLIGIBLE)


def _by_item_number(catalogue: SideTable | None, items: pl.Series) -> tuple[pl.DataFrame | None, np.ndarray]:
    if catalogue is None:
        return None, np.zeros((len(items), 0), np.float32)
    places = Vocabulary(catalogue.rows["item"]).numbers(items)
    rows = pl.concat([catalogue.rows, catalogue.rows.clear(1)])[places].with_columns(item=items)
    return rows, with_blank_row(catalogue.features)[places]


def _user_features(profiles: SideTable | None) -> pl.DataFrame | None:
    if profiles is None or not profiles.features.size:
        return None
    return pl.from_numpy(profiles.features, orient="row").insert_column(0, profiles.rows["user"])
