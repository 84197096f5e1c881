"""Our base recommender: a small network over how often and how lately the user bought each candidate."""

import copy
from typing import Self

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import normalize

from rlrecsys.core.sequences import Sequences
from rlrecsys.core.settings import Settings
from rlrecsys.models.basket.market import HABITS, PERIODS, RATES, RELATIONS, Market, Total, guessed_times
from rlrecsys.models.basket.purchases import Purchases
from rlrecsys.models.basket.scorer import BasketScorer, CandidateSignals
from rlrecsys.models.reranker import Reranker

BASKET_DECAYS = (0.85, 1.0, 0.5, 0.95, 0.7)
TIME_SCALES = (0.7, 2.5, 10.0)
"""In typical gaps between two baskets."""
LAST_BASKETS = 3
WEIGHTS = len(BASKET_DECAYS) + len(TIME_SCALES) + LAST_BASKETS + 4
BROAD = 4
"""Looser links than being the same item are read under only the first few weights."""

TRENDS, USER_FACTS = 5, 8
OWN_CHANCE = 0.02
"""Before any learning, a purchase in the last basket adds this much to an item's share of the next."""


class HabitsConfig(Settings):
    memory: PositiveInt = Field(64, description="past baskets that are read")
    candidates: PositiveInt = Field(100, description="items that the network scores for each user")
    width: PositiveInt = 96
    baskets: int = Field(50_000, ge=10, description="past baskets to learn from, at most")
    epochs: PositiveInt = 4
    lr: PositiveFloat = 3e-3


class Habits(Reranker, BasketScorer):
    """It has no weights for single items, so fresh statistics bring it up to date."""

    categories: Tensor  # [N, C] long, from 1
    gap: Tensor  # the typical time between two baskets of a user; 0 if the log had no times

    def __init__(self, config: HabitsConfig, items: int, category_columns: int) -> None:
        links = BROAD * (1 + category_columns + RELATIONS)
        super().__init__(WEIGHTS + links + 1 + RATES + HABITS + TRENDS + USER_FACTS, config.width)
        self.item_count, self.shortlist_size, self.market = items, config.candidates, Market(items)
        self.register_buffer("categories", torch.zeros((items, category_columns), dtype=torch.long))
        self.register_buffer("gap", torch.zeros(()))

    def as_of(self, log: Sequences, known: Tensor, total: Total | None = None) -> Self:
        """The network is shared with the copy."""
        market = Market.of(log, known, self.item_count, bool(self.gap), total)
        return copy.deepcopy(self, {id(self.network): self.network, id(self.market): market})

    def item_vectors(self) -> Tensor:
        return normalize(self.market.targets[:, 1], dim=1)

    def rough_scores(self, purchases: Purchases, mask: Tensor) -> Tensor:
        """The user's own items, except that a third of the list goes to the most popular."""
        market, items = self.market, mask.shape[1]
        periods = self._period_weights(purchases)[..., :2].mean(2)
        popular = market.rates[:items, 0].addmm(periods, market.timeline[:items].T)
        own = purchases.totals(OWN_CHANCE * BASKET_DECAYS[0] ** (purchases.ages / 2), self.item_count)
        favourites = (popular * mask).topk(min(items, self.shortlist_size // 3), sorted=False).indices
        chances = (own[:, :items] + popular).scatter_add_(1, favourites, torch.ones(favourites.shape))
        return chances.add_(1e-9).log_()

    def pooled(self, purchases: Purchases, candidates: Tensor, weights: Tensor) -> Tensor:
        """The links: any at all, being the same item, sharing a category, and the market's relations."""
        offered, bought = (
            torch.cat([1 + items[..., None], self.categories[items]], 2).mT.contiguous()
            for items in (candidates, purchases.items)
        )
        profiles = self.market.sources[purchases.items].flatten(2).mT @ weights
        related = self.market.targets[candidates].transpose(1, 2) @ profiles.unflatten(1, (RELATIONS, -1))
        totals = weights.sum(1)[:, None, None].expand_as(related[:, :1])
        return torch.cat([totals, _matching(offered, bought, weights), related], 1).transpose(1, 2)

    def weights(self, purchases: Purchases) -> Tensor:
        ages, elapsed = purchases.ages[..., None], self._elapsed(purchases)[..., None]
        decayed, shares = elapsed.new_tensor(BASKET_DECAYS) ** ages, 1 / purchases.sizes[..., None]
        weights = [
            decayed[..., :3],
            decayed[..., :2] * shares,  # an item that is bought by itself is all of its basket
            decayed[..., 3:],
            (-elapsed / elapsed.new_tensor(TIME_SCALES)).exp(),
            ages == torch.arange(LAST_BASKETS, device=ages.device),
            ages / 10,  # with the count, these two tell the interval between purchases
            elapsed / 10,
        ]
        return torch.cat(weights, 2) * purchases.present[..., None]

    def facts(self, purchases: Purchases, candidates: Tensor) -> Tensor:
        market = self.market
        trends = market.timeline[candidates] @ self._period_weights(purchases)
        rates = torch.cat([market.rates[candidates], trends], 2)
        user = self._user_facts(purchases)[:, None].expand(-1, candidates.shape[1], -1)
        return torch.cat([(rates + 1e-5).log(), market.habits[candidates], user], 2)

    def features(self, evidence: CandidateSignals) -> Tensor:
        """The network's inputs [B, M, F]. The first is the logit that it starts from."""
        sums, facts = evidence.sums, evidence.facts
        own, totals = sums[:, :, 1].clamp(min=0), sums[:, :, :1, :BROAD].clamp(min=0)
        alike = (sums[:, :, 2:-RELATIONS, :BROAD] - own[:, :, None, :BROAD]).clamp(min=0)
        related = sums[:, :, -RELATIONS:, :BROAD] / (totals + 1)
        start = (OWN_CHANCE * own[..., :1] + facts[..., :1].exp()).log()
        broad = torch.cat([torch.cat([totals, 2 * alike], 2).log1p(), _squashed(related)], 2)
        return torch.cat([start, (5 * own).log1p(), broad.flatten(2), facts], 2)

    def logits(self, evidence: CandidateSignals) -> Tensor:
        return self(self.features(evidence))

    def _elapsed(self, purchases: Purchases) -> Tensor:
        """Typical gaps between each purchase and the user's last basket: without times, one a basket."""
        gaps = ((purchases.times[:, :1] - purchases.times) / self.gap).float().abs()
        return gaps.where(gaps.isfinite(), purchases.ages)

    def _period_weights(self, purchases: Purchases) -> Tensor:
        """[B, PERIODS, TRENDS]: lately, since the user's last basket, around it, and at two more speeds."""
        ends, periods = self.market.period_ends, torch.arange(PERIODS)
        times = purchases.times[:, 0] if self.gap else guessed_times(0, purchases.basket_counts)
        last = torch.searchsorted(ends, times.nan_to_num(torch.inf))[:, None]
        since = periods - last.clamp(max=PERIODS - 1)
        ago = (PERIODS - 1 - periods).expand_as(since)
        logits = [-ago / 3, (-since / 5).where(since >= 0, -1e9), -since.abs() / 1.5, -ago / 0.7, -ago / 10]
        return torch.stack(logits, 1).softmax(2).mT

    def _user_facts(self, purchases: Purchases) -> Tensor:
        present, baskets = purchases.present, purchases.basket_counts
        count, elapsed = present.sum(1), self._elapsed(purchases) * present
        ordered = purchases.items.sort(1).values
        repeats = ((ordered.diff() == 0) & (ordered[:, 1:] >= 0)).sum(1)
        idle = ((self.market.period_ends[-1] - purchases.times[:, 0]) / self.gap).float()
        popularity = ((self.market.rates[purchases.items, 1] + 1e-5).log() * present).sum(1)
        amounts = [
            baskets,
            count / baskets.clamp(min=1),
            purchases.sizes[:, 0],
            elapsed.amax(1) / (baskets - 1).clamp(min=1),
            (elapsed * (purchases.ages == 1)).amax(1),
            idle.nan_to_num(0, 0, 0).clamp(min=0),
        ]
        means = torch.stack([repeats, popularity], 1) / count.clamp(min=1)[:, None]
        return torch.cat([torch.stack(amounts, 1).log1p(), means], 1)


def _matching(offered: Tensor, bought: Tensor, weights: Tensor) -> Tensor:
    """For each code `offered` [B, C, M], the total weights [B, L, W] of those `bought` [B, C, L]."""
    codes, count = offered.sort(2).values, offered.shape[2]
    places = torch.searchsorted(codes, bought).clamp_(max=count - 1)
    users, columns, entries = ((codes.gather(2, places) == bought) & (bought > 0)).nonzero().unbind(1)
    sums = weights.new_zeros((*offered.shape, weights.shape[2]))
    cells = (users * offered.shape[1] + columns) * count + places[users, columns, entries]
    sums.flatten(0, 2).index_add_(0, cells, weights[users, entries])
    return sums.gather(2, torch.searchsorted(codes, offered)[..., None].expand_as(sums))


def _squashed(values: Tensor) -> Tensor:
    return values.sign() * values.abs().log1p()
