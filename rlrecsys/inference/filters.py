"""`candidates` and `exclude` as masks, made for a few visitors at a time."""

import torch
from torch import Tensor

from rlrecsys.core.observation import NO_ITEM
from rlrecsys.core.sequences import ranges
from rlrecsys.data.decision_points import Filter


def shared_list(items: Tensor, item_count: int, allows: bool) -> Filter:
    """Allows only `items`, or all but them, to everyone."""
    mask = torch.full((item_count,), not allows)
    mask[items[items != NO_ITEM]] = allows
    return lambda places: mask


def own_lists(owners: Tensor, items: Tensor, item_count: int, allows: bool, exempt: Tensor) -> Filter:
    """The same with a list for each visitor, as pairs. Those who are `exempt` [U] are allowed everything."""
    known = (owners >= 0) & (items != NO_ITEM)
    owners, order = owners[known].sort()
    items = items[known][order]

    def mask_of(places: Tensor) -> Tensor:
        rows, pairs = ranges(torch.searchsorted(owners, places), torch.searchsorted(owners, places + 1))
        mask = (exempt[places, None] | (not allows)).repeat(1, item_count)
        mask[rows, items[pairs]] = allows
        return mask

    return mask_of
