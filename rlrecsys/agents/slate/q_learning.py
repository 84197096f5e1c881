"""What all Q-learning methods share: the one-step target, double and dueling forms, and exploration."""

from abc import abstractmethod
from typing import Self, TypeVar

import torch
from pydantic import Field
from torch import Tensor

from rlrecsys.agents.agent import Agent, Layout, ReplayConfig, Transitions
from rlrecsys.agents.nn.layers import StateValue
from rlrecsys.agents.nn.slots import filled_at_random
from rlrecsys.core.observation import NO_ITEM, Observation, Slates
from rlrecsys.core.policy import top_slates, uniform_like


class QConfig(ReplayConfig):
    double: bool = Field(True, description="choose the next slate online, and value it with the target")
    dueling: bool = Field(False, description="Q(s, A) = V(s) + advantage(s, A) − advantage(s, a fixed slate)")
    final_epsilon: float = Field(0.1, ge=0, le=1)
    exploration_share: float = Field(0.3, gt=0, le=1, description="of training, over which ε falls from 1")

    def epsilon(self, progress: float) -> float:
        return 1 - (1 - self.final_epsilon) * min(1, progress / self.exploration_share)


Config = TypeVar("Config", bound=QConfig)


class QAgent(Agent[Config]):
    def __init__(self, config: Config, layout: Layout, item_features: Tensor) -> None:
        super().__init__(config, layout, item_features)
        self.state_value = StateValue(layout, config) if config.dueling else None

    @abstractmethod
    def slate_values(self, observation: Observation, choices: Tensor) -> Tensor:
        """Q(s, A) [B], before `offsets`."""

    def predictions(self, batch: Transitions) -> Tensor:
        """The values that regress on the target [B, J], before `offsets`."""
        return self.slate_values(batch.observation, batch.slates.choices)[:, None]

    def offsets(self, observation: Observation) -> Tensor:
        """What dueling adds to all of a state's values [B].

        Slates are too many to average over, so the first allowed candidates are the reference.
        """
        if self.state_value is None:
            return torch.zeros(len(observation), device=observation.mask.device)
        order = -torch.arange(observation.mask.shape[1], device=observation.mask.device).float()
        reference = top_slates(order.expand_as(observation.mask), observation.mask, self.layout.slate_size)
        return self.state_value(observation) - self.slate_values(observation, reference.choices)

    def state_values(self, observation: Observation) -> Tensor:
        best = self.act(observation, self.layout.slate_size).choices
        return self.slate_values(observation, best) + self.offsets(observation)

    def next_choices(self, batch: Transitions, target: Self) -> Tensor:
        return (
            (self if self.config.double else target)
            .act(batch.next_observation, self.layout.slate_size)
            .choices
        )

    def loss(self, batch: Transitions, target: Self) -> Tensor:
        """(y − Q)², with y = r + γ P(stay) Q̄(s′, A′)."""
        with torch.no_grad():
            later = target.slate_values(batch.next_observation, self.next_choices(batch, target))
            later += target.offsets(batch.next_observation)
            wanted = batch.response.reward + self.config.gamma * batch.response.stay * later
        errors = self.predictions(batch) + (self.offsets(batch.observation) - wanted)[:, None]
        return errors.square().mean(1)

    def explore(self, observation: Observation, progress: float, generator: torch.Generator) -> Slates:
        """The best slate; but with chance ε, random candidates from a random slot on."""
        epsilon, k = self.config.epsilon(progress), self.layout.slate_size
        best = self.act(observation, k).choices
        slots = torch.arange(k, device=best.device)
        kept = epsilon * (slots + 1) <= k * uniform_like(best[:, :1], generator)
        return filled_at_random(best.where(kept, NO_ITEM), observation.mask, generator)
