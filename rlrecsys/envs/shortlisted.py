"""The slate environment: any world, seen through a user model's state and short list."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import Observation
from rlrecsys.envs.fitted import FittedWorld, Visitor
from rlrecsys.envs.world import Response, World
from rlrecsys.models.shortlist import Retriever
from rlrecsys.models.user_model import Belief, UserModel


@dataclass
class Watched(Batch):
    visitor: Visitor
    belief: Belief
    view: Observation


class ShortlistWorld(World[Watched]):
    """`users` behave, while `model` watches them and retrieves the candidates, as it will when served.

    The two may be different models: the agent's inputs then keep their meaning in front of a judge.
    """

    def __init__(self, users: FittedWorld, model: UserModel, candidates: int) -> None:
        super().__init__()
        self.users, self.model, self.candidates = users, model.eval(), candidates
        self.slate_size, self.horizon, self.reward_scale = users.slate_size, users.horizon, users.reward_scale
        self.retriever = Retriever(model, candidates, self.slate_size)
        self.register_buffer("item_features", self.retriever.item_features[: len(users.item_features)])
        openings = users.openings
        self.first_beliefs = (
            users.first_beliefs if model is users.model else model.follow(openings.history, openings.context)
        )

    def start(self, users: int, generator: torch.Generator) -> Watched:
        visitor = self.users.start(users, generator)
        return self._watched(visitor, self.first_beliefs[visitor.opening])

    def observe(self, state: Watched) -> Observation:
        return state.view

    def step(self, state: Watched, choices: Tensor, generator: torch.Generator) -> tuple[Watched, Response]:
        slates = state.view.items_at(choices)
        visitor, response = self.users.step(state.visitor, slates, generator)
        if self.model is self.users.model:
            return self._watched(visitor, visitor.belief), response
        seen = self.users.observe(state.visitor)
        forecast = self.model.forecast(state.belief, seen.context, seen.mask, slates)
        # What follows a leave is only ever valued as if the visit had gone on.
        step = replace(response, left=torch.zeros_like(response.left)).as_history()
        return self._watched(visitor, self.model.advance(state.belief, step, forecast)), response

    def _watched(self, visitor: Visitor, belief: Belief) -> Watched:
        seen = self.users.observe(visitor)
        scores = self.model.catalogue_scores(belief, seen.context, seen.mask)
        return Watched(visitor, belief, self.retriever(self.model, belief, seen, scores))
