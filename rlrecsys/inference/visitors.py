"""Who is waiting for a slate, and what they have done so far."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from rlrecsys.core.observation import History
from rlrecsys.core.sequences import Sequences
from rlrecsys.data.encoder import Encoded, LogEncoder


@dataclass(frozen=True)
class Visitors:
    """U people in the order of asking."""

    sequences: Sequences
    numbers: Tensor  # [U]: each one's user number in `sequences`
    context: Tensor  # [U, F]
    opens_visit: Tensor  # [U] bool: the coming slate is the first of a visit

    @classmethod
    def of(cls, encoder: LogEncoder, groups: Sequence[tuple[Sequence[int] | np.ndarray, Encoded]]) -> Self:
        """From groups that were encoded apart, each with its members' places in the order of asking."""
        numbers = torch.from_numpy(np.concatenate([places for places, _ in groups]).argsort())
        return cls(
            _joined([encoded.sequences for _, encoded in groups]),
            numbers,
            torch.cat([encoded.context for _, encoded in groups])[numbers],
            torch.full(numbers.shape, not encoder.visits_continue),
        )

    @property
    def step_counts(self) -> Tensor:
        return self.sequences.step_offsets.diff()[self.numbers]

    def history(self, places: Tensor, steps: int) -> History:
        history = self.sequences.history(self.sequences.window(*self._now(places), steps))
        history.ends[:, -1:] &= self.opens_visit[places, None]  # until here, a last step always ends a visit
        return history

    def consumed(self, places: Tensor, item_count: int) -> Tensor:
        return self.sequences.consumed(*self._now(places), item_count)

    def _now(self, places: Tensor) -> tuple[Tensor, Tensor]:
        users = self.numbers[places]
        return users, self.sequences.step_offsets[users + 1]


def _joined(parts: list[Sequences]) -> Sequences:
    def field(name: str) -> Tensor:
        tensors = [getattr(part, name) for part in parts]
        if name.endswith("_offsets"):
            return pad(torch.cat([offsets.diff() for offsets in tensors]).cumsum(0), (1, 0))
        return torch.cat(tensors)

    if len(parts) == 1:
        return parts[0]
    return Sequences(**{name: field(name) for name in Sequences.__dataclass_fields__})
