"""How a policy's slates stand to the logged ones."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rlrecsys.core.observation import NO_ITEM


@dataclass(frozen=True)
class Target:
    """All fields are [n, K]. The first three are π's chances of showing the logged item."""

    marginal: np.ndarray  # in this slot
    conditional: np.ndarray  # in this slot, given the earlier ones
    anywhere: np.ndarray  # in any slot
    free: np.ndarray  # bool: π's item for this slot was not used up by an earlier logged slot
    # For a model of rewards. Of a random policy, it is told nothing about the items.
    logged_items: np.ndarray
    items: np.ndarray

    @classmethod
    def choosing(cls, choices: np.ndarray, logged: np.ndarray, shown: np.ndarray) -> Self:
        """A policy that shows `choices`. One draw from a policy that samples keeps estimates unbiased."""
        anywhere, free = np.zeros_like(shown), np.ones_like(shown)
        for slot in range(shown.shape[1]):
            same = (logged == choices[:, slot, None]) & (logged != NO_ITEM)
            anywhere |= same & shown[:, slot, None]
            free[:, slot] = ~same[:, :slot].any(1)
        agrees = ((logged == choices) & (logged != NO_ITEM)).astype(float)
        return cls(agrees, agrees, anywhere.astype(float), free, logged, choices)

    @classmethod
    def uniform(cls, counts: np.ndarray, allowed: np.ndarray, shown: np.ndarray) -> Self:
        """A policy that draws evenly from `counts` [n] items. `allowed` marks the logged ones among them."""
        marginal = allowed / counts[:, None].clip(min=1)
        conditional = allowed / (counts[:, None] - (allowed.cumsum(1) - allowed)).clip(min=1)
        anywhere = (marginal * shown.sum(1, keepdims=True)).clip(max=1)
        blank = np.zeros(shown.shape, int)
        return cls(marginal, conditional, anywhere, np.ones_like(shown), blank, blank)
