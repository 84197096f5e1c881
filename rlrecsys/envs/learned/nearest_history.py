"""LIRD's simulator (Zhao et al. 2018, arXiv 1801.00209): users answer as they did to similar lists."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn.functional import normalize, pad

from rlrecsys.core.batch import Batch
from rlrecsys.core.errors import InputError
from rlrecsys.core.observation import NO_ITEM, OUTSIDE_LIST, History
from rlrecsys.core.policy import uniform_like
from rlrecsys.core.seeding import at_most, generator_for
from rlrecsys.core.sequences import Sequences
from rlrecsys.core.settings import Settings
from rlrecsys.envs.learned.base import Visitor
from rlrecsys.envs.learned.slate import FittedWorld
from rlrecsys.envs.world import Response

MOST_PATTERNS = 1024


class NearestConfig(Settings):
    last: int = Field(10, ge=1, le=32, description="N: the clicked items that make a state")
    alpha: float = Field(0.2, ge=0, le=1, description="the weight of the state's cosine, beside the list's")
    records: PositiveInt = Field(50_000, description="a sample of this many logged lists is used")


@dataclass
class Patterns(Batch):
    """The logged pairs of state and list, in G groups by what each slot earned."""

    counts: Tensor  # [G]
    pairs: Tensor  # [G, (N + K) D] the sum of the group's unit states, then of its unit lists
    clicks: Tensor  # [G, K] bool
    rewards: Tensor  # [G, K] the group's mean
    leaving: Tensor  # [G] the share after which the visit ended

    @classmethod
    def logged(cls, log: Sequences, steps: Tensor, embeddings: Tensor, k: int, config: NearestConfig) -> Self:
        """From the lists among the steps that are marked [S], cut or padded to `k` slots."""
        steps = (steps & (log.positions[log.row_offsets[:-1]] != OUTSIDE_LIST)).nonzero()[:, 0]
        steps = at_most(steps, config.records, generator_for(0, "records"))
        lists = log.history(steps[:, None])[:, 0]
        if not lists.clicks.any():
            raise InputError("the nearest-history simulator found no list with a click in the training rows.")
        extra = 0, k - lists.items.shape[1]
        lists.items = pad(lists.items, extra, value=NO_ITEM)
        lists.clicks, lists.rewards = pad(lists.clicks, extra), pad(lists.rewards, extra)

        clicked = log.clicks.nonzero()[:, 0]
        places = torch.searchsorted(clicked, log.row_offsets[steps])[:, None] - 1 - torch.arange(config.last)
        rows = clicked[places.clamp(min=0)]
        own_first = log.row_offsets[log.step_offsets[log.step_users[steps]]]
        states = log.items[rows].where((places >= 0) & (rows >= own_first[:, None]), NO_ITEM)
        return cls.of(unit_pairs(embeddings, states, lists.items), lists)

    @classmethod
    def of(cls, pairs: Tensor, lists: History) -> Self:
        """From `pairs` [R, (N + K) D] and their `lists` [R, K].

        Rewards may be continuous, so a slot is a skip, a click, or a click worth more than the median.
        """
        clicks, rewards = lists.clicks, lists.rewards
        levels = clicks.long() + (clicks & (rewards > rewards[clicks].median()))
        patterns, groups, counts = levels.unique(dim=0, return_inverse=True, return_counts=True)

        def sums(values: Tensor) -> Tensor:
            return values.new_zeros((len(counts), *values.shape[1:])).index_add_(0, groups, values)

        means = sums(rewards) / counts[:, None], sums(lists.ends.float()) / counts
        every = cls(counts.float(), sums(pairs), patterns > 0, *means)
        return every[counts.argsort(descending=True, stable=True)[:MOST_PATTERNS]]

    def chances(self, weighted_pairs: Tensor) -> Tensor:
        """Of each group [B, G]: the sum of its records' cosines, or its size where none is above zero."""
        weights = (weighted_pairs @ self.pairs.T).clamp(min=0)
        return normalize(weights.where(weights.any(1, keepdim=True), self.counts), p=1)


def unit_pairs(
    embeddings: Tensor, states: Tensor, lists: Tensor, weights: tuple[float, float] = (1, 1)
) -> Tensor:
    """The embeddings of `states` [B, N] end to end and of unit length, then those of `lists` [B, K]."""
    padded = pad(embeddings, (0, 0, 0, 1))  # NO_ITEM picks the last row
    units = (normalize(padded[items].flatten(1)) for items in (states, lists))
    return torch.cat([weight * unit for weight, unit in zip(weights, units, strict=True)], 1)


class NearestHistoryWorld(FittedWorld):
    """Clicks, rewards and leaving come from the log. The user model only watches, for the agent's view."""

    embeddings: Tensor

    def __init__(self, config: NearestConfig, patterns: Patterns, embeddings: Tensor, *fitted: Any) -> None:
        super().__init__(*fitted)
        self.config, self.patterns = config, patterns
        self.register_buffer("embeddings", embeddings)

    def look(self, state: Visitor, choices: Tensor, generator: torch.Generator) -> tuple[Visitor, Response]:
        config, belief, seen = self.config, state.belief, self.observe(state)
        recent = belief.state.recent[:, : config.last]
        pairs = unit_pairs(self.embeddings, recent, choices, (config.alpha, 1 - config.alpha))
        drawn = self.patterns[torch.multinomial(self.patterns.chances(pairs), 1, generator=generator)[:, 0]]
        shown, left = choices != NO_ITEM, uniform_like(drawn.leaving, generator) < drawn.leaving
        response = Response.observed(choices, drawn.clicks & shown, drawn.rewards * shown, left)
        forecast = self.model.forecast(belief, seen.context, seen.mask, choices)
        after, _ = self.outcome(self.model, belief, seen.context, forecast, choices, response.clicks)
        return self.moved_on(state, after, response), response
