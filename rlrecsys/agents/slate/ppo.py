"""PPO (Schulman et al. 2017, arXiv 1707.06347) with a Plackett-Luce policy over slates.

Each slot is a softmax over the candidates still free, given the earlier slots. Its probability ratio is
clipped on its own, since the product over a slate would leave the trust region at once.
"""

import torch
from pydantic import Field
from torch import Tensor

from rlrecsys.agents.agent import Layout, Transitions
from rlrecsys.agents.nn.layers import ObservationEncoder, only, starting_logits
from rlrecsys.agents.nn.slots import SlotHeads
from rlrecsys.agents.slate.on_policy import OnPolicyAgent, OnPolicyConfig
from rlrecsys.core.observation import NO_ITEM, Observation, Slates
from rlrecsys.core.policy import MASKED


class PPOConfig(OnPolicyConfig):
    clip: float = Field(0.2, gt=0)
    entropy: float = Field(0.003, ge=0, description="the weight of the entropy bonus")


class SlatePPO(OnPolicyAgent[PPOConfig]):
    name = "ppo"
    config_class = PPOConfig

    def __init__(self, config: PPOConfig, layout: Layout, item_features: Tensor) -> None:
        super().__init__(config, layout, item_features)
        self.encoder = ObservationEncoder(layout, config.width)
        self.heads = SlotHeads(self.encoder, layout.slate_size)

    def act(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        """The likeliest candidate for each slot."""
        return self._fill(observation, k, None)

    def explore(self, observation: Observation, progress: float, generator: torch.Generator) -> Slates:
        return self._fill(observation, self.layout.slate_size, generator)

    def slot_log_chances(self, observation: Observation, choices: Tensor) -> Tensor:
        """Each slot's distribution over the candidates, given the earlier `choices` [B, K, C]."""
        user, candidates = self.encoder(observation, self.item_features)
        slate = self.encoder.candidates(only(observation, choices), user, self.item_features)
        taken = (choices[..., None] == torch.arange(observation.mask.shape[1], device=choices.device)).float()
        barred = MASKED * (taken.cumsum(1) - taken + ~observation.mask[:, None])
        _, scores = self.heads(user, slate, candidates)
        return (barred + starting_logits(observation)[:, None] + scores).log_softmax(2)

    def loss(self, batch: Transitions, target: None) -> Tensor:
        assert batch.targets is not None
        choices, advantages, clip = batch.slates.choices, batch.targets[:, :1], self.config.clip
        log_chances = self.slot_log_chances(batch.observation, choices)
        chosen = log_chances.gather(2, choices.clamp(min=0)[..., None])[..., 0]
        ratios = chosen.exp() / batch.slates.propensities.clamp(min=1e-9)
        gain = torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages)
        entropy = -(log_chances.exp() * log_chances).sum(2)
        objective = (gain + self.config.entropy * entropy) * (choices != NO_ITEM)
        return self.critic_loss(batch) - objective.mean(1)

    def _fill(self, observation: Observation, k: int, generator: torch.Generator | None) -> Slates:
        user, candidates = self.encoder(observation, self.item_features)
        prior = starting_logits(observation)
        return self.heads.fill(user, candidates, observation.mask, k, prior.add, generator)
