"""A known world behind a retrieval stage, so that an agent ranks a short list and not the catalogue."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import Observation
from rlrecsys.core.policy import top_slates
from rlrecsys.envs.world import Response, World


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
        seen = self.world.observe(inner)
        best = top_slates(self.world.click_scores(seen), seen.mask, self.candidates)
        view = Observation(
            best.propensities > 0, seen.context, None, best.choices.clamp(min=0), best.scores[..., None]
        )
        return Retrieval(inner, view)


def retrieving(world: World, candidates: int) -> World:
    """`world` itself, unless it offers a whole catalogue of more than `candidates` items."""
    seen = world.observe(world.start(1, torch.Generator(world.device)))
    too_many = seen.candidates is None and seen.mask.shape[1] > candidates
    return RetrievedWorld(world, max(candidates, world.slate_size)) if too_many else world
