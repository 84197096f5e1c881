"""Histories as plain lists of items."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from rlrecsys.core.observation import NO_ITEM, History

DECAYS = (0.3, 0.8, 0.98)
"""By which an item's weight falls with each later one: the last few items, the recent ones, and all."""


def latest_items(history: History, count: int, known: int | None = None) -> Tensor:
    """The last `count` different items consumed [B, count], newest first, among the first `known`."""
    consumed = history.clicks if known is None else history.clicks & (history.items < known)
    items = distinct(history.items.where(consumed, NO_ITEM).flatten(1).flip(1))
    return pad(items, (0, count - items.shape[1]), value=NO_ITEM)


def distinct(items: Tensor) -> Tensor:
    """The first occurrence of each item along the last dimension, in order, and then NO_ITEM."""
    ordered, places = items.sort(stable=True)
    fresh = ordered != pad(ordered, (1, 0), value=NO_ITEM)[..., :-1]
    first = torch.zeros_like(fresh).scatter(-1, places, fresh)
    return items.where(first, NO_ITEM).gather(-1, (~first).argsort(stable=True))


def recency(past: Tensor) -> Tensor:
    """For each of `DECAYS`, weights over `past` [B, T] that sum to 1 if it has any item [B, 3, T]."""
    weights = torch.tensor(DECAYS)[:, None] ** torch.arange(past.shape[1])
    return normalize(weights.hardshrink(1e-9) * (past != NO_ITEM)[:, None], p=1, dim=2)
