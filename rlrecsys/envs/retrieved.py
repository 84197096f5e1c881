"""A known world behind a retrieval stage, so that an agent ranks a short list and not the catalogue."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import NO_ITEM, Observation
from rlrecsys.core.policy import top_slates, varied_top
from rlrecsys.envs.world import Response, World

SMALL_CATALOGUE = 800
"""Up to this size a catalogue is offered whole, since its likeliest clicks may be nothing but bait."""


@dataclass
class Retrieval(Batch):
    inner: Batch
    view: Observation


class RetrievedWorld(World[Retrieval]):
    """The candidates are the items of highest `click_scores`, and that score is their feature."""

    def __init__(self, world: World, candidates: int) -> None:
        super().__init__()
        self.world, self.candidates = world, candidates
        self.slate_size, self.horizon, self.reward_scale = world.slate_size, world.horizon, world.reward_scale
        self.pages, self.days, self.several_clicks = world.pages, world.days, world.several_clicks
        self.register_buffer("item_features", world.item_features)

    def start(self, users: int, generator: torch.Generator) -> Retrieval:
        return self._retrieved(self.world.start(users, generator))

    def observe(self, state: Retrieval) -> Observation:
        return state.view

    def step(
        self, state: Retrieval, choices: Tensor, generator: torch.Generator
    ) -> tuple[Retrieval, Response]:
        inner, response = self.world.step(state.inner, state.view.items_at(choices), generator)
        return self._retrieved(inner), response

    def _retrieved(self, inner: Batch) -> Retrieval:
        return Retrieval(inner, self.view(inner))

    def view(self, inner: Batch) -> Observation:
        seen = self.world.observe(inner)
        scores, groups = self.world.click_scores(seen), self.world.item_groups
        likeliest = top_slates(scores, seen.mask, self.slate_size).choices
        found = varied_top(scores, seen.mask, groups, self.candidates, likeliest)
        items = found.clamp(min=0)
        own = torch.stack([scores.gather(1, items), *self.world.candidate_features(seen, items)], 2)
        return replace(
            seen,
            mask=found != NO_ITEM,
            candidates=items,
            candidate_features=own,
            candidate_groups=groups[items],
        )


def retrieving(world: World, candidates: int) -> World:
    """`world` itself, unless it offers a whole catalogue. A small one is offered whole, with the scores."""
    seen = world.observe(world.start(1, torch.Generator(world.device)))
    items = seen.mask.shape[1]
    if seen.candidates is not None:
        return world
    return RetrievedWorld(world, items if items <= SMALL_CATALOGUE else max(candidates, world.slate_size))
