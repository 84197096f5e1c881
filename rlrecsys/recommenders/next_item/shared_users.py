"""Which items have the same users, whenever they took them."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from rlrecsys.models.factors import association_factors
from rlrecsys.recommenders.classic.ease import ease_weights
from rlrecsys.recommenders.classic.sparse import sparse, with_values
from rlrecsys.recommenders.next_item.clicks import ClickStream

REGRESSED, RIDGE = 2048, 500
"""EASE is dense, so only so many of the commonest items have it."""


class SharedUsers(nn.Module):
    """Factors tell broad tastes apart, and EASE what one item says of another beyond those.

    Each table ends in zeros, which stand for all further items.
    """

    sources: Tensor  # [n + 1, RANK]: sources[i] · targets[j] is how far a user of i is one of j
    targets: Tensor
    ease: Tensor  # [m + 1, m + 1] half, in standard deviations

    def __init__(self) -> None:
        super().__init__()
        for name in ("sources", "targets"):
            self.register_buffer(name, torch.zeros(0))
        self.register_buffer("ease", torch.zeros(0, dtype=torch.half))

    def count(self, clicks: ClickStream, factored: int) -> None:
        """Only the first `factored` items are read."""
        pairs = (clicks.users * factored + clicks.items)[clicks.items < factored].unique()
        users = pairs // factored
        entries = users.bincount()[users].rsqrt().numpy(), (users.numpy(), (pairs % factored).numpy())
        owned = sparse(entries, shape=(clicks.log.user_count, factored + 1))
        self.sources, self.targets = (side.contiguous() for side in association_factors(owned, owned))
        weights = ease_weights(with_values(owned[:, : min(factored, REGRESSED)], 1), RIDGE)
        self.ease = pad(weights / weights.std(correction=0).clamp(min=1e-9), (0, 1, 0, 1)).half()

    def factors(self, items: Tensor) -> tuple[Tensor, Tensor]:
        """As targets and as sources."""
        rows = items.clamp(max=len(self.sources) - 1)
        return self.targets[rows], self.sources[rows]

    def regressed(self, items: Tensor, past: Tensor) -> Tensor:
        """EASE's weight [B, M, L] of each of `past` [B, L] for each of `items` [B, M]."""
        size = len(self.ease)
        cells = items.clamp(max=size - 1)[..., None] + size * past.clamp(max=size - 1)[:, None]
        return self.ease.take(cells).float()
