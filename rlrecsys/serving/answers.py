"""From a batch of queries to their lists."""

import secrets
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import numpy as np
import polars as pl
import torch

from rlrecsys.core.observation import NO_ITEM
from rlrecsys.data.decision_points import DecisionPoints, Filter
from rlrecsys.data.encoder import LogEncoder
from rlrecsys.inference.explanations import explanations
from rlrecsys.inference.filters import own_lists, shared_list
from rlrecsys.inference.histories import Histories, session_keys
from rlrecsys.inference.recommender import Recommender
from rlrecsys.serving.http.messages import Id, as_text
from rlrecsys.serving.models import Model
from rlrecsys.serving.queries import Query
from rlrecsys.serving.store.clock import now
from rlrecsys.serving.store.feedback_store import Activity
from rlrecsys.serving.store.rows import context_columns, in_seconds, log_rows, unlearned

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


def decision_points(
    queries: list[Query], activity: Activity | None, blocked: frozenset[str]
) -> DecisionPoints:
    """Of queries to one model. A history is rows or ids in the request, or else the run's and the store's."""
    recommender, kinds = queries[0].model.recommender, defaultdict(list)
    encoder, groups = recommender.encoder, []
    for place, query in enumerate(queries):
        if query.encoded:
            groups.append(([place], Histories.of(encoder, query.encoded)))
        else:
            kinds[query.request.history is None].append(place)
    for stored, places in kinds.items():
        alike = [queries[place] for place in places]
        groups.append(
            (places, _recalled(recommender, alike, activity) if stored else _of_ids(encoder, alike))
        )
    histories = Histories.gathered(groups)
    for place, query in enumerate(queries):
        if query.context is not None:
            histories.context[place] = query.context
    sessions = session_keys(pl.Series([as_text(query.request.session) for query in queries]))
    return histories.at(now() / 1e6, sessions).within(*_filters(encoder, queries, blocked))


def _replies(
    model: Model, k: int, queries: list[Query], activity: Activity | None, blocked: frozenset[str]
) -> Iterator[Reply]:
    recommender, encoder = model.recommender, model.recommender.encoder
    points = decision_points(queries, activity, blocked)
    slates = points.recommend(model.policy, min(k, len(encoder.items)), recommender.generator)

    filled = slates.choices.numpy() != NO_ITEM
    ids = encoder.items.gather(slates.choices.numpy()[filled]).to_list()
    slots = zip(ids, *(t.numpy()[filled].tolist() for t in (slates.scores, slates.propensities)), strict=True)
    items = [{"item": item, "score": score, "propensity": chance} for item, score, chance in slots]
    stops = filled.sum(1).cumsum().tolist()
    moment = f"{now():014x}"  # ids that rise keep the store's index compact
    for place, steps in enumerate(points.lengths.tolist()):
        reply = {
            "impression": moment + secrets.token_hex(9),
            "items": items[stops[place - 1] if place else 0 : stops[place]],
            "model": recommender.model,
            "fallback": not steps,
            "unknown_items": queries[place].unknown_items,
        }
        if queries[place].request.explain:
            seen, shown = (
                points.observation(model.policy.memory, torch.tensor([place])),
                slates.choices[place],
            )
            reply[PENDING] = partial(explanations, recommender.policy, seen, shown[None], encoder.items)
        yield reply


def _recalled(recommender: Recommender, queries: list[Query], activity: Activity | None) -> Histories:
    encoder, histories = recommender.encoder, recommender.recall(pl.Series([q.on_record for q in queries]))
    if activity is None:
        return histories
    recorded = recommender.known.has(pl.Series([query.on_record for query in queries]))
    strangers = [query.user for query, known in zip(queries, recorded, strict=True) if not known]
    activity = unlearned(activity, queries[0].model.learned, strangers)
    rows = in_seconds(encoder.familiar(log_rows(activity, encoder.first_position)))
    if context := context_columns(encoder):
        rows = rows.with_columns(**context)
    return histories.followed_by(encoder.encode(rows, [query.user for query in queries]))


def _of_ids(encoder: LogEncoder, queries: list[Query]) -> Histories:
    # Rows are keyed by place, as one user may be in a batch twice with different histories.
    listed = [list(map(str, query.request.history or ())) for query in queries]
    owners, items = _pairs(listed)
    encoded = encoder.encode(pl.DataFrame({"user": owners, "item": items}), pl.Series(np.arange(len(listed))))
    if encoder.user_features is not None:
        encoded.context[:] = encoder.context([query.on_record for query in queries])
    if strangers := set(encoded.unknown_items):
        for query, ids in zip(queries, listed, strict=True):
            query.unknown_items = [item for item in dict.fromkeys(ids) if item in strangers]
    return Histories.of(encoder, encoded)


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
