"""List-wise DDPG, or LIRD (Zhao et al. 2018, arXiv 1801.00209).

An actor maps the state to K vectors w_k, and slot k takes the unchosen item of highest w_k · e_i. A critic
values the whole list. Where a supervised model is at hand, its score is added to the product.
"""

from typing import Self

import torch
from pydantic import Field
from torch import Tensor, nn

from rlrecsys.agents.agent import Layout, Transitions
from rlrecsys.agents.nn.layers import ObservationEncoder, at, context_and_one, only, points, zeroed
from rlrecsys.agents.nn.slots import fill_slots
from rlrecsys.agents.slate.q_learning import QAgent, QConfig
from rlrecsys.core.observation import NO_ITEM, Observation, Slates
from rlrecsys.core.policy import MASKED, gumbel_like, without


class ListwiseConfig(QConfig):
    double: bool = Field(False, description="the next list is the actor's own, and not the target actor's")
    prioritised: bool = Field(True, description="replay steps more often the larger their error")
    final_epsilon: float = Field(1.0, ge=0, le=1)
    softness: float = Field(0.01, ge=0, description="the weight of entropy, which keeps the actor learning")


class ListwiseDdpg(QAgent[ListwiseConfig]):
    name = "listwise-ddpg"
    config_class = ListwiseConfig

    def __init__(self, config: ListwiseConfig, layout: Layout, item_features: Tensor) -> None:
        super().__init__(config, layout, item_features)
        width, slots = 2 * config.width, layout.slate_size
        size = layout.item_feature_size + layout.candidate_feature_size
        self.actor = nn.Sequential(
            nn.Linear(layout.context_size + 1, width), nn.ELU(), zeroed(nn.Linear(width, (1 + slots) * size))
        )
        self.encoder = ObservationEncoder(layout, config.width)
        inputs = self.encoder.user_size + (1 + slots) * self.encoder.candidate_size
        self.critic = nn.Sequential(nn.Linear(inputs, width), nn.ELU(), nn.Linear(width, 1))

    def slot_scores(self, observation: Observation) -> Tensor:
        """w_k · e_i [B, K, C]. Each w_k has a part that all slots share, which so learns from all of them."""
        vectors = self.actor(context_and_one(observation)).unflatten(1, (1 + self.layout.slate_size, -1))
        scores = (vectors[:, :1] + vectors[:, 1:]) @ points(observation, self.item_features).mT
        if observation.click_chances is None:
            return scores
        return scores + observation.click_chances.clamp(min=1e-9).log()[:, None]

    def act(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        return _filled(self.slot_scores(observation)[:, :k], observation.mask)

    def explore(self, observation: Observation, progress: float, generator: torch.Generator) -> Slates:
        """Noise on the scores keeps to lists that are worth trying. ε is its size, and 1 draws by softmax."""
        scores, epsilon = self.slot_scores(observation), self.config.epsilon(progress)
        return _filled(scores + epsilon * gumbel_like(scores, generator), observation.mask)

    def list_values(self, user: Tensor, slots: Tensor) -> Tensor:
        """Q [B], from the encoded user and the encoded items [B, K, H]."""
        return self.critic(torch.cat([user, slots.flatten(1), slots.sum(1)], 1))[:, 0]

    def slate_values(self, observation: Observation, choices: Tensor) -> Tensor:
        slate = only(observation, choices)
        user, items = self.encoder(slate, self.item_features)
        return self.list_values(user, items.vectors * slate.mask[..., None])

    def loss(self, batch: Transitions, target: Self) -> Tensor:
        """The critic's error, and the actor's climb up the target critic.

        The critic only knows real items, so its slope is taken at the mapped list. That is carried to w_k
        through a softmax over the items that slot k could have had.
        """
        seen = batch.observation
        scores = self.slot_scores(seen)
        choices = _filled(scores.detach(), seen.mask).choices
        free = torch.stack([without(seen.mask, choices[:, :slot]) for slot in range(choices.shape[1])], 1)
        log_chances = scores.masked_fill(~free, MASKED).log_softmax(2)
        chances = log_chances.exp() * free

        user, items = target.encoder(seen, self.item_features)
        soft = chances @ items.vectors
        slots = at(items.vectors, choices) * (choices != NO_ITEM)[..., None] + soft - soft.detach()
        gain = target.list_values(user, slots) - self.config.softness * (chances * log_chances).sum((1, 2))
        # Only the gradient of the gain is wanted, since the loss is also the priority in replay.
        return super().loss(batch, target) - (gain - gain.detach())


def _filled(scores: Tensor, mask: Tensor) -> Slates:
    """Each slot in turn takes its best candidate that is still free, by `scores` [B, K, C]."""
    return fill_slots(lambda slot, last: scores[:, slot], mask, scores.shape[1])
