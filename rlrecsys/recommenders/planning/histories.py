"""What each user consumed, in order: from a log when fitting, and from a history when answering."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from rlrecsys.core.errors import InputError
from rlrecsys.core.observation import NO_ITEM, History
from rlrecsys.data.splits import Part
from rlrecsys.recommenders.clicks import Clicks

if TYPE_CHECKING:
    from rlrecsys.data.dataset import Dataset

MEMORY = 30
"""The past steps in which a planner looks for consumed items."""

MAX_COUNTS = 60_000_000
"""Clicks × the numbers kept for each."""

PRIOR_CLICKS = 10
"""An item's own average counts in full only once it has many more clicks than this."""


@dataclass(frozen=True)
class LoggedHistories:
    """R clicks, by user and then in time order."""

    items: Tensor  # [R] long
    rewards: Tensor  # [R] float
    users: Tensor  # [R] long
    steps: Tensor  # [R] long
    stays: Tensor  # [R] float: 0 for the last click of a visit that is known to have ended

    @classmethod
    def of(cls, dataset: "Dataset", upto: Part, counts_a_click: int = 1) -> Self:
        log = dataset.sequences
        rows = Clicks.among(dataset, dataset.parts <= upto).rows
        if not len(rows):
            raise InputError("no training row was clicked. Use a longer log, or another --split.")
        if len(rows) > (most := MAX_COUNTS // counts_a_click):
            raise InputError(
                f"with these settings the method takes {most:,} clicks, and the log has {len(rows):,}. "
                "Keep fewer users with --set data.max_rows=N, or choose another --algo."
            )
        steps, last_steps = log.row_steps[rows], log.ends.nonzero()[:, 0]
        visits = torch.searchsorted(last_steps, steps)
        left = (visits.diff(append=torch.tensor([-1])) != 0) & dataset.leave_known(upto)[last_steps[visits]]
        return cls(log.items[rows], log.rewards[rows], log.step_users[steps], steps, (~left).float())

    def __len__(self) -> int:
        return len(self.items)

    def windows(self, length: int, stops: Tensor, users: Tensor) -> Tensor:
        """The items [B, length] of each user's clicks numbered below `stops`, padded on the left."""
        clicks = stops[:, None] + torch.arange(-length, 0)
        own = (clicks >= 0) & (self.users[clicks.clamp(min=0)] == users[:, None])
        return self.items[clicks.clamp(min=0)].where(own, NO_ITEM)

    def before(self, length: int) -> Tensor:
        return self.windows(length, torch.arange(len(self)), self.users)

    def after(self, length: int) -> Tensor:
        return self.windows(length, torch.arange(len(self)) + 1, self.users)

    def ahead(self, reach: int, decay: float) -> tuple[Tensor, Tensor, Tensor]:
        """Each click, a click of that user g < `reach` later, and decay ** g. The R with g = 0 come first."""
        gaps = torch.arange(reach)[:, None]
        later = torch.arange(len(self)) + gaps
        gaps, origins = (pad(self.users, (0, reach), value=-1)[later] == self.users).nonzero().T
        return origins, origins + gaps, decay ** gaps.float()


def item_means(items: Tensor, values: Tensor, count: int) -> Tensor:
    """The mean of `values` for each of `count` items, drawn towards the mean of all where there are few."""
    sums, sizes = items.bincount(values.double(), count), items.bincount(minlength=count)
    return ((sums + PRIOR_CLICKS * values.double().mean()) / (sizes + PRIOR_CLICKS)).float()


def latest(values: Tensor, kept: Tensor, length: int, blank: float) -> Tensor:
    """The last `length` of a history's `values` [B, T, K] that are `kept`, padded on the left."""
    values, kept = pad(values.flatten(1), (length, 0)), pad(kept.flatten(1), (length, 0))
    places = kept.char().argsort(dim=1, stable=True)[:, -length:]
    return values.gather(1, places).masked_fill(~kept.gather(1, places), blank)


def recent_items(history: History | None, length: int, known: int) -> Tensor:
    """The last items consumed [B, length], of the first `known` in the catalogue."""
    assert history is not None
    return latest(history.items, history.clicks & (history.items < known), length, NO_ITEM)
