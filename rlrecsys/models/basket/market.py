"""What a log says about each item: how popular it is and when, how it is bought again, and what with."""

from dataclasses import dataclass
from functools import cached_property
from itertools import starmap
from typing import Any

import torch
from torch import Tensor, nn

from rlrecsys.core.sequences import Sequences
from rlrecsys.models.basket.folds import later_baskets
from rlrecsys.models.factors import RANK, association_factors

PERIODS, RELATIONS, RATES, HABITS = 48, 3, 6, 4
SHRINKAGE = 10
"""An item's own figures count for half once they rest on so many purchases."""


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
    def of(cls, log: Sequences, known: Tensor, items: int, timed: bool) -> "Market":
        """From the `known` baskets [S] alone."""
        market, sales = cls(items), _Sales(log, known, items)
        market.rates, market.habits = sales.rates(), sales.habits()
        market.sources, market.targets = sales.relations()
        market.timeline, market.period_ends = sales.timeline(timed)
        return market


def guessed_times(later: Tensor | int, baskets: Tensor) -> Tensor:
    """Where a log has no times, each user's `baskets` are taken to be spread evenly from 0 to 1."""
    return 1 - (later + 1) / (baskets + 1).double()


@dataclass(frozen=True)
class _Sales:
    log: Sequences
    known: Tensor
    item_count: int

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
        totals = torch.stack([self.total(weights) for weights in ways], 1)
        return totals / totals.sum(0).clamp(min=1e-9)

    def habits(self) -> Tensor:
        again, first = self.again, ~self.again
        returns = again.roll(-1)
        waits = (self.steps.roll(-1) - self.steps) * returns
        ratios = [
            (returns & first, first & (self.later > 0)),
            (waits == 1, self.later > 0),
            (again, first * self.later),
            (waits.clamp(min=1).log(), returns),
        ]
        return torch.stack([self._beside_average(*map(self.total, ratio)) for ratio in ratios], 1)

    @staticmethod
    def _beside_average(events: Tensor, chances: Tensor) -> Tensor:
        average = (events.sum() + 1) / (chances.sum() + 1)
        return ((events / average + SHRINKAGE) / (chances + SHRINKAGE)).log()

    def timeline(self, timed: bool) -> tuple[Tensor, Tensor]:
        log, every_time = self.log, self.log.times
        if not timed:
            baskets = log.step_users[self.known].bincount(minlength=log.user_count)
            every_time = guessed_times(later_baskets(log, self.known), baskets[log.step_users])
        times = every_time[self.known].sort().values
        ends = times[(torch.arange(1, PERIODS + 1) * len(times) - 1) // PERIODS]
        periods = torch.searchsorted(ends, every_time[self.steps])
        totals = (self.items * PERIODS + periods).bincount(self.shares, self.item_count * PERIODS)
        return totals.view(-1, PERIODS) * PERIODS / len(times), ends

    def relations(self) -> tuple[Tensor, Tensor]:
        """Bought by one user, bought in one basket, and bought in the basket after."""
        from scipy.sparse import csr_array  # slow to import, and serving never needs it

        def table(rows: Tensor, weights: Tensor, count: int) -> Any:
            places = (rows.numpy(), self.items.numpy())
            return csr_array((weights.numpy(), places), shape=(count, self.item_count))

        first, steps = (~self.again).float(), len(self.known)
        owned = table(self.users, first * self.users.bincount(first)[self.users].rsqrt(), self.log.user_count)
        baskets = table(self.steps, self.shares.sqrt(), steps + 1)
        previous = table(self.steps + 1, self.shares.sqrt() * (self.later > 0), steps + 1)
        pairs = starmap(association_factors, [(owned, owned), (baskets, baskets), (previous, baskets)])
        sources, targets = zip(*pairs, strict=True)
        return torch.stack(sources, 1), torch.stack(targets, 1)
