"""Earlier states of a log, so that a model learns from statistics that do not hold its target."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice, zip_longest

import torch
from torch import Tensor

from rlrecsys.core.seeding import at_most
from rlrecsys.core.sequences import Sequences

ROWS_READ, FEWEST, MOST = 12_000_000, 2, 40
"""Each fold reads the log once more, so a longer log has fewer."""

LONGEST_PERIOD = 0.08
"""The greatest share of a log's baskets that one fold in time predicts."""


@dataclass(frozen=True)
class Fold:
    known: Tensor  # [S] bool: the baskets that statistics may hold, which come first within each user
    targets: Tensor  # [n] long: later baskets


def later_baskets(log: Sequences, known: Tensor) -> Tensor:
    """How many `known` baskets of the same user follow each step [S]; negative for one that is not known."""
    stops = log.step_offsets[:-1] + log.step_users[known].bincount(minlength=log.user_count)
    return stops[log.step_users] - 1 - torch.arange(len(known))


def with_a_past(log: Sequences, marked: Tensor) -> Tensor:
    """The numbers of the `marked` steps [S] that are not a user's first."""
    return (marked & (log.step_users.diff(prepend=torch.tensor([-1])) == 0)).nonzero()[:, 0]


def folds(log: Sequences, seen: Tensor, baskets: int, generator: torch.Generator) -> Iterator[Fold]:
    """Newest first, with up to `baskets` targets in all.

    A fold takes one more basket off each user's end, which weighs users equally. Where there are times, every
    other fold instead cuts all users at one moment, which is how a served model meets its next baskets.
    """
    kinds = [_by_user(log, seen)] + ([] if log.times.isnan().any() else [_by_time(log, seen)])
    allowed = min(MOST, max(FEWEST, ROWS_READ // len(log.items)))
    largest = baskets // FEWEST
    in_turn = filter(None, chain.from_iterable(zip_longest(*kinds)))
    for known, coming in islice(in_turn, allowed):
        targets = at_most(with_a_past(log, coming), min(largest, baskets), generator)
        if len(targets) and known.any():
            yield Fold(known, targets)
            baskets -= len(targets)


def _by_user(log: Sequences, seen: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    later = later_baskets(log, seen)
    return ((later > depth, later == depth) for depth in range(int(later.max())))


def _by_time(log: Sequences, seen: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    times = log.times[seen].sort(descending=True).values
    period = max(1, min(log.user_count, int(LONGEST_PERIOD * len(times))))
    earlier = seen
    for place in range(period, len(times), period):
        known = earlier & (log.times < times[place])
        yield known, earlier & ~known
        earlier = known
