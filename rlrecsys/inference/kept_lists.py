"""The lists of a policy that has no state to keep."""

from collections.abc import Hashable
from threading import Lock
from typing import Any

import numpy as np
import torch
from cachetools import LRUCache

from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.core.observation import Observation, Slates
from rlrecsys.data.decision_points import DecisionPoints
from rlrecsys.inference.kept_states import LARGEST_BATCH, prefix_hashes

SLOTS = 2**22
"""How many are kept in all."""
SHORT, LONG = 10, 256
"""A list between these sizes is cut from a long one, since each list that is passed over asks for more."""

_lock = Lock()


class KeptLists:
    """A list is found by the steps, the context and the allowed items, so none can ever be out of date."""

    warm = True

    def __init__(self, policy: ShippedPolicy) -> None:
        self.policy = policy
        self._lists: LRUCache[Hashable, tuple[np.ndarray, ...]] = LRUCache(SLOTS, _slots)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("policy"), name)

    def read_ahead(self, points: DecisionPoints) -> None:
        """Nothing can be, as the next request may bring other rules."""

    @torch.inference_mode()
    def recommend(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        history, size = observation.history, k if k <= SHORT else LONG
        assert history is not None
        if k > LONG or len(observation) > LARGEST_BATCH:
            return self.policy.recommend(observation, k, generator)
        masks = np.packbits(observation.mask.numpy(), 1)
        facts = zip(prefix_hashes(history, 0)[:, 0].tolist(), observation.context.numpy(), masks, strict=True)
        keys = [(size, steps, hash((context.tobytes(), mask.tobytes()))) for steps, context, mask in facts]
        with _lock:
            lists = {row: kept for row, key in enumerate(keys) if (kept := self._lists.get(key))}
        if unknown := [row for row in range(len(keys)) if row not in lists]:
            made = self.policy.recommend(observation[unknown] if lists else observation, size, generator)
            for row, *parts in zip(unknown, *(each.numpy() for each in vars(made).values()), strict=True):
                lists[row] = tuple(map(np.copy, parts))
            # What is popular changes, so a new visitor's list is not kept.
            with _lock:
                self._lists.update((keys[row], lists[row]) for row in unknown if keys[row][1])
        columns = zip(*(lists[row] for row in range(len(keys))), strict=True)
        return Slates(*(torch.from_numpy(np.stack(column)[:, :k]) for column in columns))


def _slots(kept: tuple[np.ndarray, ...]) -> int:
    return len(kept[0]) + 50  # for its key and its arrays' headers
