"""Recommendations in the user's own ids."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import torch

from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.core.errors import InputError
from rlrecsys.core.observation import NO_ITEM, Slates
from rlrecsys.data.decision_points import DecisionPoints
from rlrecsys.data.encoder import LogEncoder
from rlrecsys.data.features.matrix import Category
from rlrecsys.data.io.tables import Source
from rlrecsys.data.schema.vocabulary import Vocabulary, numbered
from rlrecsys.inference.arguments import (
    Time,
    check_slots,
    filters_of,
    history_rows,
    list_size,
    listed_ids,
    seconds,
)
from rlrecsys.inference.dialogue import Transcript, conversational, next_turn
from rlrecsys.inference.explanations import check_size, explanations, no_explanations
from rlrecsys.inference.histories import Histories
from rlrecsys.inference.known_users import NOBODY, KnownUsers, Record


class Recommender:
    """A policy, with what is needed to go from rows of a log to slates."""

    def __init__(
        self,
        policy: ShippedPolicy,
        encoder: LogEncoder,
        record: Record = None,
        model: str | None = None,
        seed: int | None = None,
    ) -> None:
        """`model` names the policy in replies."""
        self.policy, self.encoder = policy.eval(), encoder
        self.known = KnownUsers(record, encoder)
        self.model = model or policy.spec.algo
        self.generator = torch.Generator()
        self.generator.manual_seed(self.generator.seed() if seed is None else seed)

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
        at: Time | None = None,
    ) -> pl.DataFrame:
        """The `k` best allowed items for each user, as `user, rank, item, score`.

        `users` are by default all in `history`, or without one all that the run knows. Whoever has no
        row in `history` starts from the run's record of them, and failing that as a new visitor.
        `candidates` and `exclude` are item ids for everyone, or a frame of `user, item`.
        `page` picks a chain's agent, by default that of the entrance.
        `explain` adds the columns `because, shares, now, later, masked, path`.
        `at` is when the lists are shown: by default just after the user's rows in `history`, or else now.
        """
        k = list_size(k)
        if explain:
            check_size(k)
        users, histories = self._histories(history, users)
        check_slots(len(users), min(k, len(self.encoder.items)))
        if (page := self.page(page)) is not None and "page" in self.encoder.conventions.context:
            on_page = self.encoder.context([""], pl.DataFrame({"page": [page]}))
            own = self.encoder.context_columns("page")
            histories.context[:, own] = on_page[:, own]
        points = histories.at(seconds(at)).within(*filters_of(self.encoder, users, candidates, exclude))
        slates = points.recommend(self.policy, min(k, len(self.encoder.items)), self.generator)
        filled = slates.choices.numpy() != NO_ITEM
        places, slots = filled.nonzero()
        columns = {
            "user": users.gather(places),
            "rank": slots + 1,
            "item": self.encoder.items.gather(slates.choices.numpy()[filled]),
            "score": slates.scores.numpy()[filled],
        }
        table = pl.DataFrame(columns)
        return table.hstack(self._explanations(points, slates)) if explain else table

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
        users, histories = self._histories(None, [NOBODY if user is None else user])
        if context:
            histories.context[:] = self.encoder.context(users, pl.DataFrame([dict(context)]))
        points = histories.at().within(*filters_of(self.encoder, users, candidates, exclude))
        return next_turn(policy, self.encoder, points.observation(policy.memory), transcript)

    def page(self, asked: str | int | None) -> str | None:
        """The page to answer for. Only a policy with an agent for each page refuses an unknown one."""
        pages = self.policy.spec.pages
        if asked is None or not pages:
            return next(iter(pages), None) if asked is None else str(asked)
        if (label := Category.label(asked)) not in pages:
            raise InputError(f"unknown page '{asked}'; the known pages are {', '.join(pages)}.")
        return label

    def recall(self, users: pl.Series) -> Histories:
        """What the run has kept of `users`."""
        return replace(self.known.recall(users), encoder=self.encoder)  # which may have more items by now

    def _explanations(self, points: DecisionPoints, slates: Slates) -> pl.DataFrame:
        """A row for each filled slot, in order."""
        ids = self.encoder.items
        parts, owners = [no_explanations(ids)], [torch.arange(0)]
        for places in points.chunks(slates.choices.shape[1]):
            items = slates.choices[places]
            parts.append(
                explanations(self.policy, points.observation(self.policy.memory, places), items, ids)
            )
            owners.append(places.repeat_interleave((items != NO_ITEM).sum(1)))
        return pl.concat(parts)[torch.cat(owners).argsort(stable=True).numpy()]

    def _histories(self, history: Source | None, named: Any) -> tuple[pl.Series, Histories]:
        users = None if named is None else listed_ids("users", named).unique(maintain_order=True)
        if history is None:
            users = self.known.users if users is None else users
            return users, self.recall(users)
        encoder, rows = self.encoder, history_rows(self.encoder, history)
        users = numbered(rows["user"])[1] if users is None else users
        given = Vocabulary(rows["user"].unique()).numbers(users) >= 0
        told, others = np.flatnonzero(given), np.flatnonzero(~given)
        encoded = encoder.encode(encoder.familiar(rows), users.gather(told))
        groups = [(told, Histories.of(encoder, encoded, ongoing=True))]
        if len(others):
            groups.append((others, self.recall(users.gather(others))))
        return users, Histories.gathered(groups)
