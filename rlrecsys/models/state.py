"""What the user model remembers of a history, and how each step changes it."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, pad

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import NO_ITEM, History
from rlrecsys.models.encoders import ENCODERS

RECENT_CLICKS = 32
DECAYS = (0.6, 0.95)
"""Per step, of the short and the long trace of item vectors."""


@dataclass
class UserState(Batch):
    """The leading dimensions are [B] for one point of each history, or [B, T] for many."""

    summary: Tensor  # [..., H] the encoder's output
    clicked: Tensor  # [..., 2, D] decayed sums of clicked items' vectors
    skipped: Tensor  # [..., 2, D] the same for items shown and not clicked
    recent: Tensor  # [..., R] the latest clicked items, newest first
    opens_visit: Tensor  # [...] bool: the next slate is the first of a visit
    carry: Tensor | None = None  # [B, M] what the encoder needs to go on


class StateTracker(nn.Module):
    """Follows histories.

    The encoder is told how many items were skipped, but not which. A logging policy shows people
    what it thinks they like, so a model that saw the slates would learn that showing makes them like it.
    """

    def __init__(self, encoder: str, width: int, dropout: float) -> None:
        super().__init__()
        self.encoder = ENCODERS[encoder](width + 5, width)
        self.dropout = nn.Dropout(dropout)
        self.width = width

    def blank(self, users: int, device: torch.device) -> UserState:
        traces = torch.zeros((users, len(DECAYS), self.width), device=device)
        recent = torch.full((users, RECENT_CLICKS), NO_ITEM, device=device)
        carry = torch.zeros((users, self.encoder.carry_size), device=device)
        return UserState(traces[:, 0], traces, traces, recent, recent[:, 0] == NO_ITEM, carry)

    def forward(
        self, history: History, vectors: Tensor, start: UserState | None = None, every_step: bool = False
    ) -> UserState:
        """The state after `history` [B], or with `every_step` before each step and after the last [B, T + 1]."""
        users, steps, _ = history.items.shape
        if start is None:
            start = self.blank(users, vectors.device)
        if not steps:
            return start

        shown = history.shown
        skips = shown & ~history.clicks
        present = shown.any(2)
        click_counts, skip_counts = history.clicks.sum(2), skips.sum(2)
        clicked = self.dropout(_pooled(vectors, history.items, history.clicks.float()))
        skipped = _pooled(vectors, history.items, skips / shown.sum(2, keepdim=True).clamp(min=1))
        opens = torch.cat([start.opens_visit[:, None], history.ends | ~present], 1)
        facts = [
            present,
            opens[:, :-1] & present,
            click_counts > 0,
            click_counts.log1p(),
            skip_counts.log1p(),
        ]
        summaries, carry = self.encoder(torch.cat([clicked, torch.stack(facts, 2)], 2), start.carry)

        points = torch.arange(0 if every_step else steps, steps + 1, device=vectors.device)
        states = UserState(
            summary=torch.cat([start.summary[:, None], summaries], 1)[:, -len(points) :],
            clicked=_traces(start.clicked, clicked, points),
            skipped=_traces(start.skipped, skipped, points),
            recent=_recent_clicks(start.recent, history, points),
            opens_visit=opens[:, -len(points) :],
        )
        if not every_step:
            states = states[:, 0]
            states.carry = carry
        return states


def _pooled(vectors: Tensor, items: Tensor, weights: Tensor) -> Tensor:
    """The weighted sum of each step's item vectors [B, T, D]."""
    bags = items.clamp(min=0).flatten(0, 1)
    sums = embedding_bag(bags, vectors, per_sample_weights=weights.flatten(0, 1), mode="sum")
    return sums.unflatten(0, items.shape[:2])


def _traces(start: Tensor, inputs: Tensor, points: Tensor) -> Tensor:
    """x <- decay * x + gain * input, after each number of steps in `points` [B, P, 2, D]."""
    decays = inputs.new_tensor(DECAYS)[:, None]
    ages = (points[:, None] - 1 - torch.arange(inputs.shape[1], device=inputs.device))[:, None]
    # Weights too small to matter become zero, since denormal numbers are very slow.
    weights = ((1 - decays).sqrt() * decays ** ages.clamp(min=0) * (ages >= 0)).hardshrink(1e-6)
    fresh = (weights.flatten(0, 1) @ inputs).unflatten(1, weights.shape[:2])
    return fresh + (decays ** points[:, None, None] * start[:, None]).hardshrink(1e-6)


def _recent_clicks(start: Tensor, history: History, points: Tensor) -> Tensor:
    """The latest clicked items after each number of steps in `points` [B, P, R]."""
    clicks = history.clicks.flatten(1)
    places = (clicks.cumsum(1) + RECENT_CLICKS) * clicks  # column 0 swallows what was not clicked
    queue = pad(start.flip(1), (1, clicks.shape[1])).scatter(1, places, history.items.flatten(1))
    newest = pad(history.clicks.sum(2).cumsum(1), (1, 0))[:, points] + RECENT_CLICKS
    wanted = newest[..., None] - torch.arange(RECENT_CLICKS, device=start.device)
    return queue.gather(1, wanted.flatten(1)).view_as(wanted)
