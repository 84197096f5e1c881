"""Two stages: `Signals` retrieve a short list, and a `Reranker` gives each of its items a probability."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from rlrecsys.core.observation import NO_ITEM, Observation
from rlrecsys.core.settings import Settings
from rlrecsys.models.reranker import Reranker
from rlrecsys.recommenders.next_item.attention import SelfAttention
from rlrecsys.recommenders.next_item.clicks import RecentClicks
from rlrecsys.recommenders.next_item.config import RankerConfig
from rlrecsys.recommenders.next_item.signals import FEATURES, Retrieved, Signals

RERANKER_WIDTH = 64
FIRST_STAGE_SHARE = 0.15
"""It orders what is not on the short list, and what the reranker all but rules out."""


class LogFacts(Settings):
    repeats: bool
    timed: bool
    returns: bool  # enough clicks open a later visit to learn how those differ
    content_size: int
    context_size: int


class TwoStages(nn.Module):
    discounts: Tensor
    """[N]: the share of its chance that an item loses if it has had no click. It is 0 for one added later."""

    def __init__(self, config: RankerConfig, items: int, facts: LogFacts) -> None:
        super().__init__()
        self.config, self.timed, self.returns = config, facts.timed, facts.returns
        sequence = SelfAttention(config, items, facts.content_size, facts.context_size)
        self.signals = Signals(sequence, items, facts.repeats)
        self.reranker = Reranker(FEATURES, RERANKER_WIDTH)
        self.reranker.silence()
        self.register_buffer("discounts", torch.zeros(items))

    def retrieve(self, observation: Observation) -> Retrieved:
        """An item that nobody has clicked, not even this user, has no features to be reranked by."""
        assert observation.history is not None
        history = observation.history.last(self.config.memory)
        if not self.returns:  # the last visit is taken to go on
            history = replace(history, ends=history.ends.clone())
            history.ends[:, -1:] = False
        recent, mask = RecentClicks.of(history, self.config.clicks), observation.mask
        if not self.timed:  # row numbers stand in for times, and those of two logs have nothing in common
            recent = replace(recent, times=0 * recent.times)
        if not (clicked := self.signals.popularity.totals > 0).all():
            own = nn.functional.pad(clicked, (0, 1)).repeat(len(mask), 1)
            own[torch.arange(len(mask))[:, None], recent.items] = True
            mask = mask & own[:, : mask.shape[1]]
        taken = history.items.where(history.clicks, NO_ITEM).flatten(1)
        return self.signals.retrieve(recent, taken, observation.context, mask, self.config.candidates)

    def forward(self, observation: Observation) -> Tensor:
        """Each item's probability of being the next click [B, N]."""
        found = self.retrieve(observation)
        chances = found.chances.mul_(FIRST_STAGE_SHARE)
        if (unclicked := self.signals.popularity.totals == 0).any():
            tail = slice(int(unclicked.max(0).indices), None)  # they mostly come last, and a slice is no copy
            chances[:, tail].addcmul_(self._by_content(found.tastes, tail), unclicked[tail])
        learned = self.reranker(found.features).sigmoid() * (found.items != NO_ITEM)
        chances.scatter_add_(1, found.items.clamp(min=0), (1 - FIRST_STAGE_SHARE) * learned)
        return chances[:, : observation.mask.shape[1]].clamp_(max=1)

    def _by_content(self, tastes: Tensor, items: slice) -> Tensor:
        """The chances of `items`, were nothing but its content known of any item."""
        content = self.signals.sequence.placed_vectors
        return self.signals.content.lifts(tastes, content[items]) * (
            (1 - self.discounts[items]) / len(content)
        )
