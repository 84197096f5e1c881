"""`max_per`: how much room each value of a column has left in a batch of lists."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rlrecsys.core.observation import NO_ITEM
from rlrecsys.inference.catalogue import BLANK, ItemRules

UNLIMITED = 2**30


class Caps:
    """An item has W keys, one for each of its values in each capped column."""

    def __init__(self, rules: Sequence[ItemRules], which: np.ndarray) -> None:
        """List b is under `rules[which[b]]`."""
        self._columns = list(dict.fromkeys(column for each in rules for column, _ in each.caps))
        limits = [[dict(each.caps).get(column, UNLIMITED) for column in self._columns] for each in rules]
        widths = [column.keys.shape[1] for column in self._columns]
        self._limits = np.array(limits, np.int32).repeat(widths, 1)[which]  # [B, W]

    def __bool__(self) -> bool:
        return bool(self._columns)

    def keys(self, items: np.ndarray) -> np.ndarray:
        """[..., W]"""
        keys = np.concatenate([column.keys[items] for column in self._columns], -1)
        return keys * (items != NO_ITEM)[..., None]

    def room(self, rows: np.ndarray, keys: np.ndarray, taken: np.ndarray) -> np.ndarray:
        """For `keys` [B, D, W], in the lists `rows`, which hold the items `taken` [B, K]."""
        room = np.where(keys == BLANK, UNLIMITED, self._limits[rows, None])
        for items in taken.T[(taken != NO_ITEM).any(0)]:
            room -= self.shared(keys, self.keys(items))
        return room

    @staticmethod
    def shared(keys: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Which of `keys` [B, D, W] are among `others` [B, W]."""
        return (keys[..., None] == others[:, None, None]).any(3)

    def full_keys(self, rows: np.ndarray, taken: np.ndarray) -> np.ndarray:
        """Those without room [B, K × W], sorted and padded with BLANK."""
        keys = self.keys(taken)
        return np.sort((keys * (self.room(rows, keys, taken) <= 0)).reshape(len(rows), -1))

    def without(self, full_keys: np.ndarray) -> Tensor:
        """The items [N] that have none of these keys."""
        barred = [np.isin(column.keys, full_keys[full_keys != BLANK]).any(1) for column in self._columns]
        return torch.from_numpy(~np.logical_or.reduce(barred))
