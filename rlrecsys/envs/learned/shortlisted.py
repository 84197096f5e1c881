"""Fitted users, as an agent will see real ones when served: through a model's belief and short list."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import History, Observation
from rlrecsys.envs.learned.base import Visitor
from rlrecsys.envs.learned.forgetting import ForgettingWorld
from rlrecsys.envs.learned.slate import FittedWorld
from rlrecsys.envs.retrieved import RetrievedWorld
from rlrecsys.envs.world import Response, World
from rlrecsys.models.protocol import CandidateGenerator
from rlrecsys.models.user.model import Belief, UserModel


class ShortlistWorld(RetrievedWorld):
    """The states of `users` have a `belief` of `model`, from which `retriever` finds the candidates."""

    def __init__(self, users: World, model: Any, retriever: CandidateGenerator) -> None:
        super().__init__(ForgettingWorld.around(users, model), retriever.size)
        self.users, self.model, self.retriever = users, model, retriever
        self.item_features = retriever.item_features[: len(users.item_features)]

    def view(self, inner: Any) -> Observation:
        return self.retriever(self.model, inner.belief, self.world.observe(inner))


@dataclass
class Watched(Batch):
    visitor: Visitor
    second: Belief
    belief: Belief  # whichever of the two the agent is to see


class WatchedWorld(World[Watched]):
    """`users` behave while a `second` model follows them, and it is the second's belief that an agent sees.

    With `cautious`, the agent sees the users' own model instead. Reward and the chance of staying are then
    the lower of the two models', so that it gains nothing by going where they disagree.
    """

    def __init__(self, users: FittedWorld, second: UserModel, cautious: bool = False) -> None:
        super().__init__()
        self.users, self.second, self.cautious = users, second.eval(), cautious
        self.slate_size, self.horizon, self.reward_scale = users.slate_size, users.horizon, users.reward_scale
        self.register_buffer("item_features", users.item_features)
        self.first_beliefs = second.follow(users.initial_states.history, users.initial_states.context)

    def start(self, users: int, generator: torch.Generator) -> Watched:
        visitor = self.users.start(users, generator)
        return self._watched(visitor, self.first_beliefs[visitor.initial])

    def initial_history(self, state: Watched) -> History:
        return self.users.initial_history(state.visitor)

    def observe(self, state: Watched) -> Observation:
        return self.users.observe(state.visitor)

    def step(self, state: Watched, choices: Tensor, generator: torch.Generator) -> tuple[Watched, Response]:
        visitor, response = self.users.step(state.visitor, choices, generator)
        context, second = state.visitor.context, self.second
        forecast = second.forecast(state.second, context, state.visitor.mask, choices)
        belief, opinion = self.users.outcome(
            second, state.second, context, forecast, choices, response.clicks
        )
        if self.cautious:
            response.reward = response.reward.minimum(opinion.reward)
            response.stay = response.stay.minimum(opinion.stay)
        return self._watched(visitor, belief), response

    def _watched(self, visitor: Visitor, second: Belief) -> Watched:
        return Watched(visitor, second, visitor.belief if self.cautious else second)
