"""What worlds of several pages have in common."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from rlrecsys.core.observation import NO_ITEM, History, Observation
from rlrecsys.core.policy import gumbel_like
from rlrecsys.envs.world import State, World


class ChainWorld(World[State]):
    """Of a known world's inner state, a log records the page alone. It comes first in the context."""

    task: ClassVar[str] = "chain"
    sizes: Tensor  # [P] long

    def __init__(self, pages: Mapping[str, int], horizon: int) -> None:
        super().__init__()
        self.pages, self.slate_size, self.horizon = dict(pages), max(pages.values()), horizon
        self.register_buffer("sizes", torch.tensor(list(pages.values())))

    def initial_history(self, state: State) -> History:
        history = super().initial_history(state)
        history.context = torch.zeros((len(state), 0, len(self.pages)), device=self.device)
        return history

    def shown(self, choices: Tensor, pages: Tensor) -> Tensor:
        """`choices` [B, K], less those for which each user's page has no room."""
        return choices.where(
            torch.arange(choices.shape[1], device=self.device) < self.sizes[pages, None], NO_ITEM
        )

    def on_pages(self, pages: Tensor, recent: Tensor, *inner: Tensor) -> Observation:
        """An observation of the whole catalogue."""
        seen = self.whole_catalogue(torch.cat([one_hot(pages, len(self.pages)).float(), *inner], 1))
        seen.pages, seen.recent = pages, recent
        return seen


def draw_moves(moves: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """From logits [B, P + 1], of which the last is leaving: the next page were they to stay, and who left."""
    luck = moves + gumbel_like(moves, generator)
    best, pages = luck[:, :-1].max(1)
    return pages, luck[:, -1] > best


def remembered(recent: Tensor, items: Tensor, clicks: Tensor) -> Tensor:
    """`recent` [B, M], one step later."""
    return torch.cat([recent[:, 1:], items.where(clicks, NO_ITEM).amax(1, keepdim=True)], 1)
