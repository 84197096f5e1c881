"""What a policy can say of its own lists. Each method is optional to override."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from rlrecsys.core.observation import Observation
from rlrecsys.core.policy import RandomPolicy, at_choices, without


class Explainable(RandomPolicy):
    def standings(self, observation: Observation, items: Tensor) -> Tensor:
        """How much it favours each of `items` [B, K], on a scale that two histories share."""
        alone = replace(observation, mask=~without(torch.ones_like(observation.mask), items))
        slates = self.act(alone, min(items.shape[1], alone.mask.shape[1]), torch.Generator())
        return at_choices(slates.scores, slates.choices, items, 0)

    def now_and_later(self, observation: Observation, items: Tensor) -> Tensor | None:
        """The reward that it expects of each of `items` at once and afterwards [B, K, 2], or NaN."""
        return None

    def set_aside(self, observation: Observation, items: Tensor) -> Tensor | None:
        """Which entries of the history [B, K, T, S] it took for noise in scoring each of `items` [B, K]."""
        return None

    def paths(self, observation: Observation, items: Tensor) -> tuple[Tensor, Sequence[str]] | None:
        """The nodes and relations [B, K, L] that lead to each of `items`, or NO_ITEM, and their names."""
        return None
