"""A world in which the effects model plays the users, for one visit or for many."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from rlrecsys.core.observation import NO_ITEM, Observation
from rlrecsys.envs.learned.base import InitialStates, LearnedWorld, Visitor
from rlrecsys.envs.learned.returning import Horizon, Lifetime
from rlrecsys.envs.world import Response
from rlrecsys.models.effects.model import EffectsBelief, EffectsModel


@dataclass
class Member(Visitor):
    lifetime: Lifetime


class EffectsWorld(LearnedWorld[EffectsModel]):
    """Each user is drawn into a latent class and stays in it, so no click can make them someone else."""

    def __init__(
        self, model: EffectsModel, initial_states: InitialStates, slate_size: int, longest_visit: int,
        repeats: bool, horizon: Horizon = Horizon(),
    ) -> None:  # fmt: skip
        super().__init__(model, initial_states, horizon.steps(longest_visit), repeats)
        self.slate_size, self.span, self.days = slate_size, horizon, horizon.days
        self.reward_scale, self.several_clicks = model.shape.reward_scale, model.shape.several_clicks
        # No gain is claimed past the longest logged visit, but an agent must not learn to cash in there.
        self.deadline = math.inf if horizon.discounted and not model.capped else int(model.longest_visit)
        self.register_buffer("item_features", model.vectors[: initial_states.mask.shape[1]])

    def start(self, users: int, generator: torch.Generator) -> Member:
        state = super().start(users, generator)
        return Member(**vars(state), lifetime=self.span.begin(state.belief.classes, generator))

    def observe(self, state: Any) -> Observation:
        return Observation(state.mask, state.context, hidden=state.lifetime.latent @ self.model.classes)

    def step(self, state: Any, choices: Tensor, generator: torch.Generator) -> tuple[Visitor, Response]:
        model, latent, traces = self.model, state.lifetime.latent, state.belief.traces
        situation, nothing = model.situation(state.context), torch.zeros_like(choices, dtype=torch.bool)
        response = Response.observed(choices, nothing, nothing.float(), nothing[:, 0])
        forecast = model.forecast(traces, situation, response.as_history()[:, 0])
        response.chances = forecast.marginal(latent)
        response.clicks = model.rule.draw(forecast, latent, generator)
        values = (
            self.reward_scale * model.values(model.log_values(situation, choices) @ latent[..., None])[..., 0]
        )
        for_showing = self.reward_scale * model.shown_rewards[choices] * (choices != NO_ITEM)
        response.rewards = for_showing + values * response.clicks
        response.reward = (for_showing + values * response.chances).sum(1)

        step = response.as_history()[:, 0]
        after = model.keeper.stepped(traces, step, model.placed_vectors)
        staying = (model.staying(after, situation, step) * latent).sum(1)
        response.stay = staying * (after.depth < self.deadline)
        lifetime = self.span.decide(model, state.lifetime, after, situation, response, generator)
        assert response.gap is not None
        step.ends = response.gap > 0
        classes = (state.belief.classes + model.evidence(forecast, after, situation, step)).log_softmax(1)
        belief = EffectsBelief(model.keeper.ended(after, step.ends), classes)
        return self.moved_on(replace(state, lifetime=lifetime), belief, response), response
