"""What was earned in a log, slot by slot, and how it adds up over users and episodes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csc_array

from rlrecsys.data.sessions.grouping import changes, latest
from rlrecsys.evaluation.off_policy.ratios import Ratios

GROUPS = 997
"""More users are dealt into this many groups, which are as independent as users and quicker to resample."""


@dataclass(frozen=True)
class Impressions:
    """In order of user, then time. An episode is a visit, or all the visits of one user."""

    rewards: np.ndarray  # [n, K]; 0 where nothing was shown
    shown: np.ndarray  # [n, K] bool
    users: np.ndarray  # [n]
    opens: np.ndarray  # [n] bool: the first impression of an episode

    def __len__(self) -> int:
        return len(self.users)

    def by_visitor(self) -> Self:
        return replace(self, opens=changes(self.users))

    @cached_property
    def user_numbers(self) -> np.ndarray:
        return changes(self.users).cumsum() - 1

    @cached_property
    def groups(self) -> np.ndarray:
        return self.user_numbers % GROUPS

    @cached_property
    def steps(self) -> np.ndarray:
        """How many impressions of the episode came before each one."""
        return np.arange(len(self)) - latest(self.opens)

    @cached_property
    def closes(self) -> np.ndarray:
        return np.roll(self.opens, -1)

    def total(self, values: np.ndarray) -> np.ndarray:
        """The sums of `values` [n] or [n, J] over each group [G, J]."""
        return self._membership @ values.reshape(len(self), -1)

    def ratio(self, above: np.ndarray, below: np.ndarray) -> Ratios:
        return Ratios(self.total(above), self.total(below))

    def per_impression(self, terms: np.ndarray) -> Ratios:
        """The mean over impressions of the sum of `terms` [n, K]."""
        return Ratios(self.total(terms).sum(1, keepdims=True), self._sizes)

    def per_episode(self, terms: np.ndarray) -> Ratios:
        return Ratios(self.total(terms).sum(1, keepdims=True), self.total(self.opens))

    @cached_property
    def _sizes(self) -> np.ndarray:
        return self.total(np.ones(len(self)))

    @cached_property
    def _membership(self) -> csc_array:
        return csc_array((np.ones(len(self)), self.groups, np.arange(len(self) + 1)))
