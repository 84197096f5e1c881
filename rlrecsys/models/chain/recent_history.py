"""The memory that all pages share: where the last steps were, and what was taken there."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, one_hot

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import NO_ITEM, History
from rlrecsys.models.chain.shape import ChainShape

LENGTH = 12
FADING = [[3.0, 0.0, 1.0], [0.0, 0.35, 1.0], [0.0, 0.05, 0.3]]
"""How each trace starts out fading: with later clicks, with later steps, and once the visit is over."""
TRACES = len(FADING)


@dataclass
class RecentHistory(Batch):
    """One entry for each step [..., M], oldest first."""

    items: Tensor  # long: the click that paid most, or NO_ITEM
    pages: Tensor  # long: P where it is not known
    bought: Tensor  # bool
    ends: Tensor  # bool: the visit ended here. So does all padding

    @classmethod
    def of(cls, steps: History, shape: ChainShape) -> Self:
        nowhere = torch.full_like(steps.items[..., 0], len(shape.pages))
        present = steps.shown.any(-1)
        pages = nowhere if steps.context is None else shape.pages_in(steps.context).where(present, nowhere)
        main = steps.rewards.masked_fill(~steps.clicks, -torch.inf).argmax(-1, keepdim=True)
        items = steps.items.where(steps.clicks, NO_ITEM).gather(-1, main)[..., 0]
        return cls(
            items.clamp(max=shape.items), pages, purchases(steps, pages, shape).any(-1), steps.ends | ~present
        )

    @classmethod
    def blank(cls, users: int, shape: ChainShape) -> Self:
        items = torch.full((users, LENGTH), NO_ITEM)
        return cls(items, torch.full_like(items, len(shape.pages)), items != NO_ITEM, items == NO_ITEM)

    def windows(self, later: Self) -> Self:
        """The history [B, M] before each of the `later` steps [B, T], and after the last: [B, T + 1, M]."""
        return self.map(lambda old, new: torch.cat([old, new], 1).unfold(1, LENGTH, 1), later)


def purchases(steps: History, pages: Tensor, shape: ChainShape) -> Tensor:
    """The clicks [..., K] that paid more than a mere click does on their `pages` [...]."""
    known = pages < len(shape.pages)
    plain = shape.of_pages("plain_reward", pages * known) + 1e-4 * shape.reward_scale
    return steps.clicks & known[..., None] & (steps.rewards > plain[..., None])


def purchase_sizes(steps: History, pages: Tensor, shape: ChainShape) -> Tensor:
    """What each slot paid beyond a mere click [n, K], in units of `reward_scale`."""
    return (steps.rewards - shape.of_pages("plain_reward", pages)[:, None]) / shape.reward_scale


@dataclass
class Recall(Batch):
    items: Tensor  # [B, M] long
    weights: Tensor  # [B, TRACES, M]
    traces: Tensor  # [B, TRACES, D] weighted sums of the clicked items' vectors
    facts: Tensor  # [B, n]


class HistoryReader(nn.Module):
    """Sums the clicked items' vectors three ways: the last one, the recent ones, and all.

    A recurrent net could learn as much, but only from far more visits.
    """

    def __init__(self, pages: int) -> None:
        super().__init__()
        self.fading = nn.Parameter(torch.tensor(FADING))
        self.emphasis = nn.Parameter(torch.zeros(2 * (pages + 1), TRACES))  # by page, clicked or bought
        self.pages, self.fact_size = pages, 2 * TRACES + 3 * (pages + 1) + 4

    def forward(self, recent: RecentHistory, vectors: Tensor) -> Recall:
        clicked = recent.items != NO_ITEM
        this_visit = _from_end(recent.ends) == 0
        ages = torch.arange(LENGTH - 1, -1, -1, device=clicked.device).expand_as(clicked)
        distances = torch.stack([_from_end(clicked) - clicked.long(), ages, ~this_visit], 2).float()
        logs = embedding(2 * recent.pages + recent.bought, self.emphasis) - distances @ self.fading.abs().T
        weights = (logs.clamp(-12, 2).exp() * clicked[..., None]).mT
        crossed = one_hot(recent.pages, self.pages + 1) * this_visit[..., None]
        facts = [
            weights.sum(2),
            (weights * recent.bought[:, None]).sum(2),
            crossed[:, -1],
            crossed.sum(1).log1p(),
            (crossed * clicked[..., None]).sum(1).log1p(),
            (clicked & this_visit)[:, -3:],
            ~this_visit[:, -1:],
        ]
        traces = weights @ embedding(recent.items.clamp(min=0), vectors)
        return Recall(recent.items, weights, traces, torch.cat(facts, 1))


def _from_end(flags: Tensor) -> Tensor:
    """How many of `flags` [B, M] are set, from each entry on."""
    return flags.flip(1).cumsum(1).flip(1)
