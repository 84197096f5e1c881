"""From histories and times to what a policy is told. Training, evaluation and serving all ask here."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from rlrecsys.core.observation import NO_ITEM, Observation, Slates
from rlrecsys.core.policy import HistoryPolicy
from rlrecsys.core.seeding import generator_for
from rlrecsys.core.sequences import Sequences
from rlrecsys.data.encoder import LogEncoder
from rlrecsys.data.schema.times import EARLIEST_DATE

MAX_USERS, MAX_SCORES = 512, 2**23
"""What one call of the policy may take on, which bounds memory whatever the catalogue's size."""

SCORES_PER_SLOT = 64
"""A slot carries its item's vector, which takes the memory of about this many scores."""

Filter = Callable[[Tensor], Tensor]
"""From the places of B decision points to the items that may be shown there, [B, N] or [N]."""


@dataclass(frozen=True)
class DecisionPoints:
    """At each of B points, a user has taken the steps of `sequences` that are numbered below `stops`."""

    sequences: Sequences
    encoder: LogEncoder
    users: Tensor  # [B] long
    stops: Tensor  # [B] long
    times: Tensor  # [B] double
    context: Tensor  # [B, F]
    opens_visit: Tensor  # [B] bool: the coming slate is the first of a visit
    filters: Sequence[Filter] = ()
    shown_at: Tensor | None = None  # [1] double: the time for items' availability, where it is not `times`

    @classmethod
    def before(cls, steps: Tensor, sequences: Sequences, encoder: LogEncoder) -> Self:
        """Just before logged steps."""
        users, context, opens = (
            sequences.step_users[steps],
            sequences.context[steps],
            sequences.ends[steps - 1],
        )
        times = sequences.times[steps].where(torch.tensor(encoder.conventions.timed), torch.nan)
        return cls(sequences, encoder, users, steps, times, context, opens)

    @property
    def lengths(self) -> Tensor:
        """How many steps each history has."""
        return self.stops - self.sequences.step_offsets[self.users]

    def observation(self, memory: int, places: Tensor | None = None, items: int | None = None) -> Observation:
        """At `places` or at all points, with the first `items` as candidates, or all."""
        places = torch.arange(len(self.users)) if places is None else places
        conventions, sequences = self.encoder.conventions, self.sequences
        history = sequences.history(sequences.window(self.users[places], self.stops[places], memory))
        shown = history.shown.any(2)
        history.ends[:, -1:] = shown[:, -1:] & self.opens_visit[places, None] & conventions.users_return
        times = self.times[places] if conventions.clock else None
        if times is not None and history.times is not None:  # a step without a date has only just happened
            history.times = times[:, None].where(shown & (history.times < EARLIEST_DATE), history.times)
        return Observation(self.mask(places, items), self.context[places], history, times=times)

    def mask(self, places: Tensor, items: int | None = None) -> Tensor:
        """Which of the first `items`, or of all, may be shown [B, N]."""
        items = items or len(self.encoder.items)
        if self.encoder.repeats:
            mask = torch.ones((len(places), items), dtype=torch.bool)
        else:
            mask = self.sequences.consumed(self.users[places], self.stops[places], items).logical_not_()
        times = self.times[places] if self.shown_at is None else self.shown_at
        if (available := self.encoder.available(times, items)) is not None:
            mask &= available
        for allowed in self.filters:
            mask &= allowed(places)[..., :items]
        return mask

    def chunks(self, k: int = 1) -> Iterator[Tensor]:
        """Places. Histories of like length go together, since a chunk is padded to its longest."""
        size = max(1, min(MAX_USERS, MAX_SCORES // max(len(self.encoder.items), SCORES_PER_SLOT * k)))
        return filter(len, self.lengths.argsort(stable=True).split(size))

    @torch.no_grad()
    def recommend(self, policy: HistoryPolicy, k: int, generator: torch.Generator) -> Slates:
        shape = len(self.users), k
        slates = Slates(torch.full(shape, NO_ITEM), torch.zeros(shape), torch.zeros(shape))
        for places in self.chunks(k):
            chunk = policy.recommend(self.observation(policy.memory, places), k, generator)
            slates.map(lambda whole, part, rows=places: whole.index_copy_(0, rows, part), chunk)
        return slates

    def slates(self, policy: HistoryPolicy, k: int) -> Tensor:
        """Item numbers [B, k], the same on every call."""
        return self.recommend(policy, k, generator_for(0, "ranking")).choices

    def allowed(self, items: Tensor) -> tuple[Tensor, Tensor]:
        """How many items could be shown at each point [B], and which of `items` [B, K] are among them."""
        counts, among = torch.zeros_like(self.users), items != NO_ITEM
        for places in self.chunks():
            mask = self.mask(places)
            counts[places] = mask.sum(1)
            among[places] &= mask.gather(1, items[places].clamp(min=0))
        return counts, among

    def within(self, *filters: Filter) -> Self:
        return replace(self, filters=(*self.filters, *filters))
