"""What the chain model must know of a log before it is fitted."""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import one_hot

from rlrecsys.core.observation import OUTSIDE_LIST
from rlrecsys.core.sequences import Sequences
from rlrecsys.core.settings import Settings


class Page(Settings):
    name: str
    size: int = Field(1, description="of its usual slate")
    share: float = Field(description="of all steps, by which its entry in the context is centred")
    opens: float = Field(0, description="the share of its steps that open a visit")
    plain_reward: float = Field(0, description="of a mere click; one that pays more counts as a purchase")
    largest_reward: float = 0
    skip_reward: float = Field(0, description="the mean reward of an item that was not clicked")


class ChainShape(Settings):
    pages: tuple[Page, ...]
    page_column: int = Field(description="where the pages begin in the context")
    context_size: int
    items: int = Field(description="the commonest, which are modelled one by one")
    item_feature_size: int
    several_clicks: bool
    reward_scale: float

    @property
    def slate_sizes(self) -> dict[str, int]:
        """The entrance first."""
        return {
            page.name: page.size for page in sorted(self.pages, key=lambda page: -page.opens * page.share)
        }

    def of_pages(self, fact: str, pages: Tensor) -> Tensor:
        """A field of `Page` for each of `pages`."""
        return torch.tensor([getattr(page, fact) for page in self.pages], device=pages.device)[pages]

    def pages_in(self, context: Tensor) -> Tensor:
        """The page of each context [...]. A step that names none has the number P."""
        hot = context[..., self._columns] + self._shares(context)
        best, pages = hot.max(-1)
        return pages.where(best > 1 - 1e-4, len(self.pages))

    def listed(self, log: Sequences) -> Tensor:
        """The steps [S] that are lists on one of these pages."""
        in_lists = log.positions[log.row_offsets[:-1]] != OUTSIDE_LIST
        return in_lists & (self.pages_in(log.context) < len(self.pages))

    def on_pages(self, context: Tensor, pages: Tensor) -> Tensor:
        """`context` [B, F], had it been on these `pages`."""
        moved = context.clone()
        moved[:, self._columns] = one_hot(pages, len(self.pages)) - self._shares(context)
        return moved

    @property
    def _columns(self) -> slice:
        return slice(self.page_column, self.page_column + len(self.pages))

    def _shares(self, like: Tensor) -> Tensor:
        return like.new_tensor([page.share for page in self.pages])
