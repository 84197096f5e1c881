"""Episodes that span visits, for any fitted world."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import History, Observation
from rlrecsys.core.policy import uniform_like
from rlrecsys.envs.learned.base import Visitor
from rlrecsys.envs.learned.tempered import WrappedWorld
from rlrecsys.envs.world import Response, World
from rlrecsys.models.effects.model import EffectsModel
from rlrecsys.models.effects.traces import Traces

MOST_STEPS = 200


@dataclass
class Lifetime(Batch):
    latent: Tensor  # [B, Z] one-hot: the user's true class
    days_left: Tensor  # [B]


@dataclass(frozen=True)
class Horizon:
    """An episode ends when the user leaves and is not back within `days`.

    If `discounted`, the time left is drawn anew at each step with that mean, which weighs a visit by
    exp(−elapsed / `days`). An agent is trained so, since in service no user's horizon ever runs out.
    """

    days: float = 0
    discounted: bool = False

    def steps(self, in_a_visit: int) -> int:
        return max(MOST_STEPS, in_a_visit) if self.days else in_a_visit

    def begin(self, classes: Tensor, generator: torch.Generator) -> Lifetime:
        """For users whose classes have these log-probabilities [B, Z]."""
        latent = torch.zeros_like(classes).scatter_(1, classes.exp().multinomial(1, generator=generator), 1)
        return Lifetime(latent, torch.full_like(latent[:, 0], self.days))

    def decide(
        self, model: EffectsModel, lifetime: Lifetime, after: Traces, situation: Tensor, response: Response,
        generator: torch.Generator,
    ) -> Lifetime:  # fmt: skip
        """Fill in `response`, whose `stay` is the chance that the visit goes on, for the whole episode."""
        staying, latent = response.stay, lifetime.latent
        leave_luck, end_luck, gap_luck, time_luck = uniform_like(latent[:, :1].expand(-1, 4), generator).T
        response.gap = torch.zeros_like(staying)
        if self.days:
            within = -self.days * (-time_luck).log1p() if self.discounted else lifetime.days_left
            comeback = model.comeback(after, situation, response.as_history()[:, 0])
            comeback = comeback.map(lambda each: (each * latent).sum(1, keepdim=True))
            response.stay = staying + (1 - staying) * model.gaps.back_within(comeback, within)[:, 0]
            # What follows is as if the user is seen again, in this visit or in the next.
            ends = end_luck * response.stay > staying
            response.gap = model.gaps.drawn(comeback.pace[:, 0], within, gap_luck) * ends
        response.left = leave_luck >= response.stay
        return Lifetime(latent, (lifetime.days_left - response.gap).clamp(min=0))


@dataclass
class Regular(Batch):
    visitor: Visitor
    entrance: Tensor  # [B, F] the context in which each visit opens
    traces: Traces
    lifetime: Lifetime

    @property
    def belief(self) -> Any:
        return self.visitor.belief


class ReturningChain(WrappedWorld):
    """Visits go as in a fitted chain, and the effects model says whether and when the next one begins."""

    def __init__(self, world: World, model: EffectsModel, horizon: Horizon) -> None:
        super().__init__(world)
        self.model, self.span, self.days = model, horizon, horizon.days
        self.horizon = horizon.steps(world.horizon)

    def start(self, users: int, generator: torch.Generator) -> Regular:
        visitor, classes = self.world.start(users, generator), self.model.prior.log_softmax(0)
        lifetime = self.span.begin(classes.expand(users, -1), generator)
        return Regular(visitor, visitor.context, self.model.keeper.blank(users), lifetime)

    def initial_history(self, state: Regular) -> History:
        return self.world.initial_history(state.visitor)

    def observe(self, state: Regular) -> Observation:
        return self.world.observe(state.visitor)

    def step(self, state: Regular, choices: Tensor, generator: torch.Generator) -> tuple[Regular, Response]:
        model, (visitor, response) = self.model, self.world.step(state.visitor, choices, generator)
        after = model.keeper.stepped(state.traces, response.as_history()[:, 0], model.placed_vectors)
        response.stay = response.stay * (after.depth < model.longest_visit)
        situation = model.situation(state.visitor.context)
        lifetime = self.span.decide(model, state.lifetime, after, situation, response, generator)
        assert response.gap is not None
        ends = response.gap > 0
        visitor.belief.recent.ends[:, -1] = ends
        visitor = replace(visitor, context=state.entrance.where(ends[:, None], visitor.context))
        return Regular(visitor, state.entrance, model.keeper.ended(after, ends), lifetime), response
