"""Which items may be shown at which decision points. Masks are made for a few points at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from rlrecsys.core.observation import NO_ITEM
from rlrecsys.core.sequences import array_ranges


@dataclass(frozen=True)
class SharedMasks:
    """Point b may be shown the items of `mask_of(which[b])` [N], or where that is None, all."""

    which: np.ndarray | None  # None gives every point mask 0
    mask_of: Callable[[int], Tensor | None]

    @classmethod
    def of(cls, mask: Tensor) -> Self:
        """For everyone."""
        return cls(None, lambda _: mask)

    @classmethod
    def of_list(cls, items: Tensor, item_count: int, allows: bool) -> Self:
        """Only `items`, or all but them, for everyone."""
        mask = torch.full((item_count,), not allows)
        mask[items[items != NO_ITEM]] = allows
        return cls.of(mask)

    def numbers(self, places: Tensor) -> np.ndarray:
        return np.zeros(len(places), int) if self.which is None else self.which[places.numpy()]

    def narrow(self, mask: Tensor, places: Tensor, candidates: Tensor | None) -> None:
        """In place. `mask` [B, C] is of `candidates` [B, C], or else of the first C items."""
        numbers, cells = self.numbers(places), mask.numpy()
        for number in (distinct := set(numbers.tolist())):
            if (allowed := self.mask_of(number)) is not None:
                rows = slice(None) if len(distinct) == 1 else numbers == number
                cells[rows] &= allowed.numpy()[
                    slice(mask.shape[1]) if candidates is None else candidates.numpy()[rows]
                ]


class OwnLists:
    """Point `owners[i]` may be shown `items[i]` and only such, or all but such."""

    def __init__(self, owners: np.ndarray, items: np.ndarray, allows: bool) -> None:
        known = (owners >= 0) & (items != NO_ITEM)
        order = owners[known].argsort()
        self._owners, self._items, self._allows = owners[known][order], items[known][order], allows

    def narrow(self, mask: Tensor, places: Tensor, candidates: Tensor | None) -> None:
        rows, pairs = array_ranges(*self._owners.searchsorted(places.numpy() + np.array([[0], [1]])))
        unlisted = torch.ones_like(mask) if self._allows else mask
        bar(unlisted, torch.from_numpy(rows), torch.from_numpy(self._items[pairs]), candidates)
        if self._allows:
            mask &= ~unlisted


Filter = SharedMasks | OwnLists


def grouped(filters: Sequence[Filter], places: Tensor) -> Iterator[tuple[np.ndarray, list[Tensor]]]:
    """The indices into `places` that have the same shared masks, and those masks."""
    shared, rows = [each for each in filters if isinstance(each, SharedMasks)], defaultdict(list)
    if all(each.which is None for each in shared):
        rows[(0,) * len(shared)] = list(range(len(places)))
    else:
        for row, numbers in enumerate(zip(*(each.numbers(places).tolist() for each in shared), strict=True)):
            rows[numbers].append(row)
    for numbers, alike in rows.items():
        masks = (each.mask_of(number) for each, number in zip(shared, numbers, strict=True))
        yield np.array(alike), [mask for mask in masks if mask is not None]


def bar(mask: Tensor, rows: Tensor, items: Tensor, candidates: Tensor | None) -> None:
    """Take pairs of a row and an item out of `mask` [B, C], which is as in `narrow`."""
    cells, owners, barred = mask.numpy(), rows.numpy(), items.numpy()
    if candidates is None:
        inside = barred < mask.shape[1]
        cells[owners[inside], barred[inside]] = False
    elif len(barred):
        anywhere = np.zeros(barred.max() + 3, bool)  # with a blank at each end
        anywhere[barred + 1] = True
        hits = np.flatnonzero(anywhere.take(candidates.numpy() + 1, mode="clip"))
        users, places = np.divmod(hits, mask.shape[1])
        pairs = (users << 32) + candidates.numpy()[users, places]
        known = np.sort((owners << 32) + barred)
        cells[users, places] &= known.take(known.searchsorted(pairs), mode="clip") != pairs
