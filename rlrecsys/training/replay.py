"""Replay: a ring of the latest steps, held as columns."""

import torch
from torch import Tensor

Columns = dict[str, Tensor]


class Replay:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.columns: Columns = {}
        self.added = 0

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, steps: Columns) -> None:
        count = min(len(steps["cut"]), self.capacity)
        rows = torch.arange(self.added, self.added + count, device=steps["cut"].device) % self.capacity
        for name, column in steps.items():
            if name not in self.columns:
                self.columns[name] = column.new_zeros((self.capacity, *column.shape[1:]))
            self.columns[name].index_copy_(0, rows, column[-count:])
        self.added += count

    def sample(self, count: int, generator: torch.Generator) -> Columns:
        return take(self.columns, torch.randint(len(self), (count,), generator=generator))


def take(columns: Columns, rows: Tensor) -> Columns:
    return {name: column.index_select(0, rows.to(column.device)) for name, column in columns.items()}
