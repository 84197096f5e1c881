"""Recommendations in the user's own ids."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor

from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.core.errors import InputError
from rlrecsys.core.observation import NO_ITEM, Observation, Slates
from rlrecsys.core.policy import Policy
from rlrecsys.data.encoder import Encoded, LogEncoder
from rlrecsys.data.features.matrix import Category
from rlrecsys.data.io.tables import Source
from rlrecsys.data.schema.vocabulary import Vocabulary
from rlrecsys.inference.arguments import check_slots, filters_of, history_rows, list_size, listed_ids
from rlrecsys.inference.chunks import chunks
from rlrecsys.inference.dialogue import Transcript, conversational, next_turn
from rlrecsys.inference.explanations import check_size, explanations, no_explanations
from rlrecsys.inference.filters import Filter
from rlrecsys.inference.known_users import Histories, KnownUsers
from rlrecsys.inference.visitors import Visitors

NOBODY = "\0"
"""An id that no run knows."""


class Recommender:
    """A policy, with what is needed to go from rows of a log to slates."""

    def __init__(
        self,
        policy: ShippedPolicy,
        encoder: LogEncoder,
        histories: Histories = None,
        model: str | None = None,
        seed: int | None = None,
    ) -> None:
        """`model` names the policy in replies."""
        self.policy, self.encoder = policy.eval(), encoder
        self.known = KnownUsers(histories, encoder)
        self.model = model or policy.spec.algo
        self._generator = torch.Generator()
        self._generator.manual_seed(self._generator.seed() if seed is None else seed)

    def recommend(
        self,
        history: Source | None = None,
        k: int = 10,
        users: Iterable[str | int] | None = None,
        candidates: Iterable[str | int] | Source | None = None,
        exclude: Iterable[str | int] | Source | None = None,
        page: str | None = None,
        *,
        explain: bool = False,
    ) -> pl.DataFrame:
        """The `k` best allowed items for each user, as `user, rank, item, score`.

        `users` are by default all in `history`, or without one all that the run knows. Whoever has no
        row in `history` starts from the run's record of them, and failing that as a new visitor.
        `candidates` and `exclude` are item ids for everyone, or a frame of `user, item`.
        `page` picks a chain's agent, by default that of the entrance.
        `explain` adds the columns `because, shares, now, later, masked, path`.
        """
        k = list_size(k)
        if explain:
            check_size(k)
        users, visitors = self._visitors(history, users)
        check_slots(len(users), min(k, len(self.encoder.items)))
        if (page := self.page(page)) is not None and "page" in self.encoder.conventions.context:
            on_page = self.encoder.context([""], pl.DataFrame({"page": [page]}))
            own = self.encoder.context_columns("page")
            visitors.context[:, own] = on_page[:, own]
        filters = filters_of(self.encoder, users, candidates, exclude)
        slates = self.slates(visitors, k, filters)
        filled = slates.choices.numpy() != NO_ITEM
        places, slots = filled.nonzero()
        columns = {
            "user": users.gather(places),
            "rank": slots + 1,
            "item": self.encoder.items.gather(slates.choices.numpy()[filled]),
            "score": slates.scores.numpy()[filled],
        }
        table = pl.DataFrame(columns)
        return table.hstack(self._explanations(visitors, slates, filters)) if explain else table

    def dialogue(
        self,
        turns: Sequence[Mapping[str, Any]] = (),
        small_talk: bool = False,
        user: str | int | None = None,
        context: Mapping[str, Any] | None = None,
        candidates: Iterable[str | int] | None = None,
        exclude: Iterable[str | int] | None = None,
    ) -> dict[str, Any]:
        """What a `dialogue` run says next. `turns` are its replies so far, a question with its `answer`."""
        policy = conversational(self.policy)
        transcript = Transcript.parse({"turns": turns, "small_talk": small_talk}, "")
        users, visitors = self._visitors(None, [NOBODY if user is None else user])
        if context:
            visitors.context[:] = self.encoder.context(users, pl.DataFrame([dict(context)]))
        visitor = self.observe(
            visitors, torch.arange(1), filters_of(self.encoder, users, candidates, exclude)
        )
        return next_turn(policy, self.encoder, visitor, transcript)

    @torch.inference_mode()
    def slates(
        self, visitors: Visitors, k: int, filters: Sequence[Filter] = (), policy: Policy | None = None
    ) -> Slates:
        """Item numbers for each visitor, by default from the run's policy. Every way of asking ends here."""
        shape = len(visitors.numbers), min(k, len(self.encoder.items))
        slates = Slates(torch.full(shape, NO_ITEM), torch.zeros(shape), torch.zeros(shape))
        for places in chunks(visitors.step_counts, len(self.encoder.items), shape[1]):
            observation = self.observe(visitors, places, filters)
            chunk = (policy or self.policy).act(observation, shape[1], self._generator)
            slates.map(lambda whole, part, rows=places: whole.index_copy_(0, rows, part), chunk)
        return slates

    def observe(self, visitors: Visitors, places: Tensor, filters: Sequence[Filter] = ()) -> Observation:
        """What the policy is told of the visitors at `places`."""
        items = len(self.encoder.items)
        if self.encoder.repeats:
            mask = torch.ones((len(places), items), dtype=torch.bool)
        else:
            mask = visitors.consumed(places, items).logical_not_()
        if (available := self.encoder.available(torch.tensor([time.time()], dtype=torch.double))) is not None:
            mask &= available
        for allowed in filters:
            mask &= allowed(places)
        return Observation(mask, visitors.context[places], visitors.history(places, self.policy.memory))

    def page(self, asked: str | int | None) -> str | None:
        """The page to answer for. Only a policy with an agent for each page refuses an unknown one."""
        pages = self.policy.spec.pages
        if asked is None or not pages:
            return next(iter(pages), None) if asked is None else str(asked)
        if (label := Category.label(asked)) not in pages:
            raise InputError(f"unknown page '{asked}'; the known pages are {', '.join(pages)}.")
        return label

    def recall(self, users: pl.Series) -> Encoded:
        """What the run has kept of `users`."""
        return self.known.recall(users)

    def _explanations(self, visitors: Visitors, slates: Slates, filters: Sequence[Filter]) -> pl.DataFrame:
        """A row for each filled slot, in order."""
        ids = self.encoder.items
        parts, owners = [no_explanations(ids)], [torch.arange(0)]
        for places in chunks(visitors.step_counts, len(ids), slates.choices.shape[1]):
            items = slates.choices[places]
            parts.append(explanations(self.policy, self.observe(visitors, places, filters), items, ids))
            owners.append(places.repeat_interleave((items != NO_ITEM).sum(1)))
        return pl.concat(parts)[torch.cat(owners).argsort(stable=True).numpy()]

    def _visitors(self, history: Source | None, named: Any) -> tuple[pl.Series, Visitors]:
        users = None if named is None else listed_ids("users", named).unique(maintain_order=True)
        if history is None:
            return self._all_of(self.recall(self.known.users if users is None else users))
        rows = history_rows(self.encoder, history)
        if users is None:
            return self._all_of(self.encoder.encode(rows))
        given = Vocabulary(rows["user"].unique()).numbers(users) >= 0
        told, others = np.flatnonzero(given), np.flatnonzero(~given)
        groups = [(told, self.encoder.encode(rows, users.gather(told)))] if len(told) else []
        if len(others) or not groups:
            groups.append((others, self.recall(users.gather(others))))
        return users, Visitors.of(self.encoder, groups)

    def _all_of(self, encoded: Encoded) -> tuple[pl.Series, Visitors]:
        return encoded.users, Visitors.of(self.encoder, [(np.arange(len(encoded.users)), encoded)])
