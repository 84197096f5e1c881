"""A world in which a fitted user model plays the users."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import History, Observation
from rlrecsys.core.policy import uniform_like
from rlrecsys.core.sequences import Sequences
from rlrecsys.envs.world import Response, World
from rlrecsys.models.choice import Forecast
from rlrecsys.models.user_model import Belief, UserModel


@dataclass
class Openings(Batch):
    """The moments at which logged visits began."""

    history: History
    context: Tensor  # [B, F]
    mask: Tensor  # [B, C] bool

    @classmethod
    def sample(
        cls, sequences: Sequences, steps: Tensor, count: int, memory: int, items: int, repeats: bool,
        generator: torch.Generator,
    ) -> "Openings":  # fmt: skip
        """Up to `count` of the visits that begin at one of `steps` [S] bool, over the first `items` items."""
        opening = (steps & sequences.ends.roll(1)).nonzero()[:, 0]
        stops = opening[torch.randperm(len(opening), generator=generator)[:count]]
        users = sequences.step_users[stops]
        mask = torch.ones((len(stops), items), dtype=torch.bool)
        if not repeats:
            mask &= ~sequences.consumed(users, stops, items)
        return cls(sequences.history(sequences.window(users, stops, memory)), sequences.context[stops], mask)


@dataclass
class Visitor(Batch):
    opening: Tensor  # [B] long
    belief: Belief
    mask: Tensor  # [B, C] bool


class FittedWorld(World[Visitor]):
    """Visits begin as logged ones did, and go on as the user model predicts.

    Candidates: the catalogue, less what was consumed unless `repeats`.
    Reward: the model's value of the clicks, or with `recovered_reward` the reward that explains them.
    End: by the model's chance of leaving.
    Observation: the logged context. What else a policy knows, it takes from the history.
    """

    def __init__(
        self, model: UserModel, openings: Openings, slate_size: int, horizon: int, repeats: bool,
        recovered_reward: bool = False,
    ) -> None:  # fmt: skip
        super().__init__()
        self.model, self.openings = model.eval(), openings
        self.slate_size, self.horizon = slate_size, horizon
        self.repeats, self.recovered_reward = repeats, recovered_reward
        self.reward_scale = 1.0 if recovered_reward else model.shape.reward_scale
        self.register_buffer("item_features", model.vectors.detach()[: openings.mask.shape[1]])
        self.first_beliefs = model.follow(openings.history, openings.context)

    def start(self, users: int, generator: torch.Generator) -> Visitor:
        opening = torch.randint(len(self.openings), (users,), generator=generator, device=self.device)
        return Visitor(opening, self.first_beliefs[opening], self.openings.mask[opening])

    def past(self, state: Visitor) -> History:
        return self.openings.history[state.opening]

    def observe(self, state: Visitor) -> Observation:
        return Observation(state.mask, self.openings.context[state.opening])

    def step(self, state: Visitor, choices: Tensor, generator: torch.Generator) -> tuple[Visitor, Response]:
        belief, seen = state.belief, self.observe(state)
        forecast = self.model.forecast(belief, seen.context, seen.mask, choices)
        clicks = self.model.rule.draw(forecast, belief.kinds.exp(), generator)
        after, response = self.outcome(self.model, belief, seen.context, forecast, choices, clicks)
        response.left = uniform_like(response.stay, generator) >= response.stay

        mask = state.mask
        if not self.repeats:
            rows, slots = clicks.nonzero(as_tuple=True)
            mask = mask.index_put((rows, choices[rows, slots]), mask.new_zeros(()))
        return Visitor(state.opening, after, mask), response

    def outcome(
        self,
        model: UserModel,
        belief: Belief,
        context: Tensor,
        forecast: Forecast,
        items: Tensor,
        clicks: Tensor,
    ) -> tuple[Belief, Response]:
        """What any `model` makes of `clicks`, were the visit to go on."""
        worth = model.recovered_rewards if self.recovered_reward else model.click_values
        values = worth(belief.state, context, items) * self.reward_scale
        response = Response.observed(items, clicks, values * clicks, left=torch.zeros_like(clicks[:, 0]))
        after = model.advance(belief, response.as_history(), forecast)
        response.reward = (forecast.marginal(belief.kinds.exp()) * values).sum(1)
        response.stay = (-model.leave_logits(after.state, context)).sigmoid()
        return after, response
