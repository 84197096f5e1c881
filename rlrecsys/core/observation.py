"""What a policy sees and what it answers, for logs, simulators, evaluation and HTTP alike.

Shapes: B users, T past steps, K slots, C candidates, P pages. Items are numbered from 0.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from rlrecsys.core.batch import Batch

NO_ITEM = -1
"""Pads `items`, and fills a slot for which no allowed candidate is left."""

OUTSIDE_LIST = -1
"""The position of an item that was consumed without being shown in a list."""


@dataclass
class History(Batch):
    """Past steps, oldest first and padded on the left. A step is an impression, a basket, or one item."""

    items: Tensor  # [B, T, K] long
    clicks: Tensor  # [B, T, K] bool
    rewards: Tensor  # [B, T, K] float, in the objective's units
    positions: Tensor  # [B, T, K] long, from 0
    ends: Tensor  # [B, T] bool: the visit ended after this step
    context: Tensor | None = None  # [B, T, F] float: as it was at each step, where a log records one
    times: Tensor | None = None  # [B, T] double: as in `Sequences`, where the steps come from a log

    @classmethod
    def empty(cls, users: int, device: torch.device | None = None) -> Self:
        items = torch.zeros((users, 0, 1), dtype=torch.long, device=device)
        return cls(items, items.bool(), items.float(), items, items[..., 0].bool())

    @property
    def shown(self) -> Tensor:
        return self.items != NO_ITEM

    @property
    def listed(self) -> Tensor:
        return self.shown & (self.positions != OUTSIDE_LIST)

    def last(self, steps: int) -> Self:
        return self[:, -steps:]

    def followed_by(self, later: Self) -> Self:
        slots = max(self.items.shape[2], later.items.shape[2])
        first, second = self._widened(slots), later._widened(slots)
        vars(first).update({name: None for name, value in vars(second).items() if value is None})
        return first.map(lambda old, new: torch.cat([old, new], 1), second)

    def _widened(self, slots: int) -> Self:
        extra = (0, slots - self.items.shape[2])
        others = {name: pad(getattr(self, name), extra) for name in ("clicks", "rewards", "positions")}
        return replace(self, items=pad(self.items, extra, value=NO_ITEM), **others)


@dataclass
class Observation(Batch):
    """A batch of users, each waiting for a slate."""

    mask: Tensor  # [B, C] bool: the candidates that may be shown
    context: Tensor  # [B, F] float; F may be 0
    history: History | None = None
    candidates: Tensor | None = None  # [B, C] long; None stands for items 0 to C - 1
    candidate_features: Tensor | None = None  # [B, C, D] float
    candidate_groups: Tensor | None = None  # [B, C] long: items of one group are of one kind, such as a topic
    # What a supervised model expects of each candidate. Agents learn long-term value on top of these.
    click_chances: Tensor | None = None  # [B, C] float: of a click, were it shown alone
    click_values: Tensor | None = None  # [B, C] float: the reward of that click
    long_term_values: Tensor | None = None  # [B, C] float: the log of a factor for what it does to the visit
    candidate_scores: Tensor | None = None  # [B, C] float: the policy's own, where its retrieval has them
    times: Tensor | None = None  # [B] double: the present in epoch seconds, where the log has a clock
    state: Any = None  # what the policy's `follow` made of `history`, where that is at hand
    exit_hazards: Tensor | None = None  # [B, C] float: what showing it adds to the log-odds of leaving
    shown_effects: Tensor | None = None  # [B, C, 3] float: and to those of a return and of later clicks
    hidden: Tensor | None = None  # [B, H] float: what only a simulator knows, for a critic to read
    # In a chain of pages:
    pages: Tensor | None = None  # [B] long: the page that is asking
    recent: Tensor | None = None  # [B, M] long: what was clicked at each of the last steps, or NO_ITEM
    moves: Tensor | None = None  # [B, 1 + C, P + 1] logits of each next page and of leaving; row 0 is a skip

    @property
    def candidate_items(self) -> Tensor:
        if self.candidates is None:
            return torch.arange(self.mask.shape[1], device=self.mask.device).expand_as(self.mask)
        return self.candidates

    def emptied(self) -> "Observation":
        """As many rows, with nothing in them."""
        return Observation(self.mask[..., :0], self.context[..., :0])

    def of_candidates(self, table: Tensor) -> Tensor:
        """The entries of a `table` by item: [B, C], or [C] where everyone has the same candidates."""
        return table[: self.mask.shape[1]] if self.candidates is None else table.take(self.candidates)

    def choices_of(self, items: Tensor) -> Tensor:
        """The inverse of `items_at`."""
        if self.candidates is None:
            return items
        places = (items[..., None] == self.candidates[:, None]).max(2).indices
        return places.where(items != NO_ITEM, NO_ITEM)

    def items_at(self, choices: Tensor) -> Tensor:
        """The items behind candidate numbers [B, K]."""
        if self.candidates is None:
            return choices
        return self.candidates.gather(1, choices.clamp(min=0)).where(choices != NO_ITEM, NO_ITEM)


@dataclass
class Slates(Batch):
    """One ordered list per user. Slots that could not be filled come last and hold NO_ITEM."""

    choices: Tensor  # [B, K] long: candidate numbers, all different
    scores: Tensor  # [B, K] float
    propensities: Tensor  # [B, K] float: the chance of this choice in this slot, given the earlier slots
