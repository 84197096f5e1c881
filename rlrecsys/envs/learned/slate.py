"""A world in which a fitted user model plays the users."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from rlrecsys.core.observation import NO_ITEM
from rlrecsys.core.policy import uniform_like
from rlrecsys.envs.learned.base import InitialStates, LearnedWorld, Visitor
from rlrecsys.envs.learned.list_reward import Window
from rlrecsys.envs.world import Response
from rlrecsys.models.user.choice import Forecast
from rlrecsys.models.user.model import Belief, UserModel


class FittedWorld(LearnedWorld[UserModel]):
    """Users click and leave as the sequence model predicts.

    Reward: the model's value of the clicks, or with `recovered_reward` the reward that explains them.
        With a `window`, a step is several looks at one slate, and is paid as that says.
    End: by the model's chance of leaving.
    """

    def __init__(
        self, model: UserModel, initial_states: InitialStates, slate_size: int, horizon: int, repeats: bool,
        recovered_reward: bool = False, window: Window | None = None,
        own_reward: Callable[[Response], Tensor] | None = None,
    ) -> None:  # fmt: skip
        super().__init__(model, initial_states, horizon, repeats)
        self.slate_size, self.recovered_reward, self.own_reward = slate_size, recovered_reward, own_reward
        self.several_clicks = model.shape.several_clicks
        self.window, self.click_scale = window, 1.0 if recovered_reward else model.shape.reward_scale
        self.reward_scale = self.click_scale if window is None else window.scale(self.click_scale)
        self.register_buffer("item_features", model.vectors.detach()[: initial_states.mask.shape[1]])

    def step(self, state: Visitor, choices: Tensor, generator: torch.Generator) -> tuple[Visitor, Response]:
        if self.window is not None:
            return self.window.gather(self, self.look, state, choices, generator)
        after, response = self.look(state, choices, generator)
        if self.own_reward is not None:
            response = replace(response, rewards=self.own_reward(response) * (choices != NO_ITEM)).realised()
        return after, response

    def look(self, state: Visitor, choices: Tensor, generator: torch.Generator) -> tuple[Visitor, Response]:
        belief, seen = state.belief, self.observe(state)
        forecast = self.model.forecast(belief, seen.context, seen.mask, choices)
        clicks = self.model.rule.draw(forecast, belief.classes.exp(), generator)
        after, response = self.outcome(self.model, belief, seen.context, forecast, choices, clicks)
        response.left = uniform_like(response.stay, generator) >= response.stay
        return self.moved_on(state, after, response), response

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
        values = worth(belief.state, context, items) * self.click_scale
        if_skipped = torch.zeros_like(values)
        if model.skip_value is not None and not self.recovered_reward:
            if_skipped = model.skip_value(belief.state, context).of(items, model.vectors)
            if_skipped *= self.click_scale * (items != NO_ITEM)
        paid = values.where(clicks, if_skipped)
        response = Response.observed(items, clicks, paid, left=torch.zeros_like(clicks[:, 0]))
        after = model.advance(belief, response.as_history(), forecast)
        response.reward = if_skipped.lerp(values, forecast.marginal(belief.classes.exp())).sum(1)
        response.stay = (-model.leave_logits(after.state, context)).sigmoid()
        return after, response
