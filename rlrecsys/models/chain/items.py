"""What each item does on each page, shrunk by as much as the log leaves in doubt."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, pad

APPEAL, SHOWING, BUYING, SIZE, EXIT_HAZARD, FIRST_MOVE = range(6)
"""An item's effects: on a click, on being shown, on a purchase and its size, on leaving when merely shown,
and then when clicked on each next page and on leaving."""
TRAITS = 2
"""The last entries of a vector give none of these, which leaves them to say what a click does to the user."""
MAP_PRIOR = 30.0
"""The precision of the prior on the maps from features to vectors, and from vectors to effects."""
MOST_EFFECTS = 2_000_000
"""Items × pages × effects. With many pages, fewer items are modelled one by one."""


def modelled_items(items: int, pages: int) -> int:
    return min(items, MOST_EFFECTS // (pages * (FIRST_MOVE + pages + 1)))


@dataclass
class ItemTable:
    """The last row stands for every item that is not modelled."""

    vectors: Tensor  # [N + 1, D]
    effects: Tensor  # [N + 1, P, E]

    def effects_of(self, items: Tensor, pages: Tensor) -> Tensor:
        """Of each user's `items` [B, C] on that user's page [B, C, E]."""
        return embedding(items * self.effects.shape[1] + pages[:, None], self.effects.flatten(0, 1))


class ItemEffects(nn.Module):
    """An effect is a projection of the item's vector, which all pages share, plus a part of its own.

    Both are Gaussian, and fitted by variational inference together with their scales. So a rare item
    borrows from its other pages and its features, and an effect that the site does not have goes to zero.
    """

    explained: Tensor
    """The part of each vector that the item's features give."""

    def __init__(self, items: int, pages: int, width: int, feature_size: int) -> None:
        super().__init__()
        self.width, effects = width, FIRST_MOVE + pages + 1
        self.means = nn.Parameter(torch.zeros(items, width + pages * effects))
        self.log_deviations = nn.Parameter(torch.full_like(self.means, -1.0))
        self.feature_map = nn.Parameter(torch.zeros(feature_size, width))
        self.loadings = nn.Parameter(0.01 * torch.randn(width - TRAITS, pages, effects))
        self.scales = nn.Parameter(torch.full((pages, effects), 0.3))
        self.register_buffer("explained", torch.zeros(items, width))

    def expected(self) -> ItemTable:
        return self._table(self.means)

    def drawn(self, features: Tensor) -> ItemTable:
        explained = features @ self.feature_map
        self.explained = explained.detach()
        return self._table(self.means + self.log_deviations.exp() * torch.randn_like(self.means), explained)

    def divergence(self) -> Tensor:
        """Of the posterior from the standard normal prior."""
        posterior = (self.means.square() + (2 * self.log_deviations).exp() - 1) / 2 - self.log_deviations
        return posterior.sum() + MAP_PRIOR / 2 * (
            self.feature_map.square().sum() + self.loadings.square().sum()
        )

    def _table(self, draws: Tensor, explained: Tensor | None = None) -> ItemTable:
        vectors = draws[:, : self.width] + (self.explained if explained is None else explained)
        own = draws[:, self.width :].unflatten(1, self.scales.shape)
        effects = torch.addcmul(torch.tensordot(vectors[:, :-TRAITS], self.loadings, 1), own, self.scales)
        return ItemTable(pad(vectors, (0, 0, 0, 1)), pad(effects, (0, 0, 0, 0, 0, 1)))
