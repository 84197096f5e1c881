"""Wolpertinger (Dulac-Arnold et al. 2015, arXiv 1512.07679).

An actor proposes a point among the items, its nearest candidates are retrieved, and a critic ranks only
those. The paper shows one item. Here the best k are shown, and a slate's value is the mean of its items'.
"""

from typing import Self

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import elu

from rlrecsys.agents.agent import Layout, Transitions
from rlrecsys.agents.nn.layers import at, context_and_one, only, points
from rlrecsys.agents.slate.q_learning import QAgent, QConfig
from rlrecsys.core.observation import NO_ITEM, Observation, Slates
from rlrecsys.core.policy import MASKED, top_slates


class WolpertingerConfig(QConfig):
    neighbours: PositiveInt = Field(10, description="retrieved for the critic; at least the slate's size")
    tether: float = Field(0.1, ge=0, description="keeps the proposal near items, where the critic is sound")


class Wolpertinger(QAgent[WolpertingerConfig]):
    name = "wolpertinger"
    config_class = WolpertingerConfig

    def __init__(self, config: WolpertingerConfig, layout: Layout, item_features: Tensor) -> None:
        super().__init__(config, layout, item_features)
        inputs, width = layout.context_size + 1, 2 * config.width
        size = layout.item_feature_size + layout.candidate_feature_size
        self.actor = nn.Sequential(nn.Linear(inputs, width), nn.ELU(), nn.Linear(width, size))
        self.user = nn.Sequential(nn.Linear(inputs, width), nn.ELU(), nn.Linear(width, 2 * width + 1))
        self.action = nn.Linear(size, width, bias=False)

    def points(self, observation: Observation) -> Tensor:
        return points(observation, self.item_features)

    def propose(self, observation: Observation, points: Tensor) -> Tensor:
        """A point in the box that the candidates span [B, 1, D]."""
        shares = self.actor(context_and_one(observation)).sigmoid()[:, None]
        return torch.lerp(points.amin(1, keepdim=True), points.amax(1, keepdim=True), shares)

    def critic(self, observation: Observation, points: Tensor) -> Tensor:
        """Q(s, point) [B, C]."""
        outputs = self.user(context_and_one(observation))[:, None]
        shift, weights = outputs[..., 1:].chunk(2, dim=2)
        return outputs[..., 0] + (weights * elu(shift + self.action(points))).sum(2)

    def act(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        points = self.points(observation)
        distances = (points - self.propose(observation, points)).square().sum(2)
        near = top_slates(-distances, observation.mask, max(k, self.config.neighbours)).choices
        slates = top_slates(self.critic(observation, at(points, near)), near != NO_ITEM, k)
        slates.choices = at(near, slates.choices).where(slates.choices != NO_ITEM, NO_ITEM)
        return slates

    def slate_values(self, observation: Observation, choices: Tensor) -> Tensor:
        slate = only(observation, choices)
        return (self.critic(slate, self.points(slate)) * slate.mask).sum(1) / slate.mask.sum(1).clamp(min=1)

    def loss(self, batch: Transitions, target: Self) -> Tensor:
        """The actor climbs the target critic, so that it cannot raise Q by changing the critic."""
        seen = batch.observation
        points = self.points(seen)
        proposal = self.propose(seen, points)
        astray = ((points - proposal).square().sum(2) - MASKED * ~seen.mask).amin(1) * seen.mask.any(1)
        return super().loss(batch, target) - target.critic(seen, proposal)[:, 0] + self.config.tether * astray
