"""A sparse table of which items followed which state. A state is named by a 64-bit key."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from rlrecsys.core.sequences import ranges

MIXER = 0x5851F42D4C957F2D
"""Odd, and large enough that keys overflow and spread over all 64 bits."""


def keys_of(windows: Tensor, kind: int = 0) -> Tensor:
    """A key for each row of items [..., n]. Windows of another length or `kind` get other keys."""
    keys = torch.full(windows.shape[:-1], 64 * kind + windows.shape[-1] + 1)
    for column in windows.unbind(-1):
        keys = (keys ^ (keys >> 29)) * MIXER + column
    return keys


def suffix_keys(windows: Tensor) -> Tensor:
    """The keys [..., n + 1] of the last 0, 1, ..., n items of each window."""
    return torch.stack([keys_of(windows[..., start:]) for start in range(windows.shape[-1], -1, -1)], -1)


def places_in(known: Tensor, keys: Tensor) -> Tensor:
    """Where each of `keys` stands among the sorted `known`, or -1."""
    places = torch.searchsorted(known, keys.contiguous()).clamp(max=len(known) - 1)
    return places.where(known[places] == keys, -1)


def longest_known(known: Tensor, windows: Tensor) -> Tensor:
    """The place of each window's longest suffix that is known. The empty one must be."""
    places = places_in(known, suffix_keys(windows))
    lengths = ((places >= 0) * torch.arange(places.shape[-1])).argmax(-1, keepdim=True)
    return places.gather(-1, lengths)[..., 0]


class StateTable(nn.Module):
    """S states, and E entries in the order of their states."""

    keys: Tensor  # [S] long, sorted
    totals: Tensor  # [S] float: the weight counted in each state
    offsets: Tensor  # [S + 1] long
    items: Tensor  # [E] long
    shares: Tensor  # [E] float: of the state's total

    def __init__(self) -> None:
        super().__init__()
        for name in ("keys", "offsets", "items"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.long))
        for name in ("totals", "shares"):
            self.register_buffer(name, torch.zeros(0))

    def count(self, keys: Tensor, items: Tensor, weights: Tensor) -> Tensor:
        """Fill the table with weighted sightings of an item in a state, and return the entry of each."""
        self.keys, states = keys.unique(return_inverse=True)
        width = int(items.max()) + 1
        pairs, entries = (states * width + items).unique(return_inverse=True)
        sums = entries.flatten().bincount(weights.expand_as(entries).flatten().double())
        self._fill(pairs // width, pairs % width, sums)
        return entries

    def prune(self, width: int) -> None:
        """Keep each state's `width` likeliest items, and share its total among those."""
        states, by_share = self.states, self.shares.argsort(descending=True, stable=True)
        order = by_share[states[by_share].argsort(stable=True)]
        kept, totals = order[torch.arange(len(order)) - self.offsets[states] < width], self.totals
        self._fill(states[kept], self.items[kept], self.shares[kept].double())
        self.totals = totals

    @property
    def states(self) -> Tensor:
        """The state of each entry."""
        return torch.repeat_interleave(self.offsets.diff())

    def totals_at(self, keys: Tensor) -> Tensor:
        """0 for a state that was never seen."""
        places = places_in(self.keys, keys)
        return self.totals[places] * (places >= 0)

    def entries_at(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        """The entries of the states `keys` [B], each with its place in `keys`."""
        places = places_in(self.keys, keys)
        return ranges(self.offsets[places.clamp(min=0)], self.offsets[places + 1])

    def terms(self, keys: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's weighted sum of the states `keys` [B, J], as the terms (row, item, amount)."""
        places, entries = self.entries_at(keys.flatten())
        return places // keys.shape[1], self.items[entries], weights.flatten()[places] * self.shares[entries]

    def mixture(self, keys: Tensor, weights: Tensor, width: int) -> Tensor:
        """The same sums, in full [B, width]."""
        rows, items, amounts = self.terms(keys, weights)
        return torch.zeros(len(keys) * width).index_add_(0, rows * width + items, amounts).view(-1, width)

    def _fill(self, states: Tensor, items: Tensor, sums: Tensor) -> None:
        totals = states.bincount(sums)
        self.offsets = pad(states.bincount().cumsum(0), (1, 0))
        self.items, self.totals, self.shares = items, totals.float(), (sums / totals[states]).float()
