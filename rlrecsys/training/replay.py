"""Replay: a ring of the latest steps, held as columns, and sampled evenly, by priority or by stratum."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from rlrecsys.agents.agent import ReplayConfig

Columns = dict[str, Tensor]
ROWS, WEIGHTS = "replay.rows", "replay.weights"
PRIORITY_POWER, FIRST_CORRECTION = 0.6, 0.4


class ReplayBuffer:
    """Priorities are as in Schaul et al. 2016, arXiv 1511.05952."""

    def __init__(self, config: ReplayConfig) -> None:
        self.capacity = config.capacity
        self.prioritised = config.prioritised
        self.stratified = config.stratified
        self.columns: Columns = {}
        self.priorities = torch.ones(self.capacity, dtype=torch.double)
        self.added = 0

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, steps: Columns) -> None:
        count = min(len(steps["done"]), self.capacity)
        rows = torch.arange(self.added, self.added + count) % self.capacity
        for name, column in steps.items():
            if name not in self.columns:
                self.columns[name] = column.new_zeros((self.capacity, *column.shape[1:]))
            self.columns[name] = self.columns[name].to(column.device)  # a checkpoint is read onto the CPU
            self.columns[name].index_copy_(0, rows.to(column.device), column[-count:])
        self.priorities[rows] = self.priorities[: max(1, len(self))].max()
        self.added += count

    def sample(self, count: int, progress: float, generator: torch.Generator) -> Columns:
        """A comb of `count` evenly spaced draws, so each stretch of the order gets its exact share."""
        order = self._strata().argsort() if self.stratified else torch.arange(len(self))
        bounds = self.priorities[order].cumsum(0)
        comb = (torch.arange(count) + torch.rand(count, generator=generator, dtype=torch.double)) / count
        teeth = torch.searchsorted(bounds, comb * bounds[-1]).clamp(max=len(self) - 1)
        rows = order[teeth[torch.randperm(count, generator=generator)]]
        columns = take(self.columns, rows)
        if self.prioritised:
            weights = self.priorities[rows] ** -(FIRST_CORRECTION + (1 - FIRST_CORRECTION) * progress)
            columns |= {ROWS: rows, WEIGHTS: (weights / weights.max()).float()}
        return columns

    def reprioritise(self, rows: Tensor, losses: Tensor) -> None:
        self.priorities[rows] = (losses.double().abs().sqrt() + 1e-3) ** PRIORITY_POWER

    def _strata(self) -> Tensor:
        """A user's stratum is the strongest entry of their context, such as the favourite topic."""
        return pad(self.columns["observation.context"][: len(self)], (0, 1)).argmax(1).cpu()


def passes(columns: Columns, rows: int, generator: torch.Generator) -> Columns:
    """So many `rows`, from as few shuffled passes over `columns` as that takes."""
    count = len(columns["done"])
    order = [torch.randperm(count, generator=generator) for _ in range(-(-rows // count))]
    return take(columns, torch.cat(order)[:rows])


def take(columns: Columns, rows: Tensor) -> Columns:
    return {name: column.index_select(0, rows.to(column.device)) for name, column in columns.items()}
