"""Similar items: those that the same users took, or for baskets those that were bought together."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from rlrecsys.core.observation import NO_ITEM, History, Observation, Slates
from rlrecsys.core.policy import top_slates
from rlrecsys.core.sequences import Sequences
from rlrecsys.data.encoder import LogEncoder
from rlrecsys.models.item_index import ItemIndex, allowed_by
from rlrecsys.models.retrieval import Found, Groups

SHRINKAGE = 5
"""In users. It keeps two rare items that one user happened to take from being each other's best."""
BY_METADATA, BY_POPULARITY = 0.02, 1e-4
"""The most that each adds to a score. They rank what the log says little about."""
FEWEST_INDEXED = 200_000
"""Below this, scoring all pairs of items takes minutes at most."""
SAMPLED_ITEMS, PAIRS_AT_ONCE = 256, 2**15


class Neighbours:
    """A shrunk cosine of the items' users or baskets. It ranks for the one item in each history."""

    memory = 1

    def __init__(self, log: Sequences, encoder: LogEncoder) -> None:
        from scipy.sparse import csr_array  # slow to import

        steps, count = log.row_steps[log.clicks], len(encoder.items)
        pairs = (steps if encoder.baskets else log.step_users[steps]).numpy(), log.items[log.clicks].numpy()
        taken = csr_array((np.ones(len(steps), np.float32), pairs), (pairs[0].max(initial=0) + 1, count))
        # Whoever takes everything says little of any pair, and taking a thing twice says no more than once.
        sizes = np.diff(taken.indptr)
        taken.data[:] = (1 / np.log2(sizes.clip(min=2))).repeat(sizes) ** 0.5
        self._by_owner, self._by_item = taken, taken.T.tocsr()
        self._norms = np.sqrt(np.bincount(taken.indices, taken.data**2, count)).astype(np.float32)
        prior = torch.from_numpy(BY_POPULARITY * self._norms / self._norms.max(initial=1))
        # With the prior as one more dimension, what is added to a cosine is an inner product.
        self.vectors = torch.cat([normalize(encoder.item_features(np.arange(count))), prior[:, None]], 1)
        self.retrieval = IndexedNeighbours(self) if count >= FEWEST_INDEXED else None

    def follow(self, history: History, context: Tensor) -> Tensor:
        return history.items[:, -1, 0]

    def recommend(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        if (scores := observation.candidate_scores) is None:
            assert observation.history is not None
            sources = self.follow(observation.history, observation.context)
            scores, cosines = self.queries(sources) @ self.vectors.T, self.cosines(sources)
            scores.numpy()[cosines.row, cosines.col] += cosines.data
        return top_slates(scores, observation.mask, k)

    def queries(self, sources: Tensor) -> Tensor:
        return pad(BY_METADATA * self.vectors[sources, :-1], (0, 1), value=1)

    def cosines(self, sources: Tensor) -> Any:
        """A sparse array [B, N]."""
        shared = (self._by_item[sources.numpy()] @ self._by_owner).tocoo()
        shared.data /= self._norms[sources.numpy()[shared.row]] * self._norms[shared.col] + SHRINKAGE
        return shared


class IndexedNeighbours:
    """In a large catalogue, only items that share a user or that an index finds alike are scored."""

    def __init__(self, neighbours: Neighbours) -> None:
        self._neighbours, count = neighbours, len(neighbours.vectors)
        self.width = count // 16  # about as many as a much-taken item shares a user with
        sample = torch.linspace(0, count - 1, SAMPLED_ITEMS).long()
        self._index = ItemIndex(neighbours.vectors, neighbours.queries(sample))

    def __call__(self, sources: Tensor, context: Tensor, k: int, spare: int, groups: Groups) -> Found:
        from scipy.sparse import coo_array

        vectors, queries = self._neighbours.vectors, self._neighbours.queries(sources)
        cosines, needed = self._neighbours.cosines(sources), np.full(len(sources), k)
        alike, allowed = np.empty((len(sources), k + spare), np.int64), np.ones(cosines.nnz, bool)
        for rows, masks in groups:
            subset, own = self._index.subset(masks), np.isin(cosines.row, rows)
            alike[rows] = self._index.search(queries.numpy()[rows], k + spare, subset)
            needed[rows] *= subset.count > k + spare
            allowed[own] = allowed_by([mask[cosines.col[own]] for mask in masks], own.sum())
        found = alike != NO_ITEM
        rows = np.concatenate([cosines.row[allowed], found.nonzero()[0]])
        items = np.concatenate([cosines.col[allowed], alike[found]])
        sums = np.pad(cosines.data[allowed], (0, found.sum()))
        pairs = coo_array((sums, (rows, items)), cosines.shape).tocsr()  # which holds each pair once

        sizes = torch.from_numpy(np.diff(pairs.indptr)).long()
        owners, listed = torch.repeat_interleave(sizes), torch.from_numpy(pairs.indices).long()
        parts = zip(owners.split(PAIRS_AT_ONCE), listed.split(PAIRS_AT_ONCE), strict=True)
        added = torch.cat([(queries[each] * vectors[other]).sum(1) for each, other in parts])
        filled = torch.arange(max(1, int(sizes.max()))) < sizes[:, None]
        scores = torch.zeros(filled.shape).masked_scatter_(filled, added + torch.from_numpy(pairs.data))
        best = top_slates(scores, filled, k + spare)
        candidates = torch.full(filled.shape, NO_ITEM).masked_scatter_(filled, listed)
        return Found(pad(candidates, (1, 0), value=NO_ITEM).gather(1, best.choices + 1), needed, best.scores)
