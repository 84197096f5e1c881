"""SlateQ (Ie et al. 2019, arXiv 1905.12767).

If the user takes at most one item, a slate's value is Σ_i P(i | s, A) q(s, i), over the slate and no click,
with P(i) = v_i / (1 + Σ_j v_j). So only item values are learned: v by likelihood, and q from the taken item.
"""

from dataclasses import dataclass, replace
from typing import Literal, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

from rlrecsys.agents.agent import Layout, Transitions
from rlrecsys.agents.nn.layers import ObservationEncoder, at, only, zeroed
from rlrecsys.agents.nn.slots import fill_slots
from rlrecsys.agents.slate.q_learning import QAgent, QConfig
from rlrecsys.core.observation import NO_ITEM, Observation, Slates
from rlrecsys.core.policy import top_slates


class SlateQConfig(QConfig):
    update: Literal["q-learning", "sarsa"] = "q-learning"
    slates: Literal["top-k", "greedy", "exact"] = "exact"


@dataclass
class ItemValues:
    appeal: Tensor  # [B, C] v, where no click has 1
    gains: Tensor  # [B, C] q(s, i) − q(s, no click)
    no_click: Tensor  # [B] q(s, no click)

    def slate_gains(self, choices: Tensor) -> Tensor:
        appeal = at(self.appeal, choices) * (choices != NO_ITEM)
        return (appeal * at(self.gains, choices)).sum(1, keepdim=True) / (1 + appeal.sum(1, keepdim=True))


def top_k(values: ItemValues, mask: Tensor, k: int) -> Slates:
    return top_slates(values.appeal * values.gains, mask, k)


def greedy(values: ItemValues, mask: Tensor, k: int) -> Slates:
    """Add the item that raises the slate's value most, k times."""
    weighted = values.appeal * values.gains
    gained, mass = torch.zeros_like(weighted[:, :1]), torch.ones_like(weighted[:, :1])

    def with_each(slot: int, last: Tensor) -> Tensor:
        if slot:
            gained.add_(at(weighted, last))
            mass.add_(at(values.appeal, last))
        return (gained + weighted) / (mass + values.appeal)

    return fill_slots(with_each, mask, k)


def exact(values: ItemValues, mask: Tensor, k: int) -> Slates:
    """The paper's linear programme, by Dinkelbach: the top k of v (q − z), until their value z holds."""
    slates = top_k(values, mask, k)
    value = values.slate_gains(slates.choices)
    while True:
        slates = top_slates(values.appeal * (values.gains - value), mask, k)
        value, before = values.slate_gains(slates.choices).maximum(value), value
        if not (value > before).any():
            return slates


OPTIMISERS = {"top-k": top_k, "greedy": greedy, "exact": exact}


class SlateQ(QAgent[SlateQConfig]):
    name = "slateq"
    config_class = SlateQConfig

    def __init__(self, config: SlateQConfig, layout: Layout, item_features: Tensor) -> None:
        super().__init__(config, layout, item_features)
        self.encoder = ObservationEncoder(layout, config.width)
        self.heads = zeroed(nn.Linear(self.encoder.user_size, 2 * (self.encoder.candidate_size + 1) + 1))

    def item_values(self, observation: Observation) -> ItemValues:
        user, candidates = self.encoder(observation, self.item_features)
        outputs = self.heads(nn.functional.elu(user))
        heads = outputs[:, 1:].unflatten(1, (2, -1))
        score, later = (candidates.vectors @ heads[..., 1:].mT + heads[:, None, :, 0]).unbind(2)
        known = 0 if observation.click_chances is None else observation.click_chances.logit(1e-6)
        return ItemValues((known + score).clamp(-15, 8).exp(), candidates.values + later, outputs[:, 0])

    def act(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        return OPTIMISERS[self.config.slates](self.item_values(observation), observation.mask, k)

    def slate_values(self, observation: Observation, choices: Tensor) -> Tensor:
        values = self.item_values(only(observation, choices))
        slots = torch.arange(choices.shape[1], device=choices.device).where(choices != NO_ITEM, NO_ITEM)
        return values.no_click + values.slate_gains(slots)[:, 0]

    def later_values(self, observation: Observation, choices: Tensor) -> Tensor:
        slate = only(observation, choices)
        return self.item_values(slate).gains - (0 if slate.click_values is None else slate.click_values)

    def prepare(self, fragment: Transitions) -> Transitions:
        """q needs the reward of what was taken, not the slate's expected one. SARSA needs the next slate."""
        fragment = replace(fragment, response=fragment.response.realised())
        if self.config.update == "sarsa":
            next_observation = fragment.next_observation.map(lambda tensor: tensor.flatten(0, 1))
            best = self.act(next_observation, self.layout.slate_size).choices.view_as(fragment.slates.choices)
            shown_next = torch.cat([fragment.slates.choices[1:], best[-1:]])
            fragment.targets = best.where(fragment.done[..., None], shown_next)
        return fragment

    def next_choices(self, batch: Transitions, target: Self) -> Tensor:
        return super().next_choices(batch, target) if batch.targets is None else batch.targets

    def predictions(self, batch: Transitions) -> Tensor:
        values = self.item_values(only(batch.observation, batch.slates.choices))
        return (values.no_click + (_taken(batch)[:, :-1] * values.gains).sum(1))[:, None]

    def loss(self, batch: Transitions, target: Self) -> Tensor:
        slate = only(batch.observation, batch.slates.choices)
        scores = pad((self.item_values(slate).appeal * slate.mask + 1e-9).log(), (0, 1))
        return super().loss(batch, target) + cross_entropy(scores, _taken(batch), reduction="none")


def _taken(batch: Transitions) -> Tensor:
    """The user's choice over the slate and no click [B, K + 1]. Several clicks share it."""
    clicks = batch.response.clicks
    return nn.functional.normalize(torch.cat([clicks, ~clicks.any(1, keepdim=True)], 1).float(), p=1)
