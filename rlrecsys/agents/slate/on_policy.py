"""What the policy-gradient methods share: a critic, and advantages along a fragment."""

from dataclasses import replace
from typing import TypeVar

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from rlrecsys.agents.agent import Agent, AgentConfig, Layout, Transitions
from rlrecsys.agents.nn.layers import StateValue
from rlrecsys.core.observation import Observation


class OnPolicyConfig(AgentConfig):
    steps: PositiveInt = 1_000_000
    trace: float = Field(0.7, ge=0, le=1, description="λ of generalised advantage estimation")


Config = TypeVar("Config", bound=OnPolicyConfig)


class OnPolicyAgent(Agent[Config]):
    def __init__(self, config: Config, layout: Layout, item_features: Tensor) -> None:
        super().__init__(config, layout, item_features)
        self.critic = StateValue(layout, config)

    def advantages(self, fragment: Transitions) -> tuple[Tensor, Tensor]:
        """By generalised advantage estimation, and the λ-returns [T, B]."""
        config, response = self.config, fragment.response
        values = self.critic(fragment.observation)
        errors = (
            response.reward + config.gamma * response.stay * self.critic(fragment.next_observation) - values
        )
        advantages = discounted_sums(errors, config.gamma * config.trace * ~fragment.done)
        return advantages, advantages + values

    def prepare(self, fragment: Transitions) -> Transitions:
        """Targets: the standardised advantage and the return."""
        advantages, returns = self.advantages(fragment)
        standardised = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-6)
        # The next observation has done its work, and is half of what a runner would send.
        targets = torch.stack([standardised, returns], 2)
        return replace(fragment, next_observation=fragment.next_observation.emptied(), targets=targets)

    def state_values(self, observation: Observation) -> Tensor:
        return self.critic(observation)

    def critic_loss(self, batch: Transitions) -> Tensor:
        assert batch.targets is not None
        return ((self.critic(batch.observation) - batch.targets[:, 1]) / self.critic.scale).square()


def discounted_sums(terms: Tensor, discounts: Tensor) -> Tensor:
    """x_t = terms_t + discounts_t x_{t+1}, along the first dimension."""
    sums = terms.clone()
    for step in reversed(range(len(terms) - 1)):
        sums[step] += discounts[step] * sums[step + 1]
    return sums
