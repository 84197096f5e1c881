"""The best slate, given what each candidate is worth when clicked and when merely shown."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rlrecsys.agents.agent import Layout
from rlrecsys.agents.nn.layers import at
from rlrecsys.agents.nn.slots import fill_slots
from rlrecsys.core.observation import NO_ITEM, Slates
from rlrecsys.core.policy import MASKED, top_slates
from rlrecsys.core.top_k import top_k


@dataclass
class Worths:
    logits: Tensor  # [B, C] of a click on each candidate, were it shown alone
    later: Tensor  # [B, C] what that click adds to the rest of the episode
    shown: Tensor | None  # [B, C] what merely showing it adds
    crowding: Tensor  # [B, C] what a second click in its group and in the same slate adds
    groups: Tensor  # [B, C]
    values: Tensor  # [B, C] the click's own reward
    scale: Tensor  # [B, 1] the root of the state's value, so that the network's outputs stay near 1


def best_slates(worths: Worths, mask: Tensor, layout: Layout, k: int) -> Slates:
    gains, shown, size = worths.values + worths.later, worths.shown, layout.slate_size
    if layout.several_clicks:
        return _for_several_clicks(worths, gains, mask, k)
    odds = worths.logits.clamp(max=8).exp() * mask
    if shown is None:
        return _by_dinkelbach(odds, gains, mask, size, k)

    terms = torch.stack([odds, odds * gains, shown], 2)

    def worth(slates: Slates) -> Tensor:
        choices = slates.choices[:, :size]
        mass, total, showing = (at(terms, choices) * (choices != NO_ITEM)[..., None]).sum(1).split(1, 1)
        return total / (1 + mass) + showing

    # With a cost of showing, no one order of the items is sure to give the best slate.
    one = _by_dinkelbach(odds, gains, mask, size, max(k, size), shown)
    other = _greedily(odds, gains, mask, max(k, size), shown)
    better = worth(one) > worth(other) - 1e-4  # or rounding would choose between two orders of one set
    pairs = zip(vars(one).values(), vars(other).values(), strict=True)
    return Slates(*(torch.where(better, *pair)[:, :k] for pair in pairs))


def _by_dinkelbach(
    odds: Tensor, gains: Tensor, mask: Tensor, size: int, k: int, shown: Tensor | float = 0
) -> Slates:
    """Each item counts for what it has over the slate's value."""
    worths = odds * gains
    scores = worths / (1 + odds) + shown
    for _ in range(3):
        best = top_k(scores, mask, min(size, mask.shape[1]), MASKED)[1]  # the forbidden have odds of 0
        mass = 1 + odds.gather(1, best).sum(1, keepdim=True)
        scores = odds * (gains - worths.gather(1, best).sum(1, keepdim=True) / mass) / mass + shown
    return top_slates(scores, mask, k)


def _greedily(odds: Tensor, gains: Tensor, mask: Tensor, k: int, shown: Tensor) -> Slates:
    worths, mass, total = odds * gains, torch.ones_like(odds[:, :1]), torch.zeros_like(odds[:, :1])

    def added(slot: int, last: Tensor) -> Tensor:
        nonlocal mass, total
        if slot:
            mass, total = mass + odds.gather(1, last), total + worths.gather(1, last)
        return odds * (gains - total / mass) / (mass + odds) + shown

    return fill_slots(added, mask, k)


def _for_several_clicks(worths: Worths, gains: Tensor, mask: Tensor, k: int) -> Slates:
    chances = worths.logits.sigmoid() * mask
    crowded, shown = torch.zeros_like(chances), 0 if worths.shown is None else worths.shown

    def added(slot: int, last: Tensor) -> Tensor:
        if slot:
            crowded.add_(at(chances, last) * (at(worths.groups, last) == worths.groups))
        return chances * (gains + worths.crowding * crowded) + shown

    return fill_slots(added, mask, k)
