"""TIFU-KNN (Hu et al. 2020, arXiv 2006.00556): decayed item frequencies, mixed with the neighbours'."""

from typing import TYPE_CHECKING, Self

import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn.functional import embedding_bag

from rlrecsys.agents.shipped import PolicySpec
from rlrecsys.core.progress import Progress
from rlrecsys.core.seeding import at_most, generator_for
from rlrecsys.core.settings import Settings
from rlrecsys.data.splits import Part
from rlrecsys.models.basket.folds import later_baskets
from rlrecsys.models.basket.purchases import Purchases, histories
from rlrecsys.recommenders.basket.policy import FittedBasketPolicy

if TYPE_CHECKING:
    from rlrecsys.data.dataset import Dataset

MOST_USERS = 50_000
"""Neighbours are sought among a sample of this many, since each answer reads them all."""


class TIFUConfig(Settings):
    """The defaults are those published for Ta-Feng."""

    memory: PositiveInt = Field(64, description="past baskets that are read")
    neighbours: PositiveInt = 300
    basket_decay: float = Field(0.9, gt=0, le=1)
    group_decay: float = Field(0.7, gt=0, le=1)
    groups: PositiveInt = Field(7, description="runs of baskets that a history is cut into")
    own_share: float = Field(0.7, ge=0, le=1, description="α: the weight of the user's own frequencies")


class SparseRows(torch.nn.Module):
    """A sparse matrix that multiplies dense ones in torch, so that serving needs no SciPy."""

    columns: Tensor
    values: Tensor
    offsets: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name, kind in (("columns", torch.long), ("values", torch.float), ("offsets", torch.long)):
            self.register_buffer(name, torch.empty(0, dtype=kind))

    def fill(self, rows: Tensor, columns: Tensor, values: Tensor) -> None:
        order, counts = rows.argsort(stable=True), rows.bincount()
        self.columns, self.values, self.offsets = columns[order], values[order], counts.cumsum(0) - counts

    def times(self, vectors: Tensor) -> Tensor:
        """Its product with each row of `vectors`."""
        table = vectors.T.contiguous()
        return embedding_bag(self.columns, table, self.offsets, mode="sum", per_sample_weights=self.values).T


class TIFUKNN(FittedBasketPolicy[TIFUConfig]):
    name = "tifu-knn"
    config_class = TIFUConfig
    squared_lengths: Tensor

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__(spec)
        self.by_user, self.by_item = SparseRows(), SparseRows()
        self.register_buffer("squared_lengths", torch.empty(0))

    @classmethod
    def fit(cls, dataset: "Dataset", upto: Part, config: TIFUConfig, seed: int, progress: Progress) -> Self:
        policy, log = cls.blank(len(dataset.encoder.items), config), dataset.sequences
        lasts = (later_baskets(log, dataset.parts <= upto) == 0).nonzero()[:, 0]
        lasts, entries, users = at_most(lasts, MOST_USERS, generator_for(seed, cls.name)), [], 0
        for steps, _ in histories(log, lasts, config.memory):
            purchases = Purchases.before(log, steps + 1, config.memory, log.step_users[steps])
            present = purchases.present
            cells = (users + present.nonzero()[:, 0]) * policy.spec.items + purchases.items[present]
            entries.append((cells, policy.weights(purchases)[present]))
            users += len(steps)
        # Summed by cell, since a dense row for each user would cost users × items.
        cells, weights = map(torch.cat, zip(*entries, strict=True))
        cells, places = cells.unique(return_inverse=True)
        rows, items, values = cells // policy.spec.items, cells % policy.spec.items, places.bincount(weights)
        policy.by_user.fill(rows, items, values)
        policy.by_item.fill(items, rows, values)
        policy.squared_lengths = rows.bincount(values.square())
        return policy

    def vectors(self, purchases: Purchases) -> Tensor:
        return purchases.totals(self.weights(purchases), self.spec.items)

    def weights(self, purchases: Purchases) -> Tensor:
        """Each one's part [B, L] in the decayed mean over groups of the decayed mean over their baskets."""
        config, ages, baskets = self.config, purchases.ages, purchases.basket_counts.clamp(min=1)[:, None]
        groups = baskets.clamp(max=config.groups)
        size, larger = baskets // groups, baskets % groups  # the latest groups take one basket more
        in_larger = ages < larger * (size + 1)
        group_ages = torch.where(in_larger, ages // (size + 1), (ages - larger) // size)
        return config.basket_decay**ages * config.group_decay**group_ages / (size + in_larger) / groups

    def scores(self, purchases: Purchases, mask: Tensor) -> Tensor:
        own, share = self.vectors(purchases), self.config.own_share
        nearness = 2 * self.by_user.times(own) - self.squared_lengths
        nearest = nearness.topk(count := min(self.config.neighbours, nearness.shape[1]), sorted=False).indices
        theirs = self.by_item.times(torch.zeros_like(nearness).scatter_(1, nearest, (1 - share) / count))
        own.mul_(share)[:, : theirs.shape[1]] += theirs
        return own[:, : mask.shape[1]]
