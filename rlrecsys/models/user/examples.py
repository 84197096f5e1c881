"""Batches of histories to learn from or to score, cut from a log."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from rlrecsys.core.observation import History
from rlrecsys.core.sequences import ranges

if TYPE_CHECKING:
    from rlrecsys.data.dataset import Dataset


@dataclass
class ExampleBatch:
    history: History  # [B, T, K]
    targets: Tensor  # [B, T] bool: the steps to predict, each from the steps before it
    context: Tensor  # [B, T, F]
    unconfounded: Tensor  # [B, T] bool
    users: Tensor  # [n] long, for the n targets
    leave_known: Tensor  # [n] bool
    catalogue: int  # display sets are drawn from the items numbered below this

    def to(self, device: torch.device) -> "ExampleBatch":
        moved = {name: value.to(device) for name, value in vars(self).items() if name != "catalogue"}
        return replace(self, **moved)


class Examples:
    """Windows of a log that cover each target step once. Each user's targets must be consecutive."""

    def __init__(
        self, dataset: "Dataset", targets: Tensor, leave_known: Tensor, memory: int, catalogue: int
    ) -> None:
        self.sequences = sequences = dataset.sequences
        self.targets, self.leave_known, self.unconfounded = targets, leave_known, dataset.unconfounded
        self.memory, self.catalogue = memory, catalogue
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

    def draws(self, size: int, generator: torch.Generator | None = None) -> Iterator[list[ExampleBatch]]:
        """Random samples of about `size` steps, each parted by length so that little is padding.

        Windows of one length alone would be cheaper, but would teach that visits have that length.
        """
        lengths = (self.stops - self.sequences.step_offsets[self.users]).clamp(max=self.memory)
        order = torch.randperm(len(lengths), generator=generator)
        samples = ((self.stops - self.firsts)[order].cumsum(0) - 1) // size
        for windows in order.split(samples.unique_consecutive(return_counts=True)[1].tolist()):
            if len(windows):
                shorter = (
                    (lengths[windows].max() // lengths[windows]).double().log().div(1.3).long().clamp(max=2)
                )
                yield [self._batch(windows[shorter == part]) for part in shorter.unique()]

    def batches(self, size: int, generator: torch.Generator | None = None) -> Iterator[ExampleBatch]:
        return chain.from_iterable(self.draws(size, generator))

    def _batch(self, windows: Tensor) -> ExampleBatch:
        steps = self.sequences.window(self.users[windows], self.stops[windows], self.memory)
        targets = steps >= self.firsts[windows, None]
        chosen = steps[targets]
        history, context = self.sequences.history(steps), self.sequences.context[steps]
        users = self.sequences.step_users[chosen]
        return ExampleBatch(
            history,
            targets,
            context,
            self.unconfounded[steps],
            users,
            self.leave_known[chosen],
            self.catalogue,
        )
