"""What all Q-learning methods share: the one-step target and ε-greedy exploration."""

from abc import abstractmethod
from typing import Self, TypeVar

import torch
from pydantic import Field
from torch import Tensor

from rlrecsys.agents.agent import Agent, ReplayConfig, Transitions
from rlrecsys.core.observation import NO_ITEM, Observation, Slates
from rlrecsys.core.policy import top_slates, uniform_like


class QConfig(ReplayConfig):
    double: bool = Field(
        True, description="choose the next slate online and value it with the target network"
    )
    final_epsilon: float = Field(0.1, ge=0, le=1)
    exploration_share: float = Field(0.3, gt=0, le=1, description="of training, over which ε falls from 1")


Config = TypeVar("Config", bound=QConfig)


class QAgent(Agent[Config]):
    @abstractmethod
    def slate_values(self, observation: Observation, choices: Tensor) -> Tensor:
        """Q(s, A) [B]."""

    def explore(self, observation: Observation, progress: float, generator: torch.Generator) -> Slates:
        """With chance ε, the best slate's candidates up to a random slot, and random ones from there."""
        config, k = self.config, self.layout.slate_size
        epsilon = 1 - (1 - config.final_epsilon) * min(1, progress / config.exploration_share)
        best = self.act(observation, k).choices
        slots = torch.arange(k, device=best.device)
        kept = (best != NO_ITEM) & (epsilon * (slots + 1) <= k * uniform_like(best[:, :1], generator))
        luck = uniform_like(observation.mask, generator)
        return top_slates(
            luck.scatter_add(1, best.clamp(min=0), kept * 2.0 * (k - slots)), observation.mask, k
        )

    @torch.no_grad()
    def td_targets(self, batch: Transitions, target: Self) -> Tensor:
        """y = r + γ P(stay) Q̄(s′, A′) [B]."""
        return batch.response.reward + self.config.gamma * batch.response.stay * self.next_values(
            batch, target
        )

    def next_values(self, batch: Transitions, target: Self) -> Tensor:
        best = (self if self.config.double else target).act(batch.following, self.layout.slate_size)
        return target.slate_values(batch.following, best.choices)
