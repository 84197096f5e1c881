"""Batches of histories to learn from or to score, cut from a log."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from rlrecsys.core.observation import History
from rlrecsys.core.sequences import Sequences, ranges


@dataclass
class ExampleBatch:
    history: History  # [B, T, K]
    targets: Tensor  # [B, T] bool: the steps to predict, each from the steps before it
    users: Tensor  # [n] long, for the n targets
    context: Tensor  # [n, F]
    leave_known: Tensor  # [n] bool


class Examples:
    """Windows of a log that cover each target step once. Each user's targets must be consecutive."""

    def __init__(self, sequences: Sequences, targets: Tensor, leave_known: Tensor, memory: int) -> None:
        self.sequences, self.leave_known, self.memory = sequences, leave_known, memory
        steps = targets.nonzero()[:, 0]
        users, counts = sequences.step_users[steps].unique_consecutive(return_counts=True)
        stops = steps[counts.cumsum(0) - 1] + 1
        # A window's first fifth only warms the state up, unless it opens the user's history.
        stride = memory - memory // 5
        from_start = stops - counts == sequences.step_offsets[users]
        windows = (counts - from_start * (memory - stride)).clamp(min=1).add(stride - 1) // stride
        owners, from_end = ranges(torch.zeros_like(windows), windows)
        self.users = users[owners]
        self.stops = stops[owners] - from_end * stride
        self.firsts = (self.stops - stride).where(from_end < windows[owners] - 1, (stops - counts)[owners])
        self.steps = len(steps)

    def batches(self, size: int, generator: torch.Generator | None = None) -> Iterator[ExampleBatch]:
        """About `size` steps at a time, in random order. Windows of like length go together."""
        lengths = (self.stops - self.sequences.step_offsets[self.users]).clamp(max=self.memory)
        # The blur keeps a batch from holding visits of one length only, which would teach that length.
        order = (lengths * (1 + torch.rand(len(lengths), generator=generator))).argsort()
        sizes = (lengths[order].cumsum(0) // size).unique_consecutive(return_counts=True)[1]
        groups = order.split(sizes.tolist())
        for group in torch.randperm(len(groups), generator=generator).tolist():
            yield self._batch(groups[group])

    def _batch(self, windows: Tensor) -> ExampleBatch:
        steps = self.sequences.window(self.users[windows], self.stops[windows], self.memory)
        targets = steps >= self.firsts[windows, None]
        chosen = steps[targets]
        users, context = self.sequences.step_users[chosen], self.sequences.context[chosen]
        return ExampleBatch(self.sequences.history(steps), targets, users, context, self.leave_known[chosen])
