"""What the user model remembers of a history, and how each step changes it."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, pad

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import NO_ITEM, History
from rlrecsys.models.encoders import ENCODERS
from rlrecsys.models.user.satiation import GROUPS, LAGS, SIGNALS, Satiation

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


@dataclass
class Carry(Batch):
    """What else the tracker needs in order to go on."""

    encoder: Tensor  # [B, M]
    group_clicks: Tensor  # [B, L, G] clicks in each group of items, over the last steps


class StateTracker(nn.Module):
    """Follows histories.

    The encoder is told how many items were skipped, but not which. A logging policy shows people what
    it thinks they like, so an encoder that saw the slates would learn that showing makes them like it.
    """

    def __init__(self, encoder: str, width: int, dropout: float) -> None:
        super().__init__()
        self.satiation = Satiation(width)
        self.encoder = ENCODERS[encoder](width + SIGNALS + 5, width)
        self.dropout = nn.Dropout(dropout)
        self.width = width

    def blank(self, users: int, device: torch.device) -> tuple[UserState, Carry]:
        traces = torch.zeros((users, len(DECAYS), self.width), device=device)
        recent = torch.full((users, RECENT_CLICKS), NO_ITEM, device=device)
        carry = Carry(
            traces.new_zeros((users, self.encoder.carry_size)), traces.new_zeros((users, LAGS, GROUPS))
        )
        return UserState(traces[:, 0], traces, traces, recent, recent[:, 0] == NO_ITEM), carry

    def forward(
        self, history: History, vectors: Tensor, start: UserState, carry: Carry
    ) -> tuple[UserState, Carry]:
        """The states after each step of `history` [B, T], which has at least one."""
        shown = history.shown
        skips, present = shown & ~history.clicks, shown.any(2)
        click_counts, skip_counts = history.clicks.sum(2), skips.sum(2)
        taken = vectors.index_select(0, history.items[history.clicks])
        sums = _sums_by_step(torch.cat([taken, self.satiation.groups(taken)], 1), click_counts)
        clicked, in_groups = self.dropout(sums[..., : self.width]), sums[..., self.width :]
        skipped = _pooled(
            vectors, history.items, skips / (click_counts + skip_counts).clamp(min=1)[..., None]
        )
        satiety, group_clicks = self.satiation(in_groups, carry.group_clicks)
        opens = torch.cat([start.opens_visit[:, None], history.ends | ~present], 1)
        facts = [
            present,
            opens[:, :-1] & present,
            click_counts > 0,
            click_counts.log1p(),
            skip_counts.log1p(),
        ]
        inputs = torch.cat([clicked, satiety * present[..., None], torch.stack(facts, 2)], 2)
        summaries, encoder = self.encoder(inputs, carry.encoder)
        traces = _traces(start.clicked, clicked), _traces(start.skipped, skipped)
        states = UserState(summaries, *traces, _recent_clicks(start.recent, history), opens[:, 1:])
        return states, Carry(encoder, group_clicks)


def shifted(start: UserState, after: UserState) -> UserState:
    """The states before each step, from those after."""
    return start.map(lambda first, later: torch.cat([first[:, None], later[:, :-1]], 1), after)


def _pooled(vectors: Tensor, items: Tensor, weights: Tensor) -> Tensor:
    """The weighted sum of the vectors of `items` [..., K], as [..., D]."""
    bags = items.clamp(min=0).flatten(0, -2)
    sums = embedding_bag(bags, vectors, per_sample_weights=weights.flatten(0, -2), mode="sum")
    return sums.unflatten(0, items.shape[:-1])


def _sums_by_step(rows: Tensor, counts: Tensor) -> Tensor:
    """Consecutive `rows`, `counts` [B, T] to a step, summed [B, T, D]."""
    sums = rows.new_zeros((counts.numel(), rows.shape[1]))
    return sums.index_add(0, torch.repeat_interleave(counts.flatten()), rows).unflatten(0, counts.shape)


def _traces(start: Tensor, inputs: Tensor) -> Tensor:
    """x <- decay × x + gain × input, after each step [B, T, 2, D]."""
    decays, steps = inputs.new_tensor(DECAYS)[:, None], torch.arange(inputs.shape[1], device=inputs.device)
    if len(steps) == 1:
        return torch.addcmul(decays * start, (1 - decays).sqrt(), inputs)[:, None]
    ages = (steps[:, None] - steps)[:, None]
    # Weights too small to matter become zero, since denormal numbers are very slow.
    weights = ((1 - decays).sqrt() * decays ** ages.clamp(min=0) * (ages >= 0)).hardshrink(1e-6)
    fresh = (weights.flatten(0, 1) @ inputs).unflatten(1, weights.shape[:2])
    return torch.addcmul(fresh, (decays ** (1 + steps[:, None, None])).hardshrink(1e-6), start[:, None])


def _recent_clicks(start: Tensor, history: History) -> Tensor:
    """The latest clicked items after each step [B, T, R]."""
    clicks = history.clicks.flatten(1)
    places = (clicks.cumsum(1) + RECENT_CLICKS) * clicks  # column 0 swallows what was not clicked
    queue = pad(start.flip(1), (1, clicks.shape[1])).scatter(1, places, history.items.flatten(1))
    newest = history.clicks.sum(2).cumsum(1) + RECENT_CLICKS
    wanted = newest[..., None] - torch.arange(RECENT_CLICKS, device=start.device)
    return queue.gather(1, wanted.flatten(1)).view_as(wanted)
