"""Scores that cover part of the catalogue. A simulator offers fewer items, and a grown catalogue more."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from rlrecsys.core.observation import Slates
from rlrecsys.core.policy import top_slates

TIE_BREAK = 1e-6
"""So that sorting by score gives the list again."""


def resized(tensor: Tensor, items: int, filler: float = 0) -> Tensor:
    """Cut or padded to a column for each of so many `items`."""
    return pad(tensor, (0, items - tensor.shape[-1]), value=filler)


def in_tiers(scores: Tensor, first: Tensor, others: Tensor) -> Tensor:
    """`scores` [B, N] where `first` holds, and below all of those the rest, in the order of `others`."""
    lowest = scores.where(first, 0).amin(1, keepdim=True)
    return scores.where(first, lowest - 1 + others - others.amax(-1, keepdim=True))


def in_order(values: Tensor, filled: Tensor, chosen: int) -> Tensor:
    """Positive `values` [B, K] of a list's items, made to fall along the list, and 0 where not `filled`.

    Among the first `chosen`, items that stand against the order of their values share their mean (isotonic
    regression). A later item keeps its own value, unless that exceeds the one before.
    """
    values = values * filled
    head, places = values[:, :chosen].double(), torch.arange(values.shape[1])
    sums, spans = pad(head.cumsum(1), (1, 0)), 1 + places[:chosen] - places[:chosen, None]
    means = (sums[:, None, 1:] - sums[:, :-1, None]) / spans.clamp(min=1)  # from each row to each column
    highest = means.flip(2).cummax(2).values.flip(2)
    pooled = highest.masked_fill(spans < 1, torch.inf).amin(1).float()
    falling = torch.cat([pooled, values[:, chosen:]], 1).cummin(1).values
    return falling * (1 - TIE_BREAK) ** places * filled


def best_slates(scores: Tensor, mask: Tensor, k: int) -> Slates:
    """Items that have no column in `scores` rank last, in their own order."""
    scores = scores[:, : mask.shape[1]]
    unscored = mask.shape[1] - scores.shape[1]
    last = scores.amin(1, keepdim=True) - 1 - torch.arange(unscored) / mask.shape[1]
    return top_slates(torch.cat([scores, last], 1), mask, k)
