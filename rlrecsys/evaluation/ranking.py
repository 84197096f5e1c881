"""Held-out ranking: is what the user took next near the top of the whole catalogue?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.core.observation import NO_ITEM
from rlrecsys.core.seeding import generator_for
from rlrecsys.core.sequences import Sequences
from rlrecsys.data.decision_points import DecisionPoints
from rlrecsys.data.encoder import LogEncoder
from rlrecsys.evaluation.results import Comparison, PerUser
from rlrecsys.models.basket.purchases import basket_items

CUTOFF = 10
BASKETS_AT_ONCE = 256
"""They are padded to the largest, and the day of a till's "guest" can hold the whole catalogue."""


def ranking_metrics(ranked: Tensor, truth: Tensor) -> dict[str, Tensor]:
    """For lists [B, k] against the items really taken [B, M], both padded with NO_ITEM."""
    k = ranked.shape[1]
    hits = _hits(ranked, truth)
    relevant = (truth != NO_ITEM).sum(1)
    discounts = 1 / torch.arange(2, k + 2).log2()
    return {
        f"NDCG@{k}": hits @ discounts / discounts.cumsum(0)[relevant.clamp(max=k) - 1],
        f"HR@{k}": hits.amax(1),
        f"MRR@{k}": (hits / torch.arange(1, k + 1)).amax(1),
        f"recall@{k}": hits.sum(1) / relevant,
        f"precision@{k}": hits.mean(1),
    }


def basket_metrics(ranked: Tensor, truth: Tensor, repeats: Tensor) -> dict[str, Tensor]:
    """`repeats` [B, k] marks what the user had bought before. The last two figures add up to the first."""
    k, sizes, hits = ranked.shape[1], (truth != NO_ITEM).sum(1), _hits(ranked, truth)
    usual = ranking_metrics(ranked, truth)
    return {
        f"recall@{k}": usual[f"recall@{k}"],
        f"F1@{k}": 2 * hits.sum(1) / (k + sizes),
        f"NDCG@{k}": usual[f"NDCG@{k}"],
        f"HR@{k}": usual[f"HR@{k}"],
        "repeat recall": (hits * repeats).sum(1) / sizes,
        "new recall": (hits * ~repeats).sum(1) / sizes,
    }


def _hits(ranked: Tensor, truth: Tensor) -> Tensor:
    return ((ranked[..., None] == truth[:, None]).any(2) & (ranked != NO_ITEM)).float()


@dataclass(frozen=True)
class HeldOut:
    """Steps with a click, each to be predicted from all that the user did before it."""

    sequences: Sequences
    encoder: LogEncoder
    steps: Tensor
    cutoffs: Sequence[int] = (CUTOFF,)

    @classmethod
    def among(
        cls, sequences: Sequences, encoder: LogEncoder, targets: Tensor, limit: int = 10_000
    ) -> "HeldOut":
        """A fixed sample of at most `limit` of the steps marked in `targets` [S]."""
        clicked = torch.zeros_like(targets).index_fill(0, sequences.row_steps[sequences.clicks], True)
        steps = (targets & clicked).nonzero()[:, 0]
        sample = torch.randperm(len(steps), generator=generator_for(0, "held out"))[:limit]
        return cls(sequences, encoder, steps[sample].sort().values)

    @property
    def decision_points(self) -> DecisionPoints:
        return DecisionPoints.before(self.steps, self.sequences, self.encoder)

    def score(self, policy: ShippedPolicy, k: int | None = None) -> dict[str, Tensor]:
        """At `k`, or at each of the `cutoffs`."""
        cutoffs = [k] if k else self.cutoffs
        return self.score_at(self.decision_points.slates(policy, max(cutoffs)), cutoffs)

    def score_at(self, ranked: Tensor, cutoffs: Sequence[int]) -> dict[str, Tensor]:
        """A metric that names no cutoff is at the first."""
        scores: dict[str, Tensor] = {}
        for cutoff in cutoffs:
            scores |= self.score_lists(ranked[:, :cutoff]) | scores
        return scores

    def score_lists(self, ranked: Tensor) -> dict[str, Tensor]:
        """`ranked` [B, k] has a row for each of `steps`."""
        if self.encoder.baskets:
            whole = ranked, self.steps, self.had_before(ranked)
            parts = [
                basket_metrics(lists, basket_items(self.sequences, steps), repeats)
                for lists, steps, repeats in zip(
                    *(each.split(BASKETS_AT_ONCE) for each in whole), strict=True
                )
            ]
            return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
        taken = self.sequences.history(self.steps[:, None])[:, 0]
        return ranking_metrics(ranked, taken.items.where(taken.clicks, NO_ITEM))

    def compare(self, policies: Mapping[str, ShippedPolicy], baseline: str) -> Comparison:
        return self.comparison({name: self.score(policy) for name, policy in policies.items()}, baseline)

    def comparison(self, scores: Mapping[str, PerUser], baseline: str) -> Comparison:
        users, baskets = self.sequences.step_users[self.steps], self.encoder.baskets
        method = (
            f"{len(self.steps):,} held-out {'baskets' if baskets else 'steps with a click'}, "
            f"of {len(users.unique()):,} users. "
            f"All {'' if self.encoder.repeats else 'unseen '}items are ranked."
        )
        if baskets:
            method += (
                " Recall is the sum of its parts from items that the user had and had not bought before."
            )
            return Comparison.of("The next basket", "held-out", method, scores, baseline, users)
        scores = {
            name: {metric: values for metric, values in row.items() if not metric.startswith("precision")}
            for name, row in scores.items()
        }
        return Comparison.of("The next click", "held-out", method, scores, baseline, users)

    def had_before(self, items: Tensor) -> Tensor:
        """Which of `items` [B, k] each user had met before the step."""
        log, count = self.sequences, len(self.encoder.items)
        met, pairs = (log.step_users[log.row_steps] * count + log.items).sort(stable=True)
        asked = log.step_users[self.steps, None] * count + items
        firsts = torch.searchsorted(met, asked).clamp(max=len(met) - 1)
        return (met[firsts] == asked) & (log.row_steps[pairs[firsts]] < self.steps[:, None])
