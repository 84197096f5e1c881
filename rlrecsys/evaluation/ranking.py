"""Held-out ranking: is what the user took next near the top of the whole catalogue?"""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.core.observation import NO_ITEM
from rlrecsys.core.seeding import generator_for
from rlrecsys.core.sequences import Sequences
from rlrecsys.data.encoder import LogEncoder
from rlrecsys.evaluation.moments import Moments
from rlrecsys.evaluation.results import Comparison

CUTOFF = 10


def ranking_metrics(ranked: Tensor, truth: Tensor) -> dict[str, Tensor]:
    """For lists [B, k] against the items really taken [B, M], both padded with NO_ITEM."""
    k = ranked.shape[1]
    hits = ((ranked[..., None] == truth[:, None]).any(2) & (ranked != NO_ITEM)).float()
    relevant = (truth != NO_ITEM).sum(1)
    discounts = 1 / torch.arange(2, k + 2).log2()
    return {
        f"NDCG@{k}": hits @ discounts / discounts.cumsum(0)[relevant.clamp(max=k) - 1],
        f"HR@{k}": hits.amax(1),
        f"recall@{k}": hits.sum(1) / relevant,
        f"precision@{k}": hits.mean(1),
    }


@dataclass(frozen=True)
class HeldOut:
    """Steps with a click, each to be predicted from all that the user did before it."""

    sequences: Sequences
    encoder: LogEncoder
    steps: Tensor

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
    def moments(self) -> Moments:
        return Moments.before(self.steps, self.sequences, self.encoder)

    def score(self, policy: ShippedPolicy) -> dict[str, Tensor]:
        taken = self.sequences.history(self.steps[:, None])[:, 0]
        return ranking_metrics(self.moments.slates(policy, CUTOFF), taken.items.where(taken.clicks, NO_ITEM))

    def compare(self, policies: Mapping[str, ShippedPolicy], baseline: str) -> Comparison:
        users = self.sequences.step_users[self.steps]
        method = (
            f"{len(self.steps):,} held-out steps with a click, of {len(users.unique()):,} users. "
            f"All {'' if self.encoder.repeats else 'unseen '}items are ranked."
        )
        scores = {name: dict(list(self.score(policy).items())[:2]) for name, policy in policies.items()}
        return Comparison.of("The next click", "held-out", method, scores, baseline, users)
