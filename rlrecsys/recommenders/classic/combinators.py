"""Four ways to make one ranking of two. Scores are [B, N], and `mask` marks the allowed items."""

import torch
from torch import Tensor

from rlrecsys.core.policy import MASKED


def weighted(first: Tensor, second: Tensor, weight: float) -> Tensor:
    """On one scale, with the share `weight` for the second."""
    return torch.lerp(_standardised(first), _standardised(second), weight)


def switching(first: Tensor, second: Tensor, to_second: Tensor) -> Tensor:
    return second.where(to_second[:, None], first)


def mixed(first: Tensor, second: Tensor, mask: Tensor) -> Tensor:
    """The two lists take turns, and an item stands where it first appears."""
    return 1 / (1 + torch.minimum(2 * _ranks(first, mask), 2 * _ranks(second, mask) + 1))


def cascade(first: Tensor, second: Tensor, mask: Tensor, shortlist: int) -> Tensor:
    """The second orders the best of the first. Only a longer list goes on beyond them."""
    ranks = _ranks(first, mask)
    listed = mask & (ranks < shortlist)
    return 1 / (1 + _ranks(second, listed).where(listed, ranks))


def _ranks(scores: Tensor, mask: Tensor) -> Tensor:
    order = scores.masked_fill(~mask, MASKED).argsort(dim=1, descending=True, stable=True)
    return torch.empty_like(order).scatter_(1, order, torch.arange(order.shape[1]).expand_as(order))


def _standardised(scores: Tensor) -> Tensor:
    """Over the whole catalogue, so that a filter does not change the order of what it leaves."""
    deviation, mean = torch.std_mean(scores, dim=1, keepdim=True, correction=0)
    return (scores - mean) / deviation.clamp(min=1e-12)
