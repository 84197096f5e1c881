"""Batches from all of a log's shards, of which each data-parallel worker reads its own users."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, TypeVar

import torch
from torch import Tensor

from rlrecsys.core import parallel
from rlrecsys.core.sequences import Count
from rlrecsys.data.splits import Part

if TYPE_CHECKING:
    from rlrecsys.data.dataset import Dataset

T = TypeVar("T")
Reader = Callable[["Dataset", Tensor], Callable[[], Iterable[T]]]
"""For a shard and its users marked [U], what makes one pass over them."""

FEWEST_USERS = 50
"""For each worker. With fewer, all workers read all of them."""
MARGIN = 1.02
"""Batches and workers' portions hold whole users, so their sizes vary."""
GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def stream(dataset: "Dataset", upto: Part, users: Tensor | None, reader: Reader[T]) -> Iterator[T]:
    """Endless passes over the `users` marked [U], or all, and every shard's. One shard is open at a time."""
    users = torch.ones(len(dataset.users), dtype=torch.bool) if users is None else users
    own, *others = _portions(dataset, upto, users)
    in_memory = _opened(dataset, upto, users & _between(len(users), *own), reader)

    def once() -> Iterator[T]:
        yield from in_memory()
        for stored, portion in zip(dataset.shards, others, strict=True):
            if portion[0] < portion[1]:
                shard = stored.dataset(dataset)
                yield from _opened(shard, upto, _between(len(shard.users), *portion), reader)()

    while (first := next(batches := once(), None)) is not None:
        yield first
        yield from batches
    raise RuntimeError("a worker has no rows to learn from. Ask for fewer resources.workers.")


def total(dataset: "Dataset", upto: Part, count: Count) -> Tensor:
    """The sum of `count` over the users in memory and every shard. The workers share out the shards."""
    own = count(dataset.sequences, dataset.parts <= upto)
    stored = torch.zeros_like(own, memory_format=torch.contiguous_format)
    for each in dataset.shards[parallel.rank() :: parallel.workers()]:
        shard = each.dataset(dataset)
        stored += count(shard.sequences, shard.parts <= upto)
    return own + parallel.summed(stored)


def one_pass(dataset: "Dataset", steps: int, batch_size: int) -> int:
    """How many batches hold all of so many `steps`. Each shard, and each worker, may end with a short one."""
    return math.ceil(MARGIN * steps / batch_size) + len(dataset.shards) + parallel.workers() - 1


def _portions(dataset: "Dataset", upto: Part, users: Tensor) -> list[tuple[float, float]]:
    """From which share of each shard's users to which this worker reads. The users in memory come first."""
    workers, rank = parallel.workers(), parallel.rank()
    if workers == 1:
        return [(0, 1)] * (1 + len(dataset.shards))
    owners = dataset.sequences.step_users[_steps(dataset, upto, users)]
    if len(owners.unique_consecutive()) < FEWEST_USERS * workers and not dataset.shards:
        return [(0, 1)]
    edges = [0, *accumulate(max(1, size) for size in (len(owners), *dataset.stored_steps(upto)))]
    first, stop = (edges[-1] * each / workers for each in (rank, rank + 1))
    return [(max(0, (first - a) / (b - a)), min(1, (stop - a) / (b - a))) for a, b in pairwise(edges)]


def _between(count: int, low: float, high: float) -> Tensor:
    """That share of so many users, spread evenly, since their numbers follow their ids."""
    places = torch.arange(count, dtype=torch.double) * GOLDEN_RATIO % 1
    return (low <= places) & (places < high)


def _steps(dataset: "Dataset", upto: Part, users: Tensor) -> Tensor:
    return (dataset.parts <= upto) & users[dataset.sequences.step_users]


def _opened(dataset: "Dataset", upto: Part, users: Tensor, reader: Reader[T]) -> Callable[[], Iterable[T]]:
    return reader(dataset, users) if _steps(dataset, upto, users).any() else tuple
