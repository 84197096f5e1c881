"""A fitted world in which only a share of what the model says about leaving holds."""

from typing import Any

import torch
from torch import Tensor

from rlrecsys.core.observation import History, Observation
from rlrecsys.core.policy import uniform_like
from rlrecsys.envs.world import Response, World


class WrappedWorld(World[Any]):
    """The same as `world`, until a subclass says otherwise."""

    def __init__(self, world: World) -> None:
        super().__init__()
        self.world, self.pages, self.several_clicks = world, world.pages, world.several_clicks
        self.slate_size, self.horizon, self.reward_scale = world.slate_size, world.horizon, world.reward_scale
        self.register_buffer("item_features", world.item_features)

    def start(self, users: int, generator: torch.Generator) -> Any:
        return self.world.start(users, generator)

    def initial_history(self, state: Any) -> History:
        return self.world.initial_history(state)

    def observe(self, state: Any) -> Observation:
        return self.world.observe(state)


class TemperedWorld(WrappedWorld):
    """The log-odds of leaving lie between the `usual` ones [2 P], by page and by click, and the model's."""

    usual: Tensor

    def __init__(self, world: World, usual: Tensor, credit: float) -> None:
        super().__init__(world)
        self.credit = credit
        self.register_buffer("usual", usual)

    def step(self, state: Any, choices: Tensor, generator: torch.Generator) -> tuple[Any, Response]:
        pages = self.observe(state).pages
        after, response = self.world.step(state, choices, generator)
        usual = self.usual[response.clicks.any(1) + 2 * (0 if pages is None else pages)]
        response.stay = (-usual.lerp(-response.stay.logit(1e-6), self.credit)).sigmoid()
        response.left = uniform_like(response.stay, generator) >= response.stay
        return after, response
