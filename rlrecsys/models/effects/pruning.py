"""Static pruning: of a large catalogue, only the items that could reach a list are scored.

A mixture over latent classes is no inner product, so a vector index cannot search it. Instead the items are
put in one order, by how near they come to any sample user's list. A request scores the first that it allows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlrecsys.core.observation import NO_ITEM, Observation
from rlrecsys.core.policy import top_slates
from rlrecsys.models.effects.model import EffectsModel
from rlrecsys.models.effects.retrieval import EffectsRetriever
from rlrecsys.models.item_index import SubsetCache, allowed_by
from rlrecsys.models.retrieval import Found, Groups, sample_users

RECALL, MARGIN = 0.995, 1.25
"""The order is read so much further than holds this share of the short lists of other sample users."""
ORDERING_USERS, TESTING_USERS, SCORES_AT_ONCE = 256, 128, 2**23
DEPTH, FEWEST = 48, 512
"""The length of list for which the depth is tuned, and the fewest items that are scored."""


@dataclass(frozen=True)
class Tier:
    """The first allowed items of the order and all linked ones, by number, with their rows of the model."""

    items: np.ndarray
    chances: Tensor  # [1, Z, C]
    vectors: Tensor  # [1, C, D]
    allowed: int  # of `items`
    whole: bool  # no allowed item is left out

    @property
    def bytes(self) -> int:
        return self.items.nbytes + self.chances.nbytes + self.vectors.nbytes


class PrunedRetrieval:
    @torch.no_grad()
    def __init__(self, model: EffectsModel, retriever: EffectsRetriever | None) -> None:
        self._model, self._retriever = model, retriever
        self._depth = max(DEPTH, 3 * retriever.size if retriever else 0)
        self._linked = len(model.links) - 1 if model.reach or model.links.any() else 0
        self._tiers: SubsetCache[Tier] = SubsetCache()
        self._order = self._nearness().argsort(descending=True, stable=True).numpy()
        lists = torch.cat([self._short_lists(*users) for users in self._samples(TESTING_USERS, seed=1)])
        self.width = max(FEWEST, int(MARGIN * np.quantile(self._order.argsort()[lists.numpy()], RECALL)))

    @torch.no_grad()
    def __call__(self, belief: Any, context: Tensor, k: int, spare: int, groups: Groups) -> Found:
        width = self.width * 2 ** ((k + spare - 1) // self._depth).bit_length()
        tiers = [self._tiers.get(self._tier, masks, width) for _, masks in groups]
        model, recent = self._model, belief.traces.recent.numpy()
        shape = len(context), max(len(tier.items) for tier in tiers) + recent.shape[1]
        candidates, scores = np.full(shape, NO_ITEM), torch.empty(shape)
        # A user's latest clicks have columns of their own, as the pull to repeat one can lift any item.
        own = shape[1] - recent.shape[1] + (recent[:, None] == recent[..., None]).argmax(2)
        places, needed = own.copy(), np.zeros(len(context), int)
        for (members, _), tier in zip(groups, tiers, strict=True):
            rows, count = slice(None) if len(groups) == 1 else members, len(tier.items)
            candidates[rows, :count], scores[rows, count:] = tier.items, 0
            scores[rows, :count] = model.taste_scores(belief[rows], context[rows], tier.chances, tier.vectors)
            found = tier.items.searchsorted(recent[rows])
            listed = (found < count) & (np.take_along_axis(candidates[rows], found, 1) == recent[rows])
            places[rows] = np.where(listed, found, own[rows])
            needed[rows] = 0 if tier.whole else tier.allowed - spare
        np.put_along_axis(candidates, places, recent, 1)
        clicked = model.tables(model.rows(belief.traces.recent))
        scores[:, -recent.shape[1] :] = model.taste_scores(belief, context, *clicked)
        scores = model.after_clicks(scores, belief.traces, torch.from_numpy(places))
        return Found(torch.from_numpy(candidates), needed, scores)

    def _tier(self, masks: Sequence[Tensor], width: int) -> Tier:
        allowed = self._order[allowed_by(masks, len(self._order))[self._order]]
        # The model finds a linked item in the column of its number, so those are all there.
        items = np.union1d(allowed[:width], np.arange(self._linked))
        chances, vectors = self._model.tables(self._model.rows(torch.from_numpy(items))[None])
        scored = int(np.isin(allowed, items, kind="table").sum())
        return Tier(items, chances.contiguous(), vectors.contiguous(), scored, scored == len(allowed))

    def _nearness(self) -> Tensor:
        """The most by which each item passes the end of a list, over the fall to one 8 times as long."""
        count = len(self._model.vectors)
        nearness, stride = torch.full((count,), -torch.inf), int(np.clip(count // 30_000, 1, 8))
        depth = min(self._depth, count // 8) // stride
        for _, everything, scores in self._samples(ORDERING_USERS, seed=0):
            others = self._retriever.rankings(everything, scores) if self._retriever else []
            for ranking in (scores, *others):
                near, far = torch.from_numpy(
                    np.sort(ranking.numpy()[:, ::stride])[:, [-depth, -8 * depth]]
                ).T[..., None]
                nearness = nearness.maximum((ranking - near).div_((near - far).clamp(min=1e-6)).amax(0))
        return nearness

    def _short_lists(self, belief: Any, everything: Observation, scores: Tensor) -> Tensor:
        """Less the user's own latest clicks, which are always scored."""
        items = top_slates(scores, everything.mask, DEPTH // 2).choices
        if self._retriever:
            items = torch.cat([items, self._retriever(self._model, belief, everything, scores).candidates], 1)
        return items[(items[..., None] != belief.traces.recent[:, None]).all(2) & (items >= self._linked)]

    def _samples(self, count: int, seed: int) -> Iterator[tuple[Any, Observation, Tensor]]:
        """A few users at a time, with their scores for the whole catalogue."""
        (beliefs, contexts), items = sample_users(self._model, count, seed), len(self._model.vectors)
        for rows in torch.arange(count).split(max(1, SCORES_AT_ONCE // items)):
            everything = Observation(torch.ones((len(rows), items), dtype=torch.bool), contexts[rows])
            yield (
                beliefs[rows],
                everything,
                self._model.catalogue_scores(beliefs[rows], everything.context, everything.mask),
            )
