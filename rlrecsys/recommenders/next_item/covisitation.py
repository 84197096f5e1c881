"""How often two items are clicked near each other by one user, counted in several ways."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from rlrecsys.core.observation import NO_ITEM
from rlrecsys.core.sequences import ranges
from rlrecsys.recommenders.next_item.clicks import ClickStream

WINDOW, NEIGHBOURS = 10, 200
NEXT, AFTER, BEFORE, NEAR, IN_VISIT, LATELY = KINDS = range(6)
"""Directly after; 1 / distance forwards, and backwards; anywhere in the window; in one visit; and lately."""
RECENT_SHARE = 0.15
"""For LATELY, a pair's weight falls by e with each such share of the log that has come since."""
BLOCK = 100_000
"""Clicks whose pairs are counted at once, which bounds memory."""


@dataclass(frozen=True)
class Pairs:
    """E pairs of a past click and a neighbour of its item."""

    users: Tensor  # [E] long
    ages: Tensor  # [E] long: how many clicks have come since
    neighbours: Tensor  # [E] long
    entries: Tensor  # [E] long: rows of `Covisitation.counts`


class Covisitation(nn.Module):
    """Each item's strongest neighbours, as the rows of a sparse matrix. Items past its end have none."""

    offsets: Tensor  # [N + 2] long; the last row is empty
    neighbours: Tensor  # [E] int
    counts: Tensor  # [E, KINDS] half, each divided by a power of its first item's total
    strengths: Tensor  # [E] float: one figure for the pair, by which neighbours are kept and retrieved

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("offsets", torch.zeros(0, dtype=torch.long))
        self.register_buffer("neighbours", torch.zeros(0, dtype=torch.int))
        self.register_buffer("counts", torch.zeros(0, dtype=torch.half))
        self.register_buffer("strengths", torch.zeros(0))

    @classmethod
    def of(cls, clicks: ClickStream, items: int) -> Self:
        totals = clicks.items.bincount(minlength=items)
        recency = ((clicks.times.argsort(stable=True).argsort() / len(clicks) - 1) / RECENT_SHARE).exp()
        blocks = (totals.cumsum(0) // BLOCK).unique_consecutive(return_counts=True)[1]
        sizes = [int(block.sum()) for block in totals.split(blocks.tolist())]
        parts = [
            _strongest(totals, *_counted(clicks, places, recency, items))
            for places in clicks.items.argsort(stable=True).split(sizes)
        ]
        table = cls()
        sources, table.neighbours, table.counts, table.strengths = map(torch.cat, zip(*parts, strict=True))
        table.offsets = pad(sources.bincount(minlength=items + 1).cumsum(0), (1, 0))
        return table

    def pairs(self, past: Tensor) -> Pairs:
        """For items [B, L], newest first."""
        empty = len(self.offsets) - 2
        rows = past.where(past != NO_ITEM, empty).clamp(max=empty).flatten()
        cells, entries = ranges(self.offsets[rows], self.offsets[rows + 1])
        users = cells // past.shape[1]
        return Pairs(users, cells - users * past.shape[1], self.neighbours[entries].long(), entries)


def _counted(clicks: ClickStream, places: Tensor, recency: Tensor, items: int) -> tuple[Tensor, ...]:
    """Sources, targets and counts of the pairs that begin at `places` of the stream."""
    gaps = torch.cat([torch.arange(-WINDOW, 0), torch.arange(1, WINDOW + 1)])
    others = places[:, None] + gaps
    inside = others.clamp(0, len(clicks) - 1)
    rows, columns = ((inside == others) & (clicks.users[inside] == clicks.users[places, None])).nonzero().T
    first, second, gap = places[rows], others[rows, columns], gaps[columns]
    closeness = 1 / gap.abs()
    kinds = [
        gap == 1,
        closeness * (gap > 0),
        closeness * (gap < 0),
        torch.ones_like(closeness),
        closeness.sqrt() * (clicks.visits[first] == clicks.visits[second]),
        closeness * recency[second],
    ]
    keys, numbers = (clicks.items[first] * items + clicks.items[second]).unique(return_inverse=True)
    counts = torch.stack([numbers.bincount(kind.float(), len(keys)) for kind in kinds], 1)
    return keys // items, keys % items, counts


def _strongest(totals: Tensor, sources: Tensor, targets: Tensor, counts: Tensor) -> tuple[Tensor, ...]:
    """Popular items have many neighbours by chance, so both ends of a pair are damped."""
    counts = counts * (1 + totals[sources, None]) ** -0.6
    strengths = (counts[:, AFTER] + counts[:, BEFORE] / 2) * (1 + totals[targets]) ** -0.2
    # Positive floats order as their bits do, so that one sort of integers ranks every row.
    order = ((sources << 32) - strengths.view(torch.int)).argsort(stable=True)
    kept = order[torch.arange(len(order)) - torch.searchsorted(sources, sources) < NEIGHBOURS]
    return sources[kept], targets[kept].int(), counts[kept].half(), strengths[kept]
