"""The generative adversarial user model (Chen et al., ICML 2019, arXiv 1812.10613).

Beyond the paper's choice among shown items, it predicts position bias, no click, what a click is worth
and whether the visit ends. With impressions, a user is also of one of Z latent classes, each with a lasting
taste. Bayes' rule tracks the class from clicks and skips, which is sound whoever chose the slates.
"""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import NO_ITEM, OUTSIDE_LIST, History, Observation
from rlrecsys.core.policy import MASKED
from rlrecsys.models.user.choice import ChoiceRule, Forecast, PositionBias
from rlrecsys.models.user.config import LogShape, UserModelConfig
from rlrecsys.models.user.exposure import Exposure
from rlrecsys.models.user.latent_classes import LatentClasses
from rlrecsys.models.user.scoring import Preference, Scorer
from rlrecsys.models.user.state import DECAYS, Carry, StateTracker, UserState, shifted


@dataclass
class Belief(Batch):
    """All that the model has concluded from a history."""

    state: UserState
    carry: Carry
    classes: Tensor  # [B, Z] log-probabilities


class UserModel(nn.Module):
    effect_maps: Tensor
    """Affine maps [2, D + 1] from an item's vector to a click's usual value, and to its retention effect:
    how far it keeps the user, in standard deviations among the items."""
    long_term_weight: Tensor
    """The weight of an item's retention effect beside its reward now."""

    def __init__(self, config: UserModelConfig, shape: LogShape) -> None:
        super().__init__()
        settled = config.settled(shape)
        self.config, self.shape, self.item_decay = (
            config.model_copy(update=settled),
            shape,
            settled["item_decay"],
        )
        width, context_size = settled["width"], shape.context_size
        scorer = partial(Scorer, width, context_size, settled["dropout"])
        self.vectors = nn.Parameter(torch.zeros(shape.items, width))
        self.feature_map = nn.Parameter(torch.zeros(shape.item_feature_size, width))
        self.register_buffer("effect_maps", torch.zeros(2, width + 1))
        self.register_buffer("long_term_weight", torch.zeros(()))
        self.tracker = StateTracker(settled["state"], width, settled["dropout"])
        self.classes = LatentClasses(settled["kinds"] if shape.has_impressions else 1, width)
        self.choice, self.rule = scorer(), ChoiceRule(shape.several_clicks)
        self.exposure = Exposure(width, context_size) if shape.has_impressions else None
        self.value = scorer() if shape.reward_variance else None
        self.skip_value = scorer() if shape.skips_pay else None
        self.adversary = scorer() if config.game == "l2" else None
        self.adversary_bias = PositionBias() if config.game == "l2" else None
        leave_inputs = (1 + 2 * len(DECAYS)) * width + context_size
        self.leave = nn.Sequential(
            nn.Dropout(0.3), nn.Linear(leave_inputs, width), nn.ELU(), nn.Linear(width, 1)
        )

    @torch.no_grad()
    def follow(self, history: History, context: Tensor, belief: Belief | None = None) -> Belief:
        """From the steps of `history` that the model can remember, which may go on from a `belief`."""
        if belief is not None:
            return self._follow(history, context, belief)
        history = history.last(self.config.memory)
        size = max(1, 2**14 // max(1, history.items[:1].numel()))  # small enough to stay in the cache
        parts = [
            self._follow(history[first : first + size], context[first : first + size])
            for first in range(0, len(context), size)
        ]
        return parts[0] if len(parts) == 1 else Belief.concatenate(parts)

    def advance(self, belief: Belief, step: History, forecast: Forecast) -> Belief:
        """One simulated slate later, given what `forecast` said of it."""
        if self.shape.has_impressions:
            after, carry = self.tracker(step, self.vectors, belief.state, belief.carry)
            classes = belief.classes + self._evidence(forecast, step.clicks[:, 0])
            return Belief(after[:, 0], carry, classes.log_softmax(1))
        # The model has never seen a skip, so it is shown the consumed item alone, or nothing.
        consumed = replace(step, items=step.items.where(step.clicks, NO_ITEM))
        after, carry = self.tracker(consumed, self.vectors, belief.state, belief.carry)
        idle = (~step.clicks.any(2)[:, 0]).nonzero()[:, 0]
        return Belief(after[:, 0], carry, belief.classes).with_rows(idle, belief[idle])

    def preference(self, belief: Belief, context: Tensor) -> Preference:
        """At the user's expected taste."""
        return self.classes.expected(self.choice(belief.state, context), belief.classes.exp())

    def answered(self, belief: Belief, asked: Observation, step: History) -> tuple[Belief, Tensor]:
        """The belief after `step` [B, 1, K], and the chance that the visit goes on."""
        after = self.advance(belief, step, self.forecast(belief, asked.context, asked.mask, step.items[:, 0]))
        return after, (-self.leave_logits(after.state, asked.context)).sigmoid()

    def catalogue_scores(self, belief: Belief, context: Tensor, mask: Tensor) -> Tensor:
        """Log-odds against no click for the first C items [B, C].

        A log without impressions never shows a refusal. There, no click is given the weight of all
        allowed items together.
        """
        scores = self.preference(belief, context).of_all(self.vectors[: mask.shape[1]])
        return scores if self.shape.has_impressions else scores.masked_fill_(~mask, MASKED).log_softmax(1)

    def forecast(self, belief: Belief, context: Tensor, mask: Tensor, slates: Tensor) -> Forecast:
        """What each class of user would do with `slates` [B, K]."""
        positions = torch.arange(slates.shape[1], device=slates.device)
        if self.shape.has_impressions:
            return self.forecast_lists(self.choice(belief.state, context), slates, positions, self.vectors)
        scores = self.catalogue_scores(belief, context, mask).gather(1, slates.clamp(min=0))[..., None]
        chances = self.rule.chances(scores, positions, slates != NO_ITEM)
        return Forecast(chances, attention=torch.full_like(scores[:, 0], 20))

    def forecast_lists(
        self, preference: Preference, items: Tensor, positions: Tensor, vectors: Tensor
    ) -> Forecast:
        scores = self.classes.scores(preference, items, vectors)
        listed = (items != NO_ITEM) & (positions != OUTSIDE_LIST)
        return Forecast(self.rule.chances(scores, positions, listed), preference.attention)

    def click_values(
        self, state: UserState, context: Tensor, items: Tensor, vectors: Tensor | None = None
    ) -> Tensor:
        """The expected reward of a click on each item [B, K], in units of `shape.reward_scale`."""
        if self.value is None:
            return torch.ones_like(items, dtype=torch.float)
        return 1 + self.value(state, context).of(items, self.vectors if vectors is None else vectors)

    def recovered_rewards(self, state: UserState, context: Tensor, items: Tensor) -> Tensor:
        """The reward r(s, a) under which the logged choices are the user's best response [B, K]."""
        return (self.adversary or self.choice)(state, context).of(items, self.vectors)

    def leave_logits(self, after: UserState, context: Tensor) -> Tensor:
        """The log-odds that the visit ends, from the state after a step [B]."""
        inputs = [after.summary, after.clicked.flatten(1), after.skipped.flatten(1), context]
        # An item's last trait acts directly, which is learned from far fewer leaves than the network is.
        return self.leave(torch.cat(inputs, 1))[:, 0] + 4 * after.clicked[:, 0, -1]

    def _evidence(self, forecast: Forecast, clicks: Tensor) -> Tensor:
        return torch.logaddexp(*self.rule.log_likelihoods(forecast, clicks))

    def _follow(self, history: History, context: Tensor, belief: Belief | None = None) -> Belief:
        if belief is None:
            belief = Belief(
                *self.tracker.blank(len(context), context.device), self.classes.prior.expand(len(context), -1)
            )
        start, carry, classes = belief.state, belief.carry, belief.classes
        if not history.items.shape[1]:
            return Belief(start, carry, classes.log_softmax(1))
        after, carry = self.tracker(history, self.vectors, start, carry)
        if self.shape.has_impressions:
            rows, steps = history.listed.any(2).nonzero(as_tuple=True)
            lists = history[rows, steps]
            before = shifted(start, after)[rows, steps]
            preference = self.choice(before, context[rows] if lists.context is None else lists.context)
            forecast = self.forecast_lists(preference, lists.items, lists.positions, self.vectors)
            classes = classes.index_add(0, rows, self._evidence(forecast, lists.clicks))
        return Belief(after[:, -1], carry, classes.log_softmax(1))
