"""Exploration, with exact propensities."""

from dataclasses import dataclass

import torch

from rlrecsys.core.observation import NO_ITEM, Observation, Slates
from rlrecsys.core.policy import HistoryPolicy, uniform_like
from rlrecsys.recommenders.chain import PageGreedyPolicy


@dataclass(frozen=True)
class Exploring:
    """Each slot takes the best item left, or with chance `rate` any of those left among the best `among`."""

    policy: HistoryPolicy
    rate: float
    among: int

    @property
    def memory(self) -> int:
        return self.policy.memory

    def recommend(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        ranking = self.policy.recommend(observation, max(k, self.among), generator)
        left = ranking.choices != NO_ITEM
        # A policy that samples explores already, and only it knows the chances of what it did not draw.
        rate = self.rate * ((ranking.propensities == 1) | ~left).all(1, keepdim=True)
        strays, lots = uniform_like(left[:, :k], generator) < rate, uniform_like(left[:, :k], generator)
        # A page's own items lead the ranking, and no slot strays past them.
        own = left
        if isinstance(self.policy, PageGreedyPolicy):
            own = left & self.policy.at_home(observation).gather(1, ranking.choices.clamp(min=0))
        choices, places, chances = own.sum(1, keepdim=True), [], []
        for slot in range(k):
            counts = left.cumsum(1)
            total = counts[:, -1:].minimum((choices - slot).clamp(min=1))
            skipped = (lots[:, slot, None] * total).long() * strays[:, slot, None]
            place = (counts > skipped).byte().argmax(1, keepdim=True)
            places.append(place)
            chances.append((rate / total.clamp(min=1) + (1 - rate) * (skipped == 0)) * (total > 0))
            left.scatter_(1, place, False)
        order, chance = torch.cat(places, 1), torch.cat(chances, 1)
        drawn = ranking.map(lambda tensor: tensor.gather(1, order))
        filled = chance > 0
        return Slates(
            drawn.choices.where(filled, NO_ITEM), drawn.scores * filled, drawn.propensities * chance
        )
