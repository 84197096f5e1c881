"""What serving adds to a policy: popular items for strangers, and exploration with exact propensities."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from rlrecsys.core.observation import NO_ITEM, Observation, Slates
from rlrecsys.core.policy import Policy, top_slates, uniform_like

HALF_LIFE_SHARE, SHORTEST_HALF_LIFE = 0.1, 100

AtHome = Callable[[Observation], Tensor] | None
"""`ShippedPolicy.at_home`, where pages have items of their own."""


@dataclass(frozen=True)
class WithFallback:
    """Whoever has no history gets the most popular of the allowed items."""

    policy: Policy
    popularity: Tensor  # [N], each at most 1
    at_home: AtHome = None

    def act(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        assert observation.history is not None
        known = observation.history.shown.flatten(1).any(1)
        if known.all():
            return self.policy.act(observation, k, generator)
        scores = self.popularity.expand_as(observation.mask)
        if self.at_home:
            scores = scores.where(self.at_home(observation), scores - 2)
        slates = top_slates(scores, observation.mask, k)
        rows = known.nonzero()[:, 0]
        return (
            slates.with_rows(rows, self.policy.act(observation[rows], k, generator)) if len(rows) else slates
        )


@dataclass(frozen=True)
class Exploring:
    """Each slot takes the best item left, or with chance `rate` any of those left among the best `among`."""

    policy: Policy
    rate: float
    among: int
    at_home: AtHome = None

    def act(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        ranking = self.policy.act(observation, max(k, self.among), generator)
        left = ranking.choices != NO_ITEM
        # A policy that samples explores already, and only it knows the chances of what it did not draw.
        rate = self.rate * ((ranking.propensities == 1) | ~left).all(1, keepdim=True)
        strays, lots = uniform_like(left[:, :k], generator) < rate, uniform_like(left[:, :k], generator)
        # A page's own items lead the ranking, and no slot strays past them.
        own = (
            left & self.at_home(observation).gather(1, ranking.choices.clamp(min=0)) if self.at_home else left
        )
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


def popularity(clicked: Tensor, item_count: int) -> Tensor:
    """Each item's share of `clicked`, which is newest first. A click's weight halves as later ones arrive."""
    half_life = max(SHORTEST_HALF_LIFE, HALF_LIFE_SHARE * len(clicked))
    weights = 0.5 ** (torch.arange(len(clicked)) / half_life)
    shares = torch.zeros(item_count).index_add_(0, clicked, weights / weights.sum())
    return shares - 1e-12 * torch.arange(item_count)  # ties go to what training saw most
