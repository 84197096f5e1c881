"""Histories as plain lists of items, and logged clicks as examples to learn from."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from rlrecsys.core.observation import NO_ITEM, History, Observation
from rlrecsys.core.seeding import at_most

if TYPE_CHECKING:
    from rlrecsys.data.dataset import Dataset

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


@dataclass(frozen=True)
class Clicks:
    """Rows of a log."""

    dataset: "Dataset"
    rows: Tensor

    @classmethod
    def among(cls, dataset: "Dataset", steps: Tensor) -> Self:
        """Those of the steps that are marked [S]."""
        log = dataset.sequences
        return cls(dataset, (log.clicks & steps[log.row_steps]).nonzero()[:, 0])

    def __len__(self) -> int:
        return len(self.rows)

    def drawn(self, count: int, generator: torch.Generator) -> Self:
        """With replacement."""
        return type(self)(self.dataset, self.rows[torch.randint(len(self), (count,), generator=generator)])

    def at_most(self, count: int, generator: torch.Generator) -> Self:
        return type(self)(self.dataset, at_most(self.rows, count, generator))

    @property
    def items(self) -> Tensor:
        return self.dataset.sequences.items[self.rows]

    @property
    def steps(self) -> Tensor:
        return self.dataset.sequences.row_steps[self.rows]

    @property
    def counts(self) -> Tensor:
        """By item [N]."""
        return self.items.bincount(minlength=len(self.dataset.item_features))

    def observation(self, memory: int) -> Observation:
        """What a policy would have been told just before each."""
        return self.dataset.observation_at(self.steps, memory)
