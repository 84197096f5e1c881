"""Similar items: those that the same users took, or for baskets those that were bought together."""

import numpy as np
import torch
from torch.nn.functional import normalize

from rlrecsys.core.observation import Observation, Slates
from rlrecsys.core.policy import top_slates
from rlrecsys.core.sequences import Sequences
from rlrecsys.data.encoder import LogEncoder

SHRINKAGE = 5
"""In users. It keeps two rare items that one user happened to take from being each other's best."""
BY_METADATA, BY_POPULARITY = 0.02, 1e-4
"""The most that each adds to a score. They rank what the log says little about."""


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
        self._prior = torch.from_numpy(BY_POPULARITY * self._norms / self._norms.max(initial=1))
        self._features = normalize(encoder.item_features(np.arange(count)))

    def recommend(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        assert observation.history is not None
        sources = observation.history.items[:, -1, 0]
        shared = (self._by_item[sources.numpy()] @ self._by_owner).tocoo()
        cosines = shared.data / (
            self._norms[sources.numpy()[shared.row]] * self._norms[shared.col] + SHRINKAGE
        )
        scores = torch.addmm(self._prior, self._features[sources], self._features.T, alpha=BY_METADATA)
        scores.numpy()[shared.row, shared.col] += cosines
        return top_slates(scores, observation.mask, k)
