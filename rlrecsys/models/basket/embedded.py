"""Models that score an item by u · e + b, where e is its embedding and u is drawn from the user's baskets."""

from abc import ABC, abstractmethod

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import embedding, normalize, pad

from rlrecsys.core.observation import NO_ITEM
from rlrecsys.core.settings import Settings
from rlrecsys.models.basket.purchases import (
    Purchases,
    in_baskets,
)
from rlrecsys.models.basket.scorer import BasketScorer, CandidateSignals

BATCH, NEGATIVES, AGES = 128, 1024, 20
NEVER_BOUGHT = -30.0


class EmbeddedConfig(Settings):
    memory: PositiveInt = Field(20, description="past baskets that are read")
    width: PositiveInt = 64
    updates: PositiveInt = Field(1500, description=f"of {BATCH} baskets each")
    lr: PositiveFloat = 5e-3


class Embedded(nn.Module, ABC):
    """An item's bias is its log-popularity plus what is learned, so a new one ranks last."""

    counts: Tensor

    def __init__(self, items: int, width: int) -> None:
        super().__init__()
        self.item_count = items
        self.vectors = nn.Parameter(0.03 * torch.randn(items, width))
        self.offsets = nn.Parameter(torch.zeros(items, 1))
        self.register_buffer("counts", torch.zeros(items))

    @abstractmethod
    def users(self, purchases: Purchases) -> Tensor:
        """u [B, D]"""

    def of(self, items: Tensor) -> Tensor:
        return embedding(items.clamp(min=0), self.vectors)

    def biases(self, items: Tensor) -> Tensor:
        return embedding(items, self.offsets)[..., 0] + self.counts[items].log().clamp(min=NEVER_BOUGHT)

    def rough_scores(self, purchases: Purchases, mask: Tensor) -> Tensor:
        items = mask.shape[1]
        return self.biases(torch.arange(items, device=mask.device)).addmm(
            self.users(purchases), self.vectors[:items].T
        )

    def loss(self, purchases: Purchases, bought: Tensor, generator: torch.Generator) -> Tensor:
        """A sampled softmax for each item of the next baskets [B, S]. Each basket counts the same."""
        users, draws = self.users(purchases), self.counts.sqrt()
        others = draws.cpu().multinomial(NEGATIVES, True, generator=generator).to(draws.device)
        rivals = (
            users @ self.of(others).T + self.biases(others) - (NEGATIVES * draws[others] / draws.sum()).log()
        )
        rows, slots = (present := bought != NO_ITEM).nonzero().unbind(1)
        items = bought[rows, slots]
        scores = (users[rows] * self.of(items)).sum(1) + self.biases(items)
        losses = rivals.logsumexp(1)[rows].logaddexp(scores) - scores
        return (losses / present.sum(1)[rows]).sum() / len(users)


class FPMC(Embedded):
    """Rendle et al. 2010. A user's factor is a mean over their purchases, so strangers have one."""

    def __init__(self, items: int, width: int) -> None:
        super().__init__(items, width)
        self.tastes, self.transitions = (nn.Parameter(0.03 * torch.randn(items, width)) for _ in range(2))

    def users(self, purchases: Purchases) -> Tensor:
        def mean(table: Tensor, among: Tensor) -> Tensor:
            offsets = pad(among.sum(1).cumsum(0), (1, -1))
            return nn.functional.embedding_bag(purchases.items[among], table, offsets)

        present = purchases.present
        return mean(self.tastes, present) + mean(self.transitions, present & (purchases.ages == 0))


class DREAM(Embedded):
    """Yu et al. 2016: a recurrent network over pooled baskets."""

    def __init__(self, items: int, width: int) -> None:
        super().__init__(items, width)
        self.reader, self.out = nn.GRU(width, width, batch_first=True), nn.Linear(width, width)

    def users(self, purchases: Purchases) -> Tensor:
        members = in_baskets(purchases.ages, purchases.present)
        baskets = members @ self.of(purchases.items) / members.sum(2, keepdim=True).clamp(min=1).sqrt()
        states = self.reader(baskets)[0]
        return self.out(states[torch.arange(len(states)), (purchases.basket_counts - 1).clamp(min=0)])


class Attentive(Embedded, BasketScorer):
    """HRL4Ba's own recommender: u pools the purchases by attention, beside a default that is never masked."""

    shortlist_size = 100

    def __init__(self, items: int, width: int) -> None:
        super().__init__(items, width)
        self.default, self.recency = nn.Parameter(torch.zeros(width)), nn.Embedding(AGES, width // 4 + 1)
        self.key, self.query = nn.Linear(width, width // 4 + 1), nn.Linear(width // 4 + 1, 1)

    def users(self, purchases: Purchases) -> Tensor:
        weights = self.weights(purchases)
        return ((weights.mT @ self.of(purchases.items))[:, 0] + self.default) / (weights.sum(1) + 1)

    def weights(self, purchases: Purchases) -> Tensor:
        keys = self.key(self.of(purchases.items)) + self.recency(purchases.ages.clamp(max=AGES - 1))
        return self.query(keys.tanh()).exp() * purchases.present[..., None]

    def pooled(self, purchases: Purchases, candidates: Tensor, weights: Tensor) -> Tensor:
        products = self.of(candidates) @ (self.of(purchases.items).mT @ weights)
        return torch.stack([products, weights.sum(1, keepdim=True).expand_as(products)], 2)

    def facts(self, purchases: Purchases, candidates: Tensor) -> Tensor:
        return torch.stack([self.of(candidates) @ self.default, self.biases(candidates)], 2)

    def logits(self, evidence: CandidateSignals) -> Tensor:
        (pooled, weight), (default, bias) = evidence.sums[..., 0].unbind(2), evidence.facts.unbind(2)
        return (pooled + default) / (weight.clamp(min=0) + 1) + bias

    def item_vectors(self) -> Tensor:
        return normalize(self.vectors.detach(), dim=1)
