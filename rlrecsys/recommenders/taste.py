"""A small embedding model of the next item: f(u, i) = e_u · e_i + b_i, with e_u read from a history."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout, embedding, pad

from rlrecsys.core.policy import MASKED
from rlrecsys.recommenders.histories import DECAYS, recency

BATCH, NEGATIVES = 512, 2048
FEWEST_UPDATES, MOST_UPDATES = 60, 3000
TRACKED_ITEMS = 10_000
"""Fitting looks up what was allowed among only so many of the commonest items, which bounds its cost."""


class Taste(nn.Module):
    """The first nodes are the items. A graph may embed other things beside them."""

    def __init__(self, nodes: int, width: int, context_size: int = 0) -> None:
        super().__init__()
        self.vectors = nn.Parameter(torch.randn(nodes, width) / 10)
        self.bias = nn.Parameter(torch.zeros(nodes))
        self.from_past = nn.Parameter(torch.eye(width).repeat(len(DECAYS), 1))
        self.from_context = nn.Parameter(torch.zeros(context_size, width))

    def user(self, past: Tensor, context: Tensor | None = None) -> Tensor:
        """e_u [B, D], from the latest items [B, T]."""
        means = (recency(past) @ embedding(past.clamp(min=0), self.vectors)).flatten(1)
        user = dropout(means, 0.2, self.training) @ self.from_past
        return user if context is None else user + context @ self.from_context

    def scores(self, queries: Tensor, items: int) -> Tensor:
        """Of the first `items` nodes [B, items]."""
        return torch.addmm(self.bias[:items], queries, self.vectors[:items].T)

    def loss(self, queries: Tensor, targets: Tensor, nodes: int, barred: Tensor) -> Tensor:
        """Softmax over the first `nodes`, or a sample where they are many, less those `barred` [B, C]."""
        others = torch.arange(nodes) if nodes <= NEGATIVES else torch.randint(nodes, (NEGATIVES,))
        rivals = torch.addmm(
            self.bias[others] + math.log(nodes / len(others)), queries, self.vectors[others].T
        )
        barred = pad(barred, (0, 1))[:, others.clamp(max=barred.shape[1])]
        rivals = rivals.masked_fill(barred | (others == targets[:, None]), MASKED)
        right = (queries * self.vectors[targets]).sum(1) + self.bias[targets]
        return cross_entropy(torch.cat([right[:, None], rivals], 1), torch.zeros_like(targets))

    def start_from(self, counts: Tensor) -> None:
        """At the items' popularity, which gradient steps would take long to reach."""
        self.bias.data[: len(counts)] = (1 + counts).log() - (1 + counts).log().mean()


def updates_for(examples: int, epochs: float) -> int:
    return min(MOST_UPDATES, max(FEWEST_UPDATES, round(epochs * examples / BATCH)))
