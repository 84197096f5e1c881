"""The generative adversarial user model (Chen et al., ICML 2019, arXiv 1812.10613).

Beyond the paper's choice among shown items, it predicts position bias, no click, what a click is
worth, and whether the visit ends. A score is a dot product, so that a catalogue ranks in one step.
"""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import embedding, logsigmoid, pad, softplus

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import NO_ITEM, History
from rlrecsys.core.policy import MASKED
from rlrecsys.core.settings import Settings
from rlrecsys.models.state import DECAYS, RECENT_CLICKS, StateTracker, UserState

POSITIONS = 32
"""Slots further down share the last one's bias."""


class UserModelConfig(Settings):
    state: Literal["lstm", "position-weight"] = "lstm"
    game: Literal["entropy", "l2"] = "entropy"
    width: PositiveInt = 64
    memory: PositiveInt = Field(100, description="how many past steps the model reads")
    dropout: float | None = Field(None, ge=0, lt=1, description="by default 0 with impressions, else 0.3")
    item_decay: float = Field(1.0, ge=0, description="strength of the Gaussian prior on item vectors")
    lr: PositiveFloat = 5e-3
    batch_size: PositiveInt = Field(2048, description="steps in an update")
    updates: PositiveInt = Field(3000, description="at most; fitting stops when validation stalls")


class LogShape(Settings):
    """What the model must know of the log before it is fitted."""

    items: int
    item_feature_size: int = 0
    context_size: int = 0
    has_impressions: bool = True
    several_clicks: bool = False
    reward_scale: float = Field(1.0, description="the mean size of a click's reward")
    constant_reward: bool = True


@dataclass
class Preference(Batch):
    """A scoring function over items for each user: query · vector + offset + a bonus for a recent click."""

    query: Tensor  # [B, D]
    offset: Tensor  # [B, 1]
    recent: Tensor  # [B, R] long
    bonuses: Tensor  # [B, R]

    def of(self, items: Tensor, vectors: Tensor) -> Tensor:
        """The scores of each user's own items [B, K]."""
        matches = (embedding(items.clamp(min=0), vectors) * self.query[:, None]).sum(2)
        repeats = ((items[..., None] == self.recent[:, None]) * self.bonuses[:, None]).sum(2)
        return matches + repeats + self.offset

    def of_all(self, vectors: Tensor) -> Tensor:
        """The scores of all the items whose vectors are given, which are the catalogue's first [B, N]."""
        inside = self.recent < len(vectors)
        scores = torch.addmm(self.offset, self.query, vectors.T)
        return scores.scatter_add_(1, self.recent.clamp(min=0) * inside, self.bonuses * inside)


class Scorer(nn.Module):
    """From a state to a preference, and a bias for each position."""

    def __init__(self, width: int, context_size: int, dropout: float) -> None:
        super().__init__()
        self.sizes = [width, 1, RECENT_CLICKS, len(DECAYS)]
        inputs = (1 + len(DECAYS)) * width + 1 + context_size
        self.hidden = nn.Sequential(nn.Linear(inputs, 2 * width), nn.ELU(), nn.Dropout(dropout))
        self.output = nn.Linear(2 * width, sum(self.sizes))
        self.position_bias = nn.Parameter(torch.zeros(POSITIONS))

    def forward(self, state: UserState, context: Tensor) -> Preference:
        inputs = torch.cat([state.summary, state.clicked.flatten(1), state.opens_visit[:, None], context], 1)
        query, offset, bonuses, aversions = self.output(self.hidden(inputs)).split(self.sizes, 1)
        # Skipping an item can lower the appeal of its like, and never raise it.
        query = query - (softplus(aversions)[..., None] * state.skipped).sum(1)
        return Preference(query, offset, state.recent, bonuses * (state.recent != NO_ITEM))

    def bias_at(self, positions: Tensor) -> Tensor:
        # Each slot is learned as a step from the one above, so rare slots stay near their neighbours.
        return self.position_bias.cumsum(0)[positions.clamp(0, POSITIONS - 1)]


class UserModel(nn.Module):
    def __init__(self, config: UserModelConfig, shape: LogShape) -> None:
        super().__init__()
        self.config, self.shape = config, shape
        width = config.width
        dropout = config.dropout if config.dropout is not None else 0.0 if shape.has_impressions else 0.3
        self.vectors = nn.Parameter(torch.zeros(shape.items, width))
        self.feature_map = nn.Parameter(torch.zeros(shape.item_feature_size, width))
        self.tracker = StateTracker(config.state, width, dropout)
        self.choice = Scorer(width, shape.context_size, dropout)
        self.value = None if shape.constant_reward else Scorer(width, shape.context_size, dropout)
        self.adversary = Scorer(width, shape.context_size, dropout) if config.game == "l2" else None
        leave_inputs = (1 + 2 * len(DECAYS)) * width + shape.context_size
        self.leave = nn.Sequential(nn.Linear(leave_inputs, width), nn.ELU(), nn.Linear(width, 1))

    def follow(self, history: History) -> UserState:
        """The state after the steps of `history` that the model can remember."""
        return self.tracker(history.last(self.config.memory), self.vectors)

    @torch.no_grad()
    def follow_all(self, history: History) -> UserState:
        """`follow` for any number of users, in bounded memory."""
        parts = range(0, len(history), 512)
        return UserState.concatenate([self.follow(history[first : first + 512]) for first in parts])

    def advance(self, state: UserState, step: History) -> UserState:
        """The state one simulated slate later."""
        if self.shape.has_impressions:
            return self.tracker(step, self.vectors, state)
        # The model has never seen a skip, so it is shown the consumed item alone, or nothing.
        consumed = step.items.where(step.clicks, NO_ITEM)
        after = self.tracker(replace(step, items=consumed), self.vectors, state)
        idle = (~step.clicks.any(2)[:, 0]).nonzero()[:, 0]
        return after.with_rows(idle, state[idle])

    def catalogue_scores(self, state: UserState, context: Tensor, mask: Tensor) -> Tensor:
        """Log-odds against no click for the first C items [B, C].

        A log without impressions never shows a refusal. There, no click is given the weight of all
        allowed items together.
        """
        scores = self.choice(state, context).of_all(self.vectors[: mask.shape[1]]).masked_fill_(~mask, MASKED)
        return scores if self.shape.has_impressions else scores.log_softmax(1).masked_fill(~mask, MASKED)

    def click_log_chances(self, scores: Tensor, positions: Tensor, shown: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability of a click on each slot [B, K], and of no click.

        With one click at most, the user picks from the slate and no click, and the second is [B, 1].
        With several, the user examines each slot or not, then takes it or not, and the second is [B, K].
        """
        bias = self.choice.bias_at(positions)
        if self.shape.several_clicks:
            examined = bias + 2  # most slots start out examined
            click = logsigmoid(scores) + logsigmoid(examined)
            no_click = torch.logaddexp(logsigmoid(-examined), logsigmoid(examined) + logsigmoid(-scores))
            return click.masked_fill(~shown, MASKED), no_click * shown
        chances = pad((scores + bias).masked_fill(~shown, MASKED), (0, 1)).log_softmax(1)
        return chances[:, :-1], chances[:, -1:]

    def click_values(
        self, state: UserState, context: Tensor, items: Tensor, vectors: Tensor | None = None
    ) -> Tensor:
        """The expected reward of a click on each item [B, K], in units of `shape.reward_scale`."""
        if self.value is None:
            return torch.ones_like(items, dtype=torch.float)
        return 1 + self.value(state, context).of(items, self.vectors if vectors is None else vectors)

    def leave_logits(self, after: UserState, context: Tensor) -> Tensor:
        """The log-odds that the visit ends, from the state after a step [B]."""
        inputs = [after.summary, after.clicked.flatten(1), after.skipped.flatten(1), context]
        return self.leave(torch.cat(inputs, 1))[:, 0]

    def recovered_rewards(self, state: UserState, context: Tensor, items: Tensor) -> Tensor:
        """The reward r(s, a) under which the logged choices are the user's best response [B, K]."""
        return (self.adversary or self.choice)(state, context).of(items, self.vectors)
