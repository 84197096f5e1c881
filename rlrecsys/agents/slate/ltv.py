"""Policy iteration on the long-term value of each click.

As in SlateQ (Ie et al. 2019), a slate is worth what its clicks are worth. Here that worth is regressed from
λ-returns on each click less its chance. Given the slate, that difference is pure luck, so an error in the
critic adds noise but no bias. The untrained agent values nothing beyond the reward of the click.
"""

from dataclasses import replace

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, elu

from rlrecsys.agents.agent import Layout, Transitions
from rlrecsys.agents.nn.layers import ObservationEncoder, only, zeroed
from rlrecsys.agents.nn.slate_values import Worths, best_slates
from rlrecsys.agents.nn.slots import filled_at_random
from rlrecsys.agents.slate.on_policy import OnPolicyAgent, OnPolicyConfig
from rlrecsys.core.observation import NO_ITEM, Observation, Slates
from rlrecsys.core.policy import uniform_like


class LTVConfig(OnPolicyConfig):
    gamma: float = Field(0.985, ge=0, le=1)
    trace: float = Field(0.4, ge=0, le=1, description="λ of the returns")
    lr: float = Field(5e-3, ge=0)
    steps: PositiveInt = 200_000
    validations: PositiveInt = 4
    reuse: PositiveFloat = 2.0
    exploration: float = Field(0.3, ge=0, le=1, description="the share of slots filled at random, at first")


class LongTermValue(OnPolicyAgent[LTVConfig]):
    name = "ltv"
    config_class = LTVConfig

    def __init__(self, config: LTVConfig, layout: Layout, item_features: Tensor) -> None:
        super().__init__(config, layout, item_features)
        self.encoder = ObservationEncoder(layout, config.width)
        self.heads = zeroed(nn.Linear(self.encoder.user_size, 3 * (self.encoder.candidate_size + 1) + 5))

    def worths(self, observation: Observation) -> tuple[Worths, Tensor]:
        """Beside them, the value of the state as the agent itself can tell it, and a baseline [B, 2]."""
        user, candidates = self.encoder(observation, self.item_features)
        heads, weights, state = self.heads(elu(user)).tensor_split([-5, -2], 1)
        heads = heads.unflatten(1, (3, -1))
        logits, later, crowding = (candidates.vectors @ heads[..., 1:].mT + heads[:, None, :, 0]).unbind(2)
        if observation.click_chances is not None:
            logits = observation.click_chances.logit(1e-6)
        scale = (state[:, :1].detach().clamp(0, 12) / 2).exp() / 2
        effects = observation.shown_effects
        shown = None if effects is None else (effects * weights[:, None]).sum(2) * scale
        parts = later * scale, shown, crowding * scale / 4
        return Worths(logits, *parts, candidates.groups, candidates.values, scale), state

    def act(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        return best_slates(self.worths(observation)[0], observation.mask, self.layout, k)

    def explore(self, observation: Observation, progress: float, generator: torch.Generator) -> Slates:
        best = self.act(observation, self.layout.slate_size).choices
        kept = uniform_like(best, generator) >= self.config.exploration * (1 - 0.8 * progress)
        return filled_at_random(best.where(kept, NO_ITEM), observation.mask, generator)

    def later_values(self, observation: Observation, choices: Tensor) -> Tensor:
        return self.worths(only(observation, choices))[0].later

    def prepare(self, fragment: Transitions) -> Transitions:
        """Targets: the advantage, with the reward that was paid and not the expected one, and the return."""
        advantages, returns = self.advantages(fragment)
        luck = fragment.response.rewards.sum(-1) - fragment.response.reward
        targets = torch.stack([advantages + luck, returns], 2)
        return replace(fragment, next_observation=fragment.next_observation.emptied(), targets=targets)

    def loss(self, batch: Transitions, target: None) -> Tensor:
        assert batch.targets is not None
        (advantages, returns), response = batch.targets.T, batch.response
        slate = only(batch.observation, batch.slates.choices)
        worths, state = self.worths(slate)
        pairs = (worths.groups[:, None] == worths.groups[..., None]).tril(-1) * self.layout.several_clicks

        def worth(clicks: Tensor) -> Tensor:
            crowded = (pairs * clicks[:, None]).sum(2)
            return (clicks * (worths.values + worths.later + worths.crowding * crowded)).sum(1)

        clicks, scale = response.clicks.float(), worths.scale[:, 0]
        predicted = worth(clicks) + state[:, 1] * scale
        if worths.shown is not None:
            predicted = predicted + (worths.shown * slate.mask).sum(1)
        if response.chances is not None:  # the gradient follows the luck alone
            expected = worth(response.chances)
            predicted = predicted - expected + expected.detach()
        losses = ((predicted - advantages) / (2 * scale)).square()
        if slate.click_chances is None:
            errors = binary_cross_entropy_with_logits(worths.logits, clicks, reduction="none")
            losses = losses + (errors * slate.mask).sum(1)
        return losses + (state[:, 0] - returns.abs().log1p()).square() / 4 + self.critic_loss(batch)
