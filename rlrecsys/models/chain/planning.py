"""Dynamic programming over slates, for users who take at most one item."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from rlrecsys.core.policy import MASKED

ROUNDS, TOLERANCE = 300, 1e-5


@dataclass
class Plan:
    """The best that can be done in each state [...]."""

    values: Tensor  # [...]
    worths: Tensor  # [..., N] of a click on each item, now and later
    if_skipped: Tensor  # [...]
    scores: Tensor  # [..., N] the best slate holds the highest, in order


def plan(odds: Tensor, slots: Tensor, backup: Callable[[Tensor], tuple[Tensor, Tensor]]) -> Plan:
    """Value iteration. `backup` turns values into the worth of each click [..., N] and of a skip [...].

    An item's `odds` [..., N] against no click are 0 where it may not be shown, and `slots` [..., K] scale
    them. A slate beats the value z just if the top K by odds × (worth − z) does (Dinkelbach), so none is
    ever enumerated.
    """
    values = odds.new_zeros(odds.shape[:-1])
    for _ in range(ROUNDS):
        worths, if_skipped = backup(values)
        scores = (odds * (worths - values[..., None])).masked_fill(odds == 0, MASKED)
        best = scores.topk(min(slots.shape[-1], odds.shape[-1])).indices
        shown = odds.gather(-1, best) * slots[..., : best.shape[-1]]
        earned = if_skipped + (shown * worths.expand_as(odds).gather(-1, best)).sum(-1)
        values, before = earned / (1 + shown.sum(-1)), values
        if torch.allclose(values, before, rtol=TOLERANCE):
            break
    return Plan(values, worths, if_skipped, scores)
