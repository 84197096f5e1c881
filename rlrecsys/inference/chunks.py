"""How many users a policy is asked about at once."""

from collections.abc import Iterator

from torch import Tensor

MAX_USERS, MAX_SCORES = 512, 2**23
"""What one call of the policy may take on, which bounds memory whatever the catalogue's size."""

SCORES_PER_SLOT = 64
"""A slot carries its item's vector, which takes the memory of about this many scores."""


def chunks(lengths: Tensor, items: int, k: int = 1) -> Iterator[Tensor]:
    """Places in `lengths`. Histories of like length go together, since a chunk is padded to its longest."""
    size = max(1, min(MAX_USERS, MAX_SCORES // max(items, SCORES_PER_SLOT * k)))
    return filter(len, lengths.argsort(stable=True).split(size))
