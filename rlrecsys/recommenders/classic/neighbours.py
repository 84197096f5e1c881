"""Item and user neighbours (Sarwar et al. 2001; Resnick et al. 1994; with Jaccard, Shambour and Lu 2011)."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor

from rlrecsys.agents.shipped import PolicySpec
from rlrecsys.core.errors import InputError
from rlrecsys.data.splits import Part
from rlrecsys.recommenders.classic.base import Classic, ClassicConfig
from rlrecsys.recommenders.classic.similarity import Cosines, centred
from rlrecsys.recommenders.classic.sparse import (
    Matrix,
    Stored,
    dense,
    row_means,
    row_numbers,
    sparse,
    stacked,
    strongest,
    with_values,
)

if TYPE_CHECKING:
    from rlrecsys.data.dataset import Dataset

MOST_PAIRS = 5e10
"""Of items that share a user, summed over users. MovieLens 20M has about a fifth of this."""


class NeighboursConfig(ClassicConfig):
    tried: ClassVar = {"neighbours": (100, 40, 300)}

    neighbours: PositiveInt | None = Field(None, description="the most similar, of positive similarity")
    similarity: Literal["cosine", "co-rated-cosine", "pearson", "adjusted-cosine"] = "cosine"
    jaccard: bool = Field(
        False, description="multiply by the share of raters that two vectors have in common"
    )
    rank_by: Literal["sum", "rating"] = Field("sum", description="a predicted rating favours obscure items")

    @model_validator(mode="before")
    @classmethod
    def _ratings_where_needed(cls, values: Any) -> Any:
        needed = values.get("similarity", "cosine") != "cosine" or values.get("rank_by") == "rating"
        if needed and values.get("signal") == "clicks":
            raise ValueError("these settings compare ratings, so signal must be 'rewards'.")
        return values | {"signal": "rewards"} if needed else values


class Neighbours(Classic[NeighboursConfig]):
    config_class = NeighboursConfig

    def cosines(self, others: Matrix) -> Cosines:
        """With the rows of `others`."""
        return Cosines(sparse(others.T), self.config.similarity != "cosine", self.config.jaccard)

    def nearest(self, similarities: Matrix) -> Matrix:
        assert self.config.neighbours is not None
        return strongest(similarities, self.config.neighbours)

    def require_ratings(self, ratings: Matrix) -> None:
        if self.config.similarity != "cosine" and ratings.data.min() == ratings.data.max():
            raise InputError(
                f"{self.config.similarity} compares ratings, and every click of this log is worth the same. "
                "Name a column with --column rating=NAME, or use agent.similarity=cosine."
            )


class ItemNeighbours(Neighbours):
    """An item scores Σ similarity × rating over those of its neighbours that the user has consumed."""

    name = "item-knn"

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__(spec)
        self.similarities = Stored()  # [N, N]: column i holds the neighbours of item i

    def learn(self, ratings: Matrix, dataset: "Dataset", upto: Part, seed: int) -> None:
        self.require_ratings(ratings)
        items = centred(sparse(ratings.T), self.config.similarity, row_means(ratings))
        cosines = self.cosines(items)
        if (pairs := cosines.work(items).sum()) > MOST_PAIRS:
            raise InputError(
                f"item-knn takes up to {MOST_PAIRS:.0e} pairs of items that share a user, and the log has "
                f"{pairs:.0e}. Use --algo mf, or leave out the users with the most rows."
            )

        def neighbours(block: slice) -> Matrix:
            found = cosines(items[block])
            found.data[found.indices == block.start + row_numbers(found)] = 0
            return self.nearest(found)

        self.similarities.hold(sparse(stacked(map(neighbours, cosines.blocks(items))).T))

    def predict(self, users: Matrix, mask: Tensor) -> Tensor:
        sums = dense(users @ self.similarities.matrix)
        if self.config.rank_by == "sum":
            return sums
        weights = dense(with_values(users, 1) @ self.similarities.matrix)
        return (sums / weights).where(weights > 0, torch.from_numpy(row_means(users))[:, None])


class UserNeighbours(Neighbours):
    """An item scores Σ similarity × rating over the training users who are most like this one."""

    name = "user-knn"

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__(spec)
        self.ratings = Stored()  # [U, N]

    def learn(self, ratings: Matrix, dataset: "Dataset", upto: Part, seed: int) -> None:
        self.require_ratings(ratings)
        self.ratings.hold(ratings)

    def predict(self, users: Matrix, mask: Tensor) -> Tensor:
        cosines, item_means = self._index
        vectors, ratings = centred(users, self.config.similarity, item_means), self.ratings.matrix
        near = stacked(self.nearest(cosines(vectors[block])) for block in cosines.blocks(vectors))
        if self.config.rank_by == "sum":
            return dense(near @ ratings)
        deviations = dense(near @ centred(ratings, "pearson", item_means))
        weights = dense(near @ with_values(ratings, 1))
        return torch.from_numpy(row_means(users))[:, None] + deviations / weights.clamp(min=1e-9)

    @cached_property
    def _index(self) -> tuple[Cosines, np.ndarray]:
        item_means = row_means(sparse(self.ratings.matrix.T))
        return self.cosines(centred(self.ratings.matrix, self.config.similarity, item_means)), item_means
