"""Logged clicks, as examples to learn from."""

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor

from rlrecsys.core.observation import Observation
from rlrecsys.core.seeding import at_most

if TYPE_CHECKING:
    from rlrecsys.data.dataset import Dataset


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

    def observation(self, memory: int, most_items: int = sys.maxsize) -> Observation:
        """What a policy would have been told just before each."""
        items = min(most_items, len(self.dataset.item_features))
        return self.dataset.observation_at(self.steps, memory, items)
