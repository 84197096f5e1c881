"""`max_per`: how much room each value of a column has left in a batch of lists."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rlrecsys.core.observation import NO_ITEM
from rlrecsys.data.sessions.grouping import changes, latest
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
        if not self._columns:
            return np.zeros((*items.shape, 0), np.uint64)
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

    @staticmethod
    def admitted(keys: np.ndarray, room: np.ndarray, left: np.ndarray, most: int) -> np.ndarray:
        """Which of `left` [B, D] fit, if each that fits is taken in turn. It is right up to the `most`th."""
        cells = keys.reshape(len(keys), -1)
        order = (cells.argsort(1, kind="stable") + np.arange(0, cells.size, cells.shape[1])[:, None]).ravel()
        starts = changes(cells.ravel()[order])
        starts[:: cells.shape[1]] = True
        firsts, places, room = latest(starts), order // keys.shape[2], room.ravel()[order]
        admitted = left
        while True:  # an item that one value bars takes no room from its other values
            guess, admitted = admitted, left.copy()
            earlier = (taken := guess.ravel()[places]).cumsum() - taken
            admitted.ravel()[places[earlier - earlier[firsts] >= room]] = False
            if keys.shape[2] == 1 or not ((admitted != guess) & (admitted.cumsum(1) - admitted < most)).any():
                return admitted

    def full_keys(self, rows: np.ndarray, taken: np.ndarray) -> np.ndarray:
        """Those without room [B, K × W], sorted and padded with BLANK."""
        if np.count_nonzero(taken != NO_ITEM, 1).max() < self._limits.min():
            return np.zeros((len(rows), 0), np.uint64)
        keys = self.keys(taken)
        return np.sort((keys * (self.room(rows, keys, taken) <= 0)).reshape(len(rows), -1))

    def without(self, full_keys: np.ndarray) -> Tensor:
        """The items [N] that have none of these keys."""
        barred = [np.isin(column.keys, full_keys[full_keys != BLANK]).any(1) for column in self._columns]
        return torch.from_numpy(~np.logical_or.reduce(barred))
