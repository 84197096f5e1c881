"""The validation steps, by which a fitted method chooses its settings."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor

from rlrecsys.core.observation import NO_ITEM
from rlrecsys.core.policy import Policy
from rlrecsys.core.seeding import at_most, generator_for
from rlrecsys.data.splits import Part

if TYPE_CHECKING:
    from rlrecsys.data.dataset import Dataset

MOST_STEPS, CELLS, CHUNK, DEPTH = 3000, 2**26, 256, 25


@dataclass(frozen=True)
class Validation:
    dataset: "Dataset"
    steps: Tensor
    memory: int

    @classmethod
    def of(cls, dataset: "Dataset", memory: int) -> Self:
        """A fixed sample, which is empty where nothing is held out."""
        log = dataset.sequences
        clicked = log.row_steps[log.clicks].unique()
        steps = clicked[dataset.parts[clicked] == Part.VALIDATION]
        size = min(MOST_STEPS, max(CHUNK, CELLS // len(dataset.item_features)))
        steps = at_most(steps, size, generator_for(0, "tuning"))
        lengths = steps - log.step_offsets[log.step_users[steps]]
        return cls(dataset, steps[lengths.argsort(stable=True)], memory)  # a chunk is padded to its longest

    def __len__(self) -> int:
        return len(self.steps)

    @torch.no_grad()
    def score(self, policy: Policy) -> float:
        """The mean of 1 / log₂(1 + rank) for the best ranked of the items that were taken."""
        log, total = self.dataset.sequences, 0.0
        for steps in self.steps.split(CHUNK):
            ranked = policy.act(self.dataset.observation_at(steps, self.memory), DEPTH).choices
            taken = log.history(steps[:, None])
            hits = ((ranked[..., None] == taken.items) & taken.clicks).any(2) & (ranked != NO_ITEM)
            total += float((hits / torch.arange(2, DEPTH + 2).log2()).amax(1).sum())
        return total / len(self)
