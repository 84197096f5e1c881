"""Clicks in order: those of a whole log, to learn from, and each user's latest, to rank by."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import NO_ITEM, History
from rlrecsys.core.sequences import Sequences

if TYPE_CHECKING:
    from rlrecsys.data.dataset import Dataset

Steps = Callable[["Dataset"], Tensor]
"""Marks some steps [S] of a dataset, or of any of its shards."""


@dataclass(frozen=True)
class ClickStream:
    """R clicks, user after user, each user's in order."""

    log: Sequences
    items: Tensor  # [R] long
    rewards: Tensor  # [R] float
    steps: Tensor  # [R] long: of `log`

    @classmethod
    def among(cls, log: Sequences, steps: Tensor) -> Self:
        """Those of the steps that are marked [S]."""
        rows = log.clicks & steps[log.row_steps]
        return cls(log, log.items[rows], log.rewards[rows], log.row_steps[rows])

    @classmethod
    def stored(cls, dataset: "Dataset", steps: Steps) -> Iterator[Self]:
        """Those of each shard that has any."""
        shards = (each.dataset(dataset) for each in dataset.shards)
        return filter(len, (cls.among(shard.sequences, steps(shard)) for shard in shards))

    def __len__(self) -> int:
        return len(self.items)

    @cached_property
    def users(self) -> Tensor:
        return self.log.step_users[self.steps]

    @cached_property
    def times(self) -> Tensor:
        return self.log.times[self.steps]

    @cached_property
    def visits(self) -> Tensor:
        return (self.log.ends.cumsum(0) - self.log.ends.long())[self.steps]


@dataclass
class RecentClicks(Batch):
    """Newest first, and padded at the end. There is at least one column."""

    items: Tensor  # [B, L] long, or NO_ITEM
    rewards: Tensor  # [B, L] float
    times: Tensor  # [B, L] double; 0 where unknown
    in_visit: Tensor  # [B, L] bool: of the visit that is going on, unless the coming list opens one

    @classmethod
    def of(cls, history: History, count: int) -> Self:
        """The last `count` clicks at most."""
        clicks, slots = history.clicks.flatten(1).flip(1), history.items.shape[2]
        if not (longest := min(count, int(clicks.sum(1).max()))):
            nothing = torch.full((len(history), 1), NO_ITEM)
            return cls(nothing, 0.0 * nothing, 0 * nothing.double(), nothing != NO_ITEM)
        places = clicks.shape[1] - 1 - (~clicks).argsort(dim=1, stable=True)[:, :longest]
        present, steps = history.clicks.flatten(1).gather(1, places), places // slots
        visits = pad(history.ends.cumsum(1), (1, 0)).gather(1, steps)
        times = torch.zeros_like(history.ends).double() if history.times is None else history.times
        return cls(
            history.items.flatten(1).gather(1, places).where(present, NO_ITEM),
            history.rewards.flatten(1).gather(1, places) * present,
            times.gather(1, steps) * present,
            (visits == history.ends.sum(1, keepdim=True)) & present,
        )

    @property
    def present(self) -> Tensor:
        return self.items != NO_ITEM
