"""What a log says about each item: how popular it is and when, how it is bought again, and what with."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlrecsys.core.sequences import Count, Sequences
from rlrecsys.models.basket.folds import later_baskets
from rlrecsys.models.factors import RANK, Product, summed_factors

PERIODS, RELATIONS, RATES, HABITS = 48, 3, 6, 4
SHRINKAGE = 10
"""An item's own figures count for half once they rest on so many purchases."""

Total = Callable[[Count], Tensor]


class Market(nn.Module):
    """An item that was never bought is all zeros, so the catalogue may grow."""

    rates: Tensor  # [N, RATES] purchases a basket, counted in several ways
    habits: Tensor  # [N, HABITS] how readily and how soon it is bought again
    timeline: Tensor  # [N, PERIODS] its share of a basket in each period; periods hold equally many baskets
    period_ends: Tensor  # [PERIODS] double
    sources: Tensor  # [N, RELATIONS, RANK]: sources[i] · targets[j] is how far buying i speaks for j
    targets: Tensor

    def __init__(self, items: int) -> None:
        super().__init__()
        shapes = {"rates": (RATES,), "habits": (HABITS,), "timeline": (PERIODS,)}
        for name, shape in (shapes | dict.fromkeys(("sources", "targets"), (RELATIONS, RANK))).items():
            self.register_buffer(name, torch.zeros(items, *shape))
        self.register_buffer("period_ends", torch.zeros(PERIODS, dtype=torch.double))

    @classmethod
    def of(
        cls, log: Sequences, known: Tensor, items: int, timed: bool, total: Total | None = None
    ) -> "Market":
        """From the `known` baskets [S] alone. If `log` is a sample of users, `total` counts over all."""
        market, own = cls(items), _Sales(log, known, items, timed)
        market.period_ends = ends = own.period_ends()

        def summed(count: Callable[[_Sales], Tensor]) -> Tensor:
            def of(some: Sequences, marked: Tensor) -> Tensor:
                return count(own if some is log else _Sales(some, marked, items, timed))

            return total(of) if total else count(own)

        def related(relation: str, product: Product) -> np.ndarray:
            return summed(lambda sales: torch.from_numpy(product(*getattr(sales, relation)))).numpy()

        counts = summed(lambda sales: torch.cat([sales.rates(), sales.habits(), sales.timeline(ends)], 1))
        rates, events, chances, timeline = counts.split([RATES, HABITS, HABITS, PERIODS], 1)
        average = (events.sum(0) + 1) / (chances.sum(0) + 1)
        market.rates = rates / rates.sum(0).clamp(min=1e-9)
        market.habits = ((events / average + SHRINKAGE) / (chances + SHRINKAGE)).log()
        market.timeline = timeline * PERIODS / timeline.sum()
        factors = (summed_factors(partial(related, each)) for each in ("by_user", "by_basket", "by_next"))
        market.sources, market.targets = (torch.stack(side, 1) for side in zip(*factors, strict=True))
        return market


def guessed_times(later: Tensor | int, baskets: Tensor) -> Tensor:
    """Where a log has no times, each user's `baskets` are taken to be spread evenly from 0 to 1."""
    return 1 - (later + 1) / (baskets + 1).double()


@dataclass(frozen=True)
class _Sales:
    log: Sequences
    known: Tensor
    item_count: int
    timed: bool

    @cached_property
    def rows(self) -> Tensor:
        """The known rows, by user, then item, then time."""
        log, rows = self.log, self.known[self.log.row_steps].nonzero()[:, 0]
        pairs = log.step_users[log.row_steps[rows]] * self.item_count + log.items[rows]
        return rows[pairs.argsort(stable=True)]

    @cached_property
    def items(self) -> Tensor:
        return self.log.items[self.rows]

    @cached_property
    def steps(self) -> Tensor:
        return self.log.row_steps[self.rows]

    @cached_property
    def users(self) -> Tensor:
        return self.log.step_users[self.steps]

    @cached_property
    def shares(self) -> Tensor:
        return 1 / self.log.row_offsets.diff()[self.steps]

    @cached_property
    def later(self) -> Tensor:
        return later_baskets(self.log, self.known)[self.steps]

    @cached_property
    def again(self) -> Tensor:
        """The user had bought this item before."""
        return (self.users * self.item_count + self.items).diff(prepend=torch.tensor([-1])) == 0

    def total(self, weights: Tensor) -> Tensor:
        return self.items.bincount(weights.float(), self.item_count)

    def rates(self) -> Tensor:
        """Users' last baskets stand in for the latest weeks where a log has no times."""
        lately, last, shares, first = 0.6**self.later, self.later == 0, self.shares, ~self.again
        ways = [shares * lately, torch.ones_like(shares), shares, last, lately, first * lately]
        return torch.stack([self.total(weights) for weights in ways], 1)

    def habits(self) -> Tensor:
        """The numerators of its ratios, and then their denominators."""
        again, first = self.again, ~self.again
        returns = again.roll(-1)
        waits = (self.steps.roll(-1) - self.steps) * returns
        ratios = [
            (returns & first, first & (self.later > 0)),
            (waits == 1, self.later > 0),
            (again, first * self.later),
            (waits.clamp(min=1).log(), returns),
        ]
        return torch.stack([self.total(each) for side in zip(*ratios, strict=True) for each in side], 1)

    @cached_property
    def times(self) -> Tensor:
        if self.timed:
            return self.log.times
        log = self.log
        baskets = log.step_users[self.known].bincount(minlength=log.user_count)
        return guessed_times(later_baskets(log, self.known), baskets[log.step_users])

    def period_ends(self) -> Tensor:
        times = self.times[self.known].sort().values
        return times[(torch.arange(1, PERIODS + 1) * len(times) - 1) // PERIODS]

    def timeline(self, ends: Tensor) -> Tensor:
        cells = self.items * PERIODS + torch.searchsorted(ends[:-1], self.times[self.steps])
        return cells.bincount(self.shares, self.item_count * PERIODS).view(-1, PERIODS).float()

    @cached_property
    def by_user(self) -> tuple[Any, Any]:
        """Two tables in which the items that one user bought share a row."""
        owned = self._table(self.known.float(), self.log.row_offsets[self.log.step_offsets]).copy()
        owned.sum_duplicates()
        owned.eliminate_zeros()
        sizes = np.diff(owned.indptr)
        owned.data = sizes.repeat(sizes).astype(np.float32) ** -0.5
        return owned, owned

    @cached_property
    def by_basket(self) -> tuple[Any, Any]:
        """With a blank last row, so that each can be set beside the one before."""
        offsets = self.log.row_offsets
        baskets = self._table(self.known * offsets.diff() ** -0.5, torch.cat([offsets, offsets[-1:]]))
        return baskets, baskets

    @cached_property
    def by_next(self) -> tuple[Any, Any]:
        offsets, followed = self.log.row_offsets, later_baskets(self.log, self.known) > 0
        previous = self._table(followed * offsets.diff() ** -0.5, torch.cat([offsets[:1], offsets]))
        return previous, self.by_basket[0]

    def _table(self, weights: Tensor, offsets: Tensor) -> Any:
        """Each purchase has its basket's weight [S], and a row holds those between two `offsets`."""
        from scipy.sparse import csr_array  # slow to import, and serving never needs it

        parts = weights[self.log.row_steps].numpy(), self.log.items.numpy(), offsets.numpy()
        return csr_array(parts, shape=(len(offsets) - 1, self.item_count))
