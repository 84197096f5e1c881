"""Points in users' histories, and what a policy would have shown there."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.core.observation import NO_ITEM, Observation
from rlrecsys.core.seeding import generator_for
from rlrecsys.core.sequences import Sequences
from rlrecsys.data.encoder import LogEncoder
from rlrecsys.inference.chunks import chunks


@dataclass(frozen=True)
class DecisionPoints:
    """At each of B points, a user has taken the steps of `sequences` that are numbered below `stops`."""

    sequences: Sequences
    encoder: LogEncoder
    users: Tensor  # [B] long
    stops: Tensor  # [B] long
    times: Tensor  # [B] double
    context: Tensor  # [B, F]

    @classmethod
    def before(cls, steps: Tensor, sequences: Sequences, encoder: LogEncoder) -> Self:
        users, times, context = sequences.step_users[steps], sequences.times[steps], sequences.context[steps]
        return cls(sequences, encoder, users, steps, times, context)

    def __getitem__(self, kept: Tensor) -> Self:
        return replace(
            self, **{name: getattr(self, name)[kept] for name in ("users", "stops", "times", "context")}
        )

    @torch.no_grad()
    def slates(self, policy: ShippedPolicy, k: int) -> Tensor:
        """Item numbers [B, k]."""
        generator, items = generator_for(0, "ranking"), torch.full((len(self.users), k), NO_ITEM)
        for places in self._chunks():
            items[places] = policy.act(self[places]._observation(policy.memory), k, generator).choices
        return items

    def allowed(self, items: Tensor) -> tuple[Tensor, Tensor]:
        """How many items could be shown at each point [B], and which of `items` [B, K] are among them."""
        counts, among = torch.zeros_like(self.users), items != NO_ITEM
        for places in self._chunks():
            mask = self[places]._mask()
            counts[places] = mask.sum(1)
            among[places] &= mask.gather(1, items[places].clamp(min=0))
        return counts, among

    def _chunks(self) -> Iterator[Tensor]:
        return chunks(self.stops - self.sequences.step_offsets[self.users], len(self.encoder.items))

    def _mask(self) -> Tensor:
        return self.encoder.allowed(
            self.sequences, self.users, self.stops, self.times, len(self.encoder.items)
        )

    def _observation(self, memory: int) -> Observation:
        history = self.sequences.history(self.sequences.window(self.users, self.stops, memory))
        history.ends[:, -1:] = not self.encoder.visits_continue
        return Observation(self._mask(), self.context, history)
