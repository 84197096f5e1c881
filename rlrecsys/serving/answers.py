"""From a batch of queries to their lists."""

import secrets
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import numpy as np
import polars as pl
import torch

from rlrecsys.core.observation import NO_ITEM, Observation
from rlrecsys.data.encoder import Encoded, LogEncoder
from rlrecsys.inference.explanations import explanations
from rlrecsys.inference.filters import Filter, own_lists, shared_list
from rlrecsys.inference.recommender import Recommender
from rlrecsys.inference.visitors import Visitors
from rlrecsys.serving.http.messages import Id
from rlrecsys.serving.models import Model
from rlrecsys.serving.queries import Query
from rlrecsys.serving.store.feedback_store import Activity, now
from rlrecsys.serving.store.rows import context_columns, in_seconds, log_rows

Reply = dict[str, Any]
PENDING = "explanations"
"""In a reply that is yet to be explained: a function that does the work, once the batch is answered."""


def answer(queries: Sequence[Query], activity: Activity | None, blocked: frozenset[str]) -> list[Reply]:
    """A `RecommendReply` for each query. `activity` is the stored feedback of their users."""
    # Sizes are answered apart, since the order of tied items may depend on k.
    groups = defaultdict(list)
    for place, query in enumerate(queries):
        groups[query.model, query.request.k].append(place)
    replies: dict[int, Reply] = {}
    for (model, k), places in groups.items():
        alike = [queries[place] for place in places]
        replies.update(zip(places, _replies(model, k, alike, activity, blocked), strict=True))
    return [replies[place] for place in range(len(queries))]


def observation_of(query: Query, activity: Activity | None, blocked: frozenset[str]) -> Observation:
    """What the policy would be told, were it asked for this list."""
    recommender = query.model.recommender
    visitors = _Pasts(recommender, [query]).visitors(activity)
    return recommender.observe(visitors, torch.arange(1), _filters(recommender.encoder, [query], blocked))


def _replies(
    model: Model, k: int, queries: list[Query], activity: Activity | None, blocked: frozenset[str]
) -> Iterator[Reply]:
    recommender, encoder = model.recommender, model.recommender.encoder
    pasts = _Pasts(recommender, queries)
    visitors = pasts.visitors(activity)
    filters = _filters(encoder, queries, blocked)
    slates = recommender.slates(visitors, k, filters, model.policy)

    filled = slates.choices.numpy() != NO_ITEM
    ids = encoder.items.gather(slates.choices.numpy()[filled]).to_list()
    slots = zip(ids, *(t.numpy()[filled].tolist() for t in (slates.scores, slates.propensities)), strict=True)
    items = [{"item": item, "score": score, "propensity": chance} for item, score, chance in slots]
    stops = filled.sum(1).cumsum().tolist()
    moment = f"{now():014x}"  # ids that rise keep the store's index compact
    for place, steps in enumerate(visitors.step_counts.tolist()):
        reply = {
            "impression": moment + secrets.token_hex(9),
            "items": items[stops[place - 1] if place else 0 : stops[place]],
            "model": recommender.model,
            "fallback": not steps,
            "unknown_items": pasts.unknown.get(place, []),
        }
        if queries[place].request.explain:
            seen, shown = recommender.observe(visitors, torch.tensor([place]), filters), slates.choices[place]
            reply[PENDING] = partial(explanations, recommender.policy, seen, shown[None], encoder.items)
        yield reply


@dataclass
class _Pasts:
    """Gathers each query's history from where it is: rows or ids in the request, or the run and the store."""

    recommender: Recommender
    queries: list[Query]
    groups: list[tuple[list[int], Encoded]] = field(default_factory=list)
    unknown: dict[int, list[str]] = field(default_factory=dict)
    sessions: dict[int, str | None] = field(default_factory=dict)
    returning: list[int] = field(default_factory=list)  # after a pause that ends a visit

    def visitors(self, activity: Activity | None) -> Visitors:
        recalled, listed = [], {}
        for place, query in enumerate(self.queries):
            if query.encoded:
                self.groups.append(([place], query.encoded))
                self.unknown[place] = query.encoded.unknown_items.cast(pl.String).to_list()
                self.sessions[place] = query.last_session
            elif query.request.history is None:
                recalled.append(place)
            else:
                listed[place] = list(map(str, query.request.history))
        if recalled:
            self._recall(recalled, activity)
        if listed:
            self._read_ids(listed)

        visitors = Visitors.of(self.recommender.encoder, self.groups)
        if self.returning:
            visitors.opens_visit[self.returning] = True
        for place, query in enumerate(self.queries):
            if query.context is not None:
                visitors.context[place] = query.context
            if query.request.session is not None and self.sessions.get(place) is not None:
                visitors.opens_visit[place] = str(query.request.session) != self.sessions[place]
        return visitors

    def _recall(self, places: list[int], activity: Activity | None) -> None:
        queries, encoder = [self.queries[place] for place in places], self.recommender.encoder
        on_record = pl.Series([query.on_record for query in queries])
        encoded = self.recommender.recall(on_record)
        if any(query.request.session is not None for query in queries):
            last = self.recommender.known.last("session", on_record).cast(pl.String)
            self.sessions.update(zip(places, last, strict=True))
        if activity is not None and len(rows := self._since_training(queries, activity)):
            later = encoder.encode(rows, [query.user for query in queries])
            encoded = replace(encoded, sequences=encoded.sequences.followed_by(later.sequences))
            self._note_last_rows(places, rows)
        self.groups.append((places, encoded))

    def _since_training(self, queries: list[Query], activity: Activity) -> pl.DataFrame:
        """A run that was trained on an export has the earlier rows in its record."""
        encoder = self.recommender.encoder
        rows = in_seconds(encoder.familiar(log_rows(activity, encoder.first_position)))
        if context := context_columns(encoder):
            rows = rows.with_columns(**context)
        erased = {query.user: query.on_record for query in queries if query.on_record != query.user}
        on_record = rows["user"].replace(erased) if erased else rows["user"]
        recorded = self.recommender.known.last("time", on_record).cast(pl.Float64).to_numpy()
        return rows.filter(
            pl.Series(~((rows["time"].to_numpy() <= recorded + 5e-7) & (recorded < now() / 1e6)))
        )

    def _note_last_rows(self, places: list[int], rows: pl.DataFrame) -> None:
        last = rows.select("user", "session", "time").filter(rows["user"].is_last_distinct())
        ended = now() / 1e6 - self.recommender.encoder.conventions.options.gap_seconds
        by_user = {user: (session, time) for user, session, time in last.iter_rows()}
        for place in places:
            if found := by_user.get(self.queries[place].user):
                self.sessions[place] = found[0]
                if found[1] < ended:
                    self.returning.append(place)

    def _read_ids(self, listed: dict[int, list[str]]) -> None:
        # Rows are keyed by place, as one user may be in a batch twice with different histories.
        encoder, (owners, items) = self.recommender.encoder, _pairs(list(listed.values()))
        encoded = encoder.encode(
            pl.DataFrame({"user": owners, "item": items}), pl.Series(np.arange(len(listed)))
        )
        if encoder.user_features is not None:
            encoded.context[:] = encoder.context([self.queries[place].on_record for place in listed])
        self.groups.append((list(listed), encoded))
        if strangers := set(encoded.unknown_items):
            self.unknown |= {
                p: [i for i in dict.fromkeys(ids) if i in strangers] for p, ids in listed.items()
            }


def _filters(encoder: LogEncoder, queries: list[Query], blocked: frozenset[str]) -> list[Filter]:
    filters = [
        *_filter(encoder, [query.request.candidates for query in queries], allows=True),
        *_filter(encoder, [query.request.exclude for query in queries], allows=False),
    ]
    if blocked:
        filters.append(_without(encoder, blocked))
    return filters


@lru_cache(maxsize=2)  # one for each side of a split
def _without(encoder: LogEncoder, blocked: frozenset[str]) -> Filter:
    return shared_list(encoder.item_numbers(blocked), len(encoder.items), allows=False)


def _filter(encoder: LogEncoder, lists: list[list[Id] | None], allows: bool) -> Iterator[Filter]:
    exempt = [ids is None for ids in lists]
    if not all(exempt):
        owners, ids = _pairs([list(map(str, ids or ())) for ids in lists])
        numbers = encoder.item_numbers(ids)
        yield own_lists(torch.from_numpy(owners), numbers, len(encoder.items), allows, torch.tensor(exempt))


def _pairs(lists: list[list[str]]) -> tuple[np.ndarray, pl.Series]:
    """The lists end to end, and which of them each id came from."""
    owners = np.arange(len(lists)).repeat(list(map(len, lists)))
    return owners, pl.Series(list(chain.from_iterable(lists)), dtype=pl.String)
