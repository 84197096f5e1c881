"""A log's rows once they are in sequence and merged."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch

from rlrecsys.core.observation import OUTSIDE_LIST
from rlrecsys.core.sequences import Sequences
from rlrecsys.data.sessions.grouping import changes


@dataclass(frozen=True)
class Slots:
    """One entry for each item of each step, in sequence order."""

    rows: np.ndarray  # of the table; the first, where several were merged
    users: np.ndarray
    visits: np.ndarray  # ascending, not consecutive
    steps: np.ndarray  # likewise
    items: np.ndarray
    clicks: np.ndarray
    rewards: np.ndarray
    positions: np.ndarray
    times: np.ndarray
    negatives: np.ndarray

    @classmethod
    def joined(cls, pieces: Iterable[Self], most: int) -> Self:
        """`pieces` end to end, which have at `most` so many slots. Each is let go once it is copied."""
        arrays = {name: np.empty(most, np.int32) for name in ("rows", "visits", "steps")}
        size = groups = 0
        for piece in pieces:
            for name in cls.__dataclass_fields__:
                own = getattr(piece, name)
                if name not in arrays:
                    arrays[name] = np.empty(most, own.dtype)
                arrays[name][size : size + len(own)] = own + groups if name in ("visits", "steps") else own
            size, groups = size + len(piece.rows), groups + piece.steps.max(initial=0) + 1
        return cls(**{name: array[:size] for name, array in arrays.items()})

    def where(self, kept: np.ndarray) -> Self:
        return replace(self, **{name: getattr(self, name)[kept] for name in self.__dataclass_fields__})

    @cached_property
    def firsts(self) -> np.ndarray:
        """The first slot of each step."""
        return np.flatnonzero(changes(self.steps))

    @property
    def skips(self) -> bool:
        """Whether some items were shown and passed over."""
        return not (self.clicks | self.negatives).all()

    @cached_property
    def listed(self) -> np.ndarray:
        """The steps that are lists. A negative on its own is none, though it has a position."""
        listed = self.positions != OUTSIDE_LIST
        if self.negatives.any():
            starts = changes(self.steps)
            listed &= ~(self.negatives & starts & np.roll(starts, -1))
        return listed[self.firsts]

    def sequences(self, user_count: int, context: np.ndarray) -> Sequences:
        arrays = {
            "items": self.items.astype(np.int64, copy=False),
            "clicks": self.clicks,
            "negatives": self.negatives,
            "rewards": self.rewards,
            "positions": self.positions,
            "row_offsets": np.append(self.firsts, len(self.steps)),
            "ends": np.roll(changes(self.visits[self.firsts]), -1),
            "times": self.times[self.firsts],
            "context": context,
            "step_offsets": np.searchsorted(self.users[self.firsts], np.arange(user_count + 1)),
        }
        return Sequences(**{name: torch.from_numpy(array) for name, array in arrays.items()})
