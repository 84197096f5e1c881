"""Hand-written policies for worlds whose truth is known."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from rlrecsys.core.observation import Observation, Slates
from rlrecsys.core.policy import sampled_slates, top_slates


@dataclass(frozen=True)
class ScoreRule:
    """Shows the candidates of highest score, or with `noise` samples them at that temperature."""

    score: Callable[[Observation], Tensor]
    noise: float = 0.0

    def act(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        scores = self.score(observation).expand_as(observation.mask)
        if self.noise:
            return sampled_slates(scores / self.noise, observation.mask, k, generator)
        return top_slates(scores, observation.mask, k)
