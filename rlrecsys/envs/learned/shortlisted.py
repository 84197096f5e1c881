"""The slate environment: fitted users, seen through a user model's state and short list."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import Observation
from rlrecsys.envs.learned.slate import FittedWorld, Visitor
from rlrecsys.envs.world import Response, World
from rlrecsys.models.retrieval import Retriever
from rlrecsys.models.user.model import Belief, UserModel


@dataclass
class Watched(Batch):
    visitor: Visitor
    second: Belief | None  # what a model other than the users' own believes
    view: Observation


class ShortlistWorld(World[Watched]):
    """`users` behave, while `model` watches them and retrieves the candidates, as it will when served.

    In the held-out simulator the two are different models, and the agent's inputs keep their meaning.
    In training they are the same, and an `ensemble_member` may watch too. Reward and the chance of staying
    are then the lower of the two models', so an agent gains nothing by going where they disagree.
    """

    def __init__(
        self, users: FittedWorld, model: UserModel, candidates: int, ensemble_member: UserModel | None = None
    ) -> None:
        super().__init__()
        self.users, self.model, self.candidates = users, model.eval(), candidates
        self.slate_size, self.horizon, self.reward_scale = users.slate_size, users.horizon, users.reward_scale
        self.retriever = Retriever(model, candidates, self.slate_size)
        self.register_buffer("item_features", self.retriever.item_features[: len(users.item_features)])
        self.held_out = model is not users.model
        self.second = model if self.held_out else ensemble_member
        past, context = users.initial_states.history, users.initial_states.context
        self.first_beliefs = None if self.second is None else self.second.follow(past, context)

    def start(self, users: int, generator: torch.Generator) -> Watched:
        visitor = self.users.start(users, generator)
        return self._watched(
            visitor, None if self.first_beliefs is None else self.first_beliefs[visitor.initial]
        )

    def observe(self, state: Watched) -> Observation:
        return state.view

    def step(self, state: Watched, choices: Tensor, generator: torch.Generator) -> tuple[Watched, Response]:
        items = state.view.items_at(choices)
        visitor, response = self.users.step(state.visitor, items, generator)
        if self.second is None or state.second is None:
            return self._watched(visitor, None), response
        seen = self.users.observe(state.visitor)
        forecast = self.second.forecast(state.second, seen.context, seen.mask, items)
        belief, opinion = self.users.outcome(
            self.second, state.second, seen.context, forecast, items, response.clicks
        )
        if not self.held_out:
            response.reward = response.reward.minimum(opinion.reward)
            response.stay = response.stay.minimum(opinion.stay)
        return self._watched(visitor, belief), response

    def _watched(self, visitor: Visitor, second: Belief | None) -> Watched:
        belief = second if self.held_out and second is not None else visitor.belief
        return Watched(visitor, second, self.retriever(self.model, belief, self.users.observe(visitor)))
