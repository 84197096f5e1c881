"""From histories and times to what a policy is told. Training, evaluation and serving all ask here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from rlrecsys.core.observation import NO_ITEM, Observation, Slates
from rlrecsys.core.policy import HistoryPolicy
from rlrecsys.core.seeding import generator_for
from rlrecsys.core.sequences import Sequences
from rlrecsys.data.encoder import LogEncoder
from rlrecsys.data.filters import Filter, bar
from rlrecsys.data.schema.times import EARLIEST_DATE

MAX_USERS, MAX_SCORES = 512, 2**23
"""What one call of the policy may take on, which bounds memory whatever the catalogue's size."""

SCORES_PER_SLOT = 64
"""A slot carries its item's vector, which takes the memory of about this many scores."""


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
    logged: bool = False  # items' availability goes by `times`; otherwise it is among `filters`
    passed: Tensor | None = None  # [B, P]: the items lately passed over, for a policy that cannot read skips

    @classmethod
    def before(cls, steps: Tensor, sequences: Sequences, encoder: LogEncoder) -> Self:
        """Just before logged steps."""
        users, opens = sequences.step_users[steps], sequences.ends[steps - 1]
        times = sequences.times[steps].where(torch.tensor(encoder.conventions.timed), torch.nan)
        return cls(sequences, encoder, users, steps, times, sequences.context[steps], opens, logged=True)

    def __getitem__(self, places: Tensor) -> Self:
        assert not self.filters, "they go by place"
        by_point = ("users", "stops", "times", "context", "opens_visit", "passed")
        return replace(
            self, **{name: each[places] for name in by_point if (each := getattr(self, name)) is not None}
        )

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

    def mask(self, places: Tensor, items: int | None = None, candidates: Tensor | None = None) -> Tensor:
        """What may be shown [B, C]: of `candidates` [B, C], or else of the first `items`, or of all."""
        width = items or len(self.encoder.items)
        mask = (
            torch.ones((len(places), width), dtype=torch.bool)
            if candidates is None
            else candidates != NO_ITEM
        )
        if not (repeats := self.encoder.repeats) or self.sequences.has_negatives:
            bar(mask, *self.sequences.barred(self.users[places], self.stops[places], repeats), candidates)
        if rejected := self.encoder.conventions.rejected:
            pairs = torch.cartesian_prod(torch.arange(len(places)), torch.tensor(rejected))
            bar(mask, pairs[:, 0], pairs[:, 1], candidates)
        if (
            self.logged
            and (available := self.encoder.available(self.times[places], items, candidates)) is not None
        ):
            mask &= available
        for each in self.filters:
            each.narrow(mask, places, candidates)
        return mask

    def chunks(self, k: int = 1, places: Tensor | None = None) -> Iterator[Tensor]:
        """Indices into `places`. Like lengths go together, since a chunk is padded to its longest."""
        size = max(1, min(MAX_USERS, MAX_SCORES // max(len(self.encoder.items), SCORES_PER_SLOT * k)))
        count = len(self.users if places is None else places)
        if count <= size:
            return filter(len, [torch.arange(count)])
        return iter(
            (self.lengths if places is None else self.lengths[places]).argsort(stable=True).split(size)
        )

    @torch.no_grad()
    def recommend(
        self, policy: HistoryPolicy, k: int, generator: torch.Generator, places: Tensor | None = None
    ) -> Slates:
        """Item numbers at `places`, or at all points."""
        chunks = list(self.chunks(k, places))
        parts = [
            policy.recommend(
                self.observation(policy.memory, rows if places is None else places[rows]), k, generator
            )
            for rows in chunks
        ]
        if not parts:
            return Slates(torch.full((0, k), NO_ITEM), torch.zeros((0, k)), torch.zeros((0, k)))
        return parts[0] if len(parts) == 1 else Slates.concatenate(parts)[torch.cat(chunks).argsort()]

    def slates(self, policy: HistoryPolicy, k: int) -> Tensor:
        """Item numbers [B, k], the same on every call."""
        return self.recommend(policy, k, generator_for(0, "ranking")).choices

    def allowed(self, items: Tensor) -> tuple[Tensor, Tensor]:
        """How many items could be shown at each point [B], and which of `items` [B, K] are among them."""
        counts = [self.mask(places).sum(1) for places in self.chunks()]
        order = torch.cat(list(self.chunks())).argsort()
        return torch.cat(counts)[order], self.mask(torch.arange(len(items)), candidates=items)

    def within(self, *filters: Filter) -> Self:
        return replace(self, filters=(*self.filters, *filters)) if filters else self
