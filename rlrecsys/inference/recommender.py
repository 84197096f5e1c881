"""Recommendations in the user's own ids."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
import torch

from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.core.errors import InputError
from rlrecsys.core.observation import NO_ITEM, Slates
from rlrecsys.core.policy import HistoryPolicy
from rlrecsys.data.decision_points import DecisionPoints
from rlrecsys.data.encoder import LogEncoder
from rlrecsys.data.features.matrix import Category
from rlrecsys.data.filters import Filter, OwnLists, SharedMasks
from rlrecsys.data.io.tables import Source
from rlrecsys.data.schema.vocabulary import Vocabulary, ids_at, numbered
from rlrecsys.inference.arguments import (
    Time,
    check_slots,
    filters_of,
    history_rows,
    list_size,
    listed_ids,
    seconds,
    warn_of_unknown,
)
from rlrecsys.inference.catalogue import Catalogue, ItemRules
from rlrecsys.inference.dialogue import Transcript, conversational, next_turn
from rlrecsys.inference.explanations import check_size, explanations, no_explanations
from rlrecsys.inference.histories import Histories
from rlrecsys.inference.kept_lists import KeptLists
from rlrecsys.inference.kept_states import LARGEST_BATCH, STEPS_READ_AHEAD, KeptStates
from rlrecsys.inference.known_users import NOBODY, KnownUsers, ManyUsers, Record
from rlrecsys.inference.long_record import LongRecord
from rlrecsys.inference.neighbours import Neighbours
from rlrecsys.inference.rules import Rules
from rlrecsys.inference.steering import Steering, check_boosts
from rlrecsys.inference.updates import updated_columns


class Recommender:
    """The policy of a run, which takes and returns the user's own ids."""

    def __init__(
        self,
        policy: ShippedPolicy,
        encoder: LogEncoder,
        record: Record | LongRecord = None,
        model: str | None = None,
        seed: int | None = None,
    ) -> None:
        """`model` names the policy in replies."""
        self.policy, self.encoder = policy.eval(), encoder
        self.known = (
            ManyUsers(record, encoder) if isinstance(record, LongRecord) else KnownUsers(record, encoder)
        )
        self.model = model or policy.spec.algo
        self.catalogue, self.generator = Catalogue(encoder), torch.Generator()
        self.answering = KeptLists(policy) if policy.keeps_lists else KeptStates(policy)
        self.blocked: Sequence[Filter] = ()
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
        filter: Mapping[str, Any] | None = None,
        max_per: Mapping[str, int] | None = None,
        boost: Sequence[Mapping[str, Any]] | None = None,
        pin: Sequence[Mapping[str, Any]] | None = None,
        offset: int = 0,
    ) -> pl.DataFrame:
        """Return the `k` best allowed items for each user, as a frame of `user, rank, item, score`.

        - `history` holds rows with the log's columns, as a frame or a path. Unknown items are ignored.
        - `users` defaults to everyone in `history`, or without one, to everyone that the run knows.
        - `candidates` and `exclude` are item ids for everyone, or a frame of `user, item`.
        - `page` picks a chain's agent.
        - `explain` adds the columns `because`, `shares`, `now`, `later`, `masked` and `path`.
        - `at` is when the lists are shown, as a datetime, its text or epoch seconds. By default it is just
          after the user's rows in `history`, or else now.
        - `filter`, `max_per`, `boost` and `pin` steer the lists, and `offset` skips their first slots.
        """
        rules = self.rules(Rules.text_of(filter=filter, max_per=max_per, boost=boost, pin=pin, offset=offset))
        users, histories = self.histories(
            None if history is None else history_rows(self.encoder, history), users
        )
        if history is None and len(users) <= LARGEST_BATCH and not self.answering.warm:
            self.answering.read_ahead(self.known.latest(STEPS_READ_AHEAD, self.policy.memory).at())
        points = self.on_page(histories.at(seconds(at)), page)
        return self.lists(
            users, points.within(*filters_of(self.encoder, users, candidates, exclude)), k, rules, explain
        )

    def similar(
        self,
        items: Iterable[str | int],
        k: int = 10,
        candidates: Iterable[str | int] | None = None,
        exclude: Iterable[str | int] | None = None,
        *,
        filter: Mapping[str, Any] | None = None,
        max_per: Mapping[str, int] | None = None,
        boost: Sequence[Mapping[str, Any]] | None = None,
        pin: Sequence[Mapping[str, Any]] | None = None,
        offset: int = 0,
    ) -> pl.DataFrame:
        """Return the `k` nearest items to each of `items`, as a frame of `source, rank, item, score`."""
        rules = self.rules(Rules.text_of(filter=filter, max_per=max_per, boost=boost, pin=pin, offset=offset))
        sources = listed_ids("items", items).unique(maintain_order=True)
        return self.similar_lists(sources, k, rules, filters_of(self.encoder, sources, candidates, exclude))

    def similar_lists(
        self, sources: pl.Series, k: int, rules: ItemRules, filters: Sequence[Filter] = ()
    ) -> pl.DataFrame:
        points = self.beside(sources).within(*filters)
        return self.lists(sources, points, k, rules, policy=self.neighbours).rename({"user": "source"})

    def dialogue(
        self,
        turns: Sequence[Mapping[str, Any]] = (),
        small_talk: bool = False,
        user: str | int | None = None,
        context: Mapping[str, Any] | None = None,
        candidates: Iterable[str | int] | None = None,
        exclude: Iterable[str | int] | None = None,
        *,
        filter: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Return the next turn of a `dialogue` run. `turns` are its earlier replies, with their answers."""
        policy = conversational(self.policy)
        transcript = Transcript.parse({"turns": turns, "small_talk": small_talk}, "")
        users, histories = self.histories(None, [NOBODY if user is None else user])
        if context:
            warn_of_unknown(
                "context", [key for key in context if key not in self.encoder.conventions.context]
            )
            histories.latest.context[:] = self.encoder.context(users, pl.DataFrame([dict(context)]))
        points = histories.at().within(*filters_of(self.encoder, users, candidates, exclude))
        points = Steering.of(points, self.rules(Rules.text_of(filter=filter))).points
        return next_turn(policy, self.encoder, points.observation(policy.memory), transcript)

    def page(self, asked: str | int | None) -> str | None:
        """The page to answer for. Only a policy with an agent for each page refuses an unknown one."""
        pages = self.policy.spec.pages
        if asked is None or not pages:
            return next(iter(pages), None) if asked is None else str(asked)
        if (label := Category.label(asked)) not in pages:
            raise InputError(f"unknown page '{asked}'; the known pages are {', '.join(pages)}.")
        return label

    def on_page(self, points: DecisionPoints, page: str | None) -> DecisionPoints:
        if (page := self.page(page)) is not None and "page" in self.encoder.conventions.context:
            own = self.encoder.context_columns("page")
            points.context[:, own] = self.encoder.context([""], pl.DataFrame({"page": [page]}))[:, own]
        return points

    def rules(self, *layers: str) -> ItemRules:
        rules = self.catalogue.resolve(*layers)
        check_boosts(self.policy, rules)
        warn_of_unknown("pin", rules.unknown_pins)
        return rules

    def recall(self, users: pl.Series) -> Histories:
        """What the run has kept of `users`."""
        return replace(self.known.recall(users), encoder=self.encoder)  # which may have more items by now

    def histories(self, rows: pl.DataFrame | None, named: Any) -> tuple[pl.Series, Histories]:
        """The users, and their `rows` or else the run's record of them."""
        users = None if named is None else listed_ids("users", named)
        users = users if users is None or len(users) < 2 else users.unique(maintain_order=True)
        if rows is None:
            users = self.known.users if users is None else users
            return users, self.recall(users)
        users = numbered(rows["user"])[1] if users is None else users
        given = Vocabulary(rows["user"].unique()).numbers(users) >= 0
        told, others = np.flatnonzero(given), np.flatnonzero(~given)
        groups = [(told, Histories.read(self.encoder, rows, users.gather(told), ongoing=True))]
        if len(others):
            groups.append((others, self.recall(users.gather(others))))
        return users, Histories.gathered(groups)

    def beside(self, sources: pl.Series) -> DecisionPoints:
        """Visitors who have each taken one of these items, and are not to be shown it."""
        numbers, places = self.encoder.item_numbers(sources).numpy(), np.arange(len(sources))
        if (unknown := sources.filter(numbers == NO_ITEM)).len():
            raise InputError(f"items: the run does not know the item '{unknown[0]}'.")
        histories = Histories.read(
            self.encoder, pl.DataFrame({"user": places, "item": sources}), pl.Series(places)
        )
        return histories.at().within(OwnLists(places, numbers, allows=False))

    @cached_property
    def neighbours(self) -> HistoryPolicy:
        """Without a record of users, the policy's list for somebody who has taken just that item."""
        return Neighbours(self.known.sequences, self.encoder) if len(self.known.users) else self.policy

    def lists(
        self, users: pl.Series, points: DecisionPoints, k: int, rules: ItemRules, explain: bool = False,
        policy: HistoryPolicy | None = None,
    ) -> pl.DataFrame:  # fmt: skip
        if explain:
            check_size(list_size(k))
        k = min(list_size(k), len(self.encoder.items))
        check_slots(len(users), k)
        steering = Steering.of(points.within(*self.blocked), rules)
        slates = steering.slates(policy or self.answering, k, self.generator)
        filled = slates.choices.numpy() != NO_ITEM
        places, slots = filled.nonzero()
        columns = [
            ids_at(users, places, "user"),
            pl.Series("rank", slots + 1 + rules.offset),
            ids_at(self.encoder.items, slates.choices.numpy()[filled], "item"),
            pl.Series("score", slates.scores.numpy()[filled]),
        ]
        table = pl.DataFrame(columns)
        return table.hstack(self._explanations(steering.points, slates)) if explain else table

    def with_updates(self, updates: Mapping[str, Mapping[str, Any]], blocked: Collection[str]) -> Self:
        """A copy in which these items have these cells, and which never shows those that are `blocked`."""
        updated, encoder = copy(self), self.encoder
        if columns := updated_columns(encoder, self.catalogue.table, updates):
            updated.encoder = encoder.with_catalogue(self.catalogue.table.with_columns(columns))
            updated.catalogue = Catalogue(updated.encoder, self.catalogue, [cells.name for cells in columns])
        numbers = encoder.item_numbers(blocked)
        updated.blocked = [SharedMasks.of_list(numbers, len(encoder.items), allows=False)] if blocked else []
        return updated

    def _explanations(self, points: DecisionPoints, slates: Slates) -> pl.DataFrame:
        """A row for each filled slot, in order."""
        ids = self.encoder.items
        parts, owners = [no_explanations(ids)], [torch.arange(0)]
        for places in points.chunks(slates.choices.shape[1]):
            seen, items = points.observation(self.policy.memory, places), slates.choices[places]
            parts.append(explanations(self.policy, seen, items, ids))
            owners.append(places.repeat_interleave((items != NO_ITEM).sum(1)))
        return pl.concat(parts)[torch.cat(owners).argsort(stable=True).numpy()]
