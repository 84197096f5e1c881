"""A recommender whose view of a history is a sum over its purchases, so that any can be taken out again."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import NO_ITEM
from rlrecsys.core.policy import MASKED, top_slates
from rlrecsys.core.sequences import Sequences
from rlrecsys.models.basket.purchases import Purchases


@dataclass
class CandidateSignals(Batch):
    """All that is known for or against each of M candidates."""

    sums: Tensor  # [B, M, J, W]: over purchases, each of J links to the candidate × each of W weights
    facts: Tensor  # [B, M, F]: of the candidate and the user, which no mask changes

    def without(self, masked: Tensor, links: Tensor, weights: Tensor) -> "CandidateSignals":
        """As if the purchases `masked` [B, M, L] had not been made."""
        taken_out = (links * masked[:, :, None]).flatten(1, 2) @ weights
        return CandidateSignals(self.sums - taken_out.view_as(self.sums), self.facts)


@dataclass
class Shortlist(Batch):
    items: Tensor  # [B, M] long, or NO_ITEM
    evidence: CandidateSignals
    rest: Tensor  # [B, N] below 0: the order of the whole catalogue, before the list is scored


class BasketScorer(nn.Module, ABC):
    item_count: int
    shortlist_size: int

    @abstractmethod
    def rough_scores(self, purchases: Purchases, mask: Tensor) -> Tensor:
        """Logits for the whole catalogue [B, N], by which candidates are recalled."""

    @abstractmethod
    def pooled(self, purchases: Purchases, candidates: Tensor, weights: Tensor) -> Tensor:
        """Over the purchases, the sum of each link to a candidate × each weight [B, M, J, W]."""

    @abstractmethod
    def weights(self, purchases: Purchases) -> Tensor:
        """How much each purchase counts [B, L, W]; 0 for padding."""

    @abstractmethod
    def facts(self, purchases: Purchases, candidates: Tensor) -> Tensor: ...

    @abstractmethod
    def logits(self, evidence: CandidateSignals) -> Tensor:
        """[B, M]. Their softmax is the share of the next basket that each candidate is expected to be."""

    @abstractmethod
    def item_vectors(self) -> Tensor:
        """[N, D], close together for items that go together."""

    def as_of(self, log: Sequences, known: Tensor) -> Self:
        """This model, with whatever statistics it keeps taken from the `known` baskets alone."""
        return self

    def links(self, purchases: Purchases, candidates: Tensor) -> Tensor:
        """How each purchase by itself is linked to each candidate [B, M, J, L]."""
        return self.pooled(purchases, candidates, purchases.present.float().diag_embed())

    def evidence(self, purchases: Purchases, candidates: Tensor) -> CandidateSignals:
        sums = self.pooled(purchases, candidates, self.weights(purchases))
        return CandidateSignals(sums, self.facts(purchases, candidates))

    def shortlist(self, purchases: Purchases, mask: Tensor | None = None, at_least: int = 0) -> Shortlist:
        """Among the items that `mask` allows, by default all."""
        if mask is None:
            mask = torch.ones((), dtype=torch.bool).expand(len(purchases), self.item_count)
        rough = self.rough_scores(purchases, mask)
        items = top_slates(rough, mask, min(mask.shape[1], max(self.shortlist_size, at_least))).choices
        return Shortlist(items, self.evidence(purchases, items.clamp(min=0)), logsigmoid(rough - 10))

    def shares(self, shortlist: Shortlist) -> Tensor:
        return self.logits(shortlist.evidence).masked_fill(shortlist.items == NO_ITEM, MASKED).softmax(1)


def placed(scores: Tensor, items: Tensor, rest: Tensor) -> Tensor:
    """`rest` [B, N], with `scores` for `items` [B, M]."""
    widened = torch.cat([rest, rest[:, :1]], 1)  # NO_ITEM lands in the extra column
    return widened.scatter_(1, items.where(items != NO_ITEM, rest.shape[1]), scores)[:, :-1]
