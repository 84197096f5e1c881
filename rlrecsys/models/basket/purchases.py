"""What users have bought, as one flat list each, since baskets differ too much in size to be padded.

Shapes: B users, L purchases, T baskets, M candidates, N items.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import NO_ITEM, History
from rlrecsys.core.sequences import Sequences, ranges

LONGEST = 2048
"""Older purchases than the last so many are forgotten."""

LATEST_BASKETS = 20

CHUNK, SHORTEST = 4096, 16
"""Purchases that are compared with their candidates at once, and the least that a user counts for."""


@dataclass
class Purchases(Batch):
    """Newest first, and padded on the right."""

    items: Tensor  # [B, L] long
    ages: Tensor  # [B, L] long: how many baskets came after its own
    sizes: Tensor  # [B, L] float: of its basket
    times: Tensor  # [B, L] double: NaN where unknown

    @classmethod
    def of(cls, history: History) -> Self:
        shown = history.shown
        owners, steps, _ = shown.nonzero().unbind(1)
        times = torch.full(shown.shape[:2], torch.nan) if history.times is None else history.times
        ages, sizes = shown.shape[1] - 1 - steps, shown.sum(2)[owners, steps]
        return cls(history.items[shown], ages, sizes, times[owners, steps])._dealt(owners, len(shown))

    @classmethod
    def before(cls, log: Sequences, steps: Tensor, memory: int, users: Tensor | None = None) -> Self:
        """The `memory` baskets before each of `steps`. Name their `users` if a step is one past the last."""
        owners, rows = ranges(*_rows_before(log, steps, memory, users))
        baskets = log.row_steps[rows]
        sizes = log.row_offsets[baskets + 1] - log.row_offsets[baskets]
        flat = cls(log.items[rows], steps[owners] - 1 - baskets, sizes, log.times[baskets])
        return flat._dealt(owners, len(steps))

    def _dealt(self, owners: Tensor, users: int) -> Self:
        """From flat tensors that list each owner's purchases, oldest first."""
        counts = owners.bincount(minlength=users)
        places = torch.arange(min(LONGEST, max(1, int(counts.max()))))
        entries = (counts.cumsum(0)[:, None] - 1 - places).where(places < counts[:, None], -1)
        return type(self)(
            pad(self.items, (0, 1), value=NO_ITEM)[entries],
            pad(self.ages, (0, 1))[entries],
            pad(self.sizes.float(), (0, 1), value=1)[entries],
            pad(self.times.double(), (0, 1), value=torch.nan)[entries],
        )

    @property
    def present(self) -> Tensor:
        return self.items != NO_ITEM

    @property
    def basket_counts(self) -> Tensor:
        return ((self.ages + 1) * self.present).amax(1)

    def latest(self, count: int) -> Self:
        """At most `count`, of the latest baskets. Those are sets, so their items are sorted."""
        recent = replace(self, items=self.items.where(self.ages < LATEST_BASKETS, NO_ITEM))
        order = ((self.ages << 32) + self.items).where(recent.present, 2**62).argsort(1)[:, :count]
        return recent.map(lambda tensor: tensor.gather(1, order))

    def padded(self, count: int) -> Self:
        extra = (0, count - self.items.shape[1])
        widened = self.map(lambda tensor: pad(tensor, extra))
        return replace(
            widened, items=pad(self.items, extra, value=NO_ITEM), sizes=pad(self.sizes, extra, value=1)
        )

    def totals(self, weights: Tensor, items: int) -> Tensor:
        """`weights` [B, L] summed for each item [B, N]."""
        empty = torch.zeros((len(self), items), dtype=weights.dtype)
        return empty.scatter_add_(1, self.items.clamp(min=0), weights * self.present)

    def chunks(self) -> Iterator[tuple[Tensor, Self]]:
        """Rows of like length together, without the padding that none of them needs."""
        lengths = self.present.sum(1)
        for rows in _alike(lengths):
            yield rows, self[rows, : max(1, int(lengths[rows[-1]]))]


def in_baskets(ages: Tensor, present: Tensor) -> Tensor:
    """Which purchases [B, L] lie in each basket [B, T, L], counted from each user's oldest."""
    numbers = (ages * present).amax(1, keepdim=True) - ages
    baskets = torch.arange(int((numbers * present).max()) + 1, device=ages.device)
    return ((numbers[:, None] == baskets[:, None]) & present[:, None]).float()


def history_lengths(log: Sequences, steps: Tensor, memory: int) -> Tensor:
    first, stop = _rows_before(log, steps, memory)
    return stop - first


def histories(log: Sequences, steps: Tensor, memory: int) -> Iterator[tuple[Tensor, Purchases]]:
    """Some of `steps` at a time, with what was bought before each."""
    for rows in _alike(history_lengths(log, steps, memory)):
        yield steps[rows], Purchases.before(log, steps[rows], memory)


def basket_items(log: Sequences, steps: Tensor) -> Tensor:
    """The whole of each basket [B, S], padded with NO_ITEM."""
    firsts, stops = log.row_offsets[steps], log.row_offsets[steps + 1]
    rows = firsts[:, None] + torch.arange(int((stops - firsts).max()))
    return log.items[rows.clamp(max=len(log.items) - 1)].where(rows < stops[:, None], NO_ITEM)


def basket_shares(log: Sequences, steps: Tensor, candidates: Tensor) -> Tensor:
    """What part of each basket its candidates [B, M] are: 0, or one over its size. That is their recall."""
    bought = basket_items(log, steps)
    hits = (candidates[..., None] == bought[:, None]).any(2) & (candidates != NO_ITEM)
    return hits / (bought != NO_ITEM).sum(1, keepdim=True)


def _rows_before(
    log: Sequences, steps: Tensor, memory: int, users: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    firsts = log.step_offsets[log.step_users[steps] if users is None else users]
    return log.row_offsets[firsts.maximum(steps - memory)], log.row_offsets[steps]


def _alike(lengths: Tensor) -> tuple[Tensor, ...]:
    lengths, order = lengths.sort(stable=True)
    chunks = lengths.clamp(min=SHORTEST).cumsum(0) // CHUNK
    return order.split(chunks.unique_consecutive(return_counts=True)[1].tolist()) if len(order) else ()
