"""Scores that cover part of the catalogue. A simulator offers fewer items, and a grown catalogue more."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from rlrecsys.core.observation import Slates
from rlrecsys.core.policy import top_slates


def resized(tensor: Tensor, items: int, filler: float = 0) -> Tensor:
    """Cut or padded to a column for each of so many `items`."""
    return pad(tensor, (0, items - tensor.shape[-1]), value=filler)


def in_tiers(scores: Tensor, first: Tensor, others: Tensor) -> Tensor:
    """`scores` [B, N] where `first` holds, and below all of those the rest, in the order of `others`."""
    lowest = scores.where(first, 0).amin(1, keepdim=True)
    return scores.where(first, lowest - 1 + others - others.amax(-1, keepdim=True))


def best_slates(scores: Tensor, mask: Tensor, k: int) -> Slates:
    """Items that have no column in `scores` rank last, in their own order."""
    scores = scores[:, : mask.shape[1]]
    unscored = mask.shape[1] - scores.shape[1]
    last = scores.amin(1, keepdim=True) - 1 - torch.arange(unscored) / mask.shape[1]
    return top_slates(torch.cat([scores, last], 1), mask, k)
