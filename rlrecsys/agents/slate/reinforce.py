"""Top-K off-policy REINFORCE (Chen et al., WSDM 2019, arXiv 1812.02353).

L = −Σ sg[min(π/β, c) λ R] log π(a | s) over the clicked items, where β is the policy that showed them, and
λ = K (1 − π)^(K − 1) stops pushing an item that is already sure of a place among K.
"""

import math
from dataclasses import replace
from typing import Literal

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn
from torch.nn.functional import elu

from rlrecsys.agents.agent import Layout, Transitions
from rlrecsys.agents.nn.layers import ObservationEncoder, starting_logits, zeroed
from rlrecsys.agents.slate.on_policy import OnPolicyAgent, OnPolicyConfig
from rlrecsys.core.observation import NO_ITEM, Observation, Slates
from rlrecsys.core.policy import sampled_slates, slot_log_probabilities, top_slates


class ReinforceConfig(OnPolicyConfig):
    source: Literal["simulator", "log"] = Field("simulator", description="log: learn from logged steps alone")
    cap: PositiveFloat = Field(math.e**3, description="c, the limit of an importance weight")


def top_k_losses(log_chances: Tensor, propensities: Tensor, returns: Tensor, k: int, cap: float) -> Tensor:
    chances = log_chances.detach().exp()
    weights = (chances / propensities).clamp(max=cap) * k * (1 - chances) ** (k - 1)
    return -weights * returns * log_chances


class Reinforce(OnPolicyAgent[ReinforceConfig]):
    name = "reinforce"
    config_class = ReinforceConfig

    def __init__(self, config: ReinforceConfig, layout: Layout, item_features: Tensor) -> None:
        super().__init__(config, layout, item_features)
        self.encoder = ObservationEncoder(layout, config.width)
        self.policy, self.behaviour = (
            zeroed(nn.Linear(self.encoder.user_size, self.encoder.candidate_size)) for _ in range(2)
        )

    def logits(self, observation: Observation) -> tuple[Tensor, Tensor]:
        """Of π, and of an estimate of β whose gradient stays out of the encoder [B, C]."""
        user, candidates = self.encoder(observation, self.item_features)
        prior, vectors = starting_logits(observation), candidates.vectors
        policy = (vectors @ self.policy(elu(user))[..., None])[..., 0]
        behaviour = (vectors.detach() @ self.behaviour(elu(user.detach()))[..., None])[..., 0]
        return prior + policy, prior + behaviour

    def act(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        return top_slates(self.logits(observation)[0], observation.mask, k)

    def explore(self, observation: Observation, progress: float, generator: torch.Generator) -> Slates:
        return sampled_slates(
            self.logits(observation)[0], observation.mask, self.layout.slate_size, generator
        )

    def prepare(self, fragment: Transitions) -> Transitions:
        return super().prepare(replace(fragment, response=fragment.response.realised()))

    def loss(self, batch: Transitions, target: None) -> Tensor:
        """A propensity of 0 was not logged, and is estimated."""
        assert batch.targets is not None
        seen, choices, logged = batch.observation, batch.slates.choices, batch.slates.propensities
        policy, behaviour = (slot_log_probabilities(each, seen.mask, choices) for each in self.logits(seen))
        propensities = logged.where(logged > 0, behaviour.detach().exp()).clamp(min=1e-9)
        advantages = batch.targets[:, 1:] - self.critic(seen).detach()[:, None]
        returns = advantages / self.critic.scale * batch.response.clicks * (choices != NO_ITEM)
        losses = top_k_losses(policy, propensities, returns, self.layout.slate_size, self.config.cap)
        return self.critic_loss(batch) + (losses - behaviour).mean(1)
