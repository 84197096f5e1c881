"""What a caller of `recommend` gives, checked and turned into numbers."""

from datetime import datetime
from numbers import Integral
from typing import Any

import polars as pl
import torch

from rlrecsys.core.errors import InputError
from rlrecsys.data.decision_points import Filter
from rlrecsys.data.encoder import LogEncoder
from rlrecsys.data.io.tables import Source
from rlrecsys.data.options import DataOptions
from rlrecsys.data.schema.times import times
from rlrecsys.data.schema.values import BadCell
from rlrecsys.data.schema.vocabulary import Vocabulary, as_ids
from rlrecsys.inference.filters import own_lists, shared_list

MAX_SLOTS = 200_000_000
"""Users × k in one call. The result is held in memory."""

Time = datetime | str | float


def list_size(k: Any) -> int:
    if not isinstance(k, Integral) or isinstance(k, bool) or k < 1:
        raise InputError(f"k: expected a whole number of at least 1, not {k!r}.")
    return int(k)


def seconds(at: Time | None) -> float | None:
    """Read as a log's times are."""
    try:
        return None if at is None else times(pl.Series([at]), DataOptions())[0].item()
    except (BadCell, InputError, TypeError):
        raise InputError(f"at: expected a time such as 2027-01-31T09:00, not {at!r}.") from None


def check_slots(users: int, k: int) -> None:
    if users * k > MAX_SLOTS:
        raise InputError(
            f"{k:,} items for each of {users:,} users are more than the {MAX_SLOTS:,} rows of one result. "
            "Lower k, or ask for fewer users at a time."
        )


def history_rows(encoder: LogEncoder, history: Source) -> pl.DataFrame:
    if isinstance(history, list | tuple) and history and isinstance(history[0], str | Integral):
        raise InputError('history: expected rows, not ids. Give pl.DataFrame({"user": "ann", "item": ids}).')
    return encoder.read(history)


def listed_ids(name: str, given: Any) -> pl.Series:
    """One id or any collection of them. Integers stay integers, unless they are mixed with text."""
    if isinstance(given, str | Integral):
        given = [given]
    try:
        ids = pl.Series(given if hasattr(given, "__getitem__") else list(given), strict=False)
        if ids.has_nulls():
            raise ValueError("one is empty")
        return as_ids(ids)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name}: expected a list of ids ({str(error).splitlines()[0]}).") from None


def filters_of(encoder: LogEncoder, users: pl.Series, candidates: Any, exclude: Any) -> list[Filter]:
    lists = [("candidates", candidates, True), ("exclude", exclude, False)]
    return [_filter(encoder, name, ids, users, allows) for name, ids, allows in lists if ids is not None]


def _filter(encoder: LogEncoder, name: str, listed: Any, users: pl.Series, allows: bool) -> Filter:
    items = len(encoder.items)
    if not isinstance(listed, pl.LazyFrame) and not hasattr(listed, "columns"):
        return shared_list(encoder.item_numbers(listed_ids(name, listed)), items, allows)
    try:
        pairs = encoder.read(listed)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    owners = torch.from_numpy(Vocabulary(users).numbers(pairs["user"]))
    nobody = torch.zeros(len(users), dtype=torch.bool)
    return own_lists(owners, encoder.item_numbers(pairs["item"]), items, allows, nobody)
