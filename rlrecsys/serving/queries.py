"""From HTTP requests to slates. All that can go wrong with a request does so before it joins a batch."""

import secrets
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np
import polars as pl
import torch
from torch import Tensor

from rlrecsys.bundle.filters import Filter, own_lists
from rlrecsys.bundle.recommender import Recommender
from rlrecsys.bundle.visitors import Visitors
from rlrecsys.core.errors import InputError
from rlrecsys.core.observation import NO_ITEM
from rlrecsys.data.encoder import Encoded, LogEncoder
from rlrecsys.serving.messages import Id, RecommendRequest, Row

ANONYMOUS = "\0"
"""The id of a visitor who gave none."""


class FieldError(InputError):
    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


@dataclass
class Query:
    """A request that is known to be answerable."""

    request: RecommendRequest
    user: str
    # Rows are encoded alone: how they read depends on the other rows and columns of their table.
    encoded: Encoded | None = None
    last_session: str | None = None
    context: Tensor | None = None

    @classmethod
    def of(cls, request: RecommendRequest, recommender: Recommender) -> Self:
        query = cls(request, ANONYMOUS if request.user is None else str(request.user))
        encoder, rows = recommender.encoder, None
        if request.history and dict in map(type, request.history):
            with _blamed("history"):
                given = _frame([row if isinstance(row, dict) else {"item": row} for row in request.history])
                rows = encoder.read(given.with_columns(user=pl.lit(query.user)))
                query.encoded = encoder.encode(rows.with_columns(user=pl.lit(query.user)), [query.user])
        elif request.history is None and request.session is not None:
            rows = recommender.known.rows_of(pl.Series([query.user]))
        if rows is not None and "session" in rows and len(rows):
            query.last_session = rows["session"].tail(1).cast(pl.String).item()
        if request.context and encoder.conventions.context:
            with _blamed("context"):
                moment = {name: request.context.get(name) for name in encoder.conventions.context}
                query.context = encoder.context([query.user], _frame([moment]))[0]
        return query


def answer(recommender: Recommender, queries: Sequence[Query]) -> list[dict[str, Any]]:
    """A `RecommendReply` for each query."""
    replies: dict[int, dict[str, Any]] = {}
    # Sizes are answered apart, since the order of tied items may depend on k.
    for k, places in _grouped([query.request.k for query in queries]).items():
        alike = [queries[place] for place in places]
        replies |= dict(zip(places, _replies(recommender, alike, k), strict=True))
    return [replies[place] for place in range(len(queries))]


def _replies(recommender: Recommender, queries: list[Query], k: int) -> Iterator[dict[str, Any]]:
    encoder = recommender.encoder
    groups, unknown = _encoded(recommender, queries)
    visitors = Visitors.of(encoder, groups)
    for place, query in enumerate(queries):
        if query.context is not None:
            visitors.context[place] = query.context
        if query.request.session is not None and query.last_session is not None:
            visitors.opens_visit[place] = str(query.request.session) != query.last_session
    filters = [
        *_filter(encoder, [query.request.candidates for query in queries], allows=True),
        *_filter(encoder, [query.request.exclude for query in queries], allows=False),
    ]
    slates = recommender.slates(visitors, k, filters)

    filled = slates.choices.numpy() != NO_ITEM
    ids = encoder.items.gather(slates.choices.numpy()[filled]).to_list()
    slots = zip(ids, *(t.numpy()[filled].tolist() for t in (slates.scores, slates.propensities)), strict=True)
    items = [{"item": item, "score": score, "propensity": chance} for item, score, chance in slots]
    stops = filled.sum(1).cumsum().tolist()
    for place, steps in enumerate(visitors.step_counts.tolist()):
        yield {
            "impression": secrets.token_hex(16),
            "items": items[stops[place - 1] if place else 0 : stops[place]],
            "model": recommender.model,
            "fallback": not steps,
            "unknown_items": unknown.get(place, []),
        }


def _encoded(
    recommender: Recommender, queries: list[Query]
) -> tuple[list[tuple[list[int], Encoded]], dict[int, list[str]]]:
    """The queries in groups, and the unknown items of each."""
    encoder = recommender.encoder
    groups, unknown, recalled, listed = [], {}, [], {}
    for place, query in enumerate(queries):
        if query.encoded:
            groups.append(([place], query.encoded))
            unknown[place] = query.encoded.unknown_items.cast(pl.String).to_list()
        elif query.request.history is None:
            recalled.append(place)
        else:
            listed[place] = list(map(str, query.request.history))
    if recalled:
        groups.append((recalled, recommender.recall(pl.Series([queries[place].user for place in recalled]))))
    if listed:
        # Rows are keyed by place, as one user may be in a batch twice with different histories.
        owners, items = _pairs(list(listed.values()))
        encoded = encoder.encode(
            pl.DataFrame({"user": owners, "item": items}), pl.Series(np.arange(len(listed)))
        )
        if encoder.user_features is not None:
            encoded.context[:] = encoder.context([queries[place].user for place in listed])
        groups.append((list(listed), encoded))
        if strangers := set(encoded.unknown_items):
            unknown |= {p: [i for i in dict.fromkeys(ids) if i in strangers] for p, ids in listed.items()}
    return groups, unknown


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


def _grouped(keys: list[int]) -> dict[int, list[int]]:
    places = defaultdict(list)
    for place, key in enumerate(keys):
        places[key].append(place)
    return places


def _frame(rows: list[Row]) -> pl.DataFrame:
    """A column that mixes numbers and text becomes text, as it would be in a CSV file."""
    names = dict.fromkeys(chain.from_iterable(rows))
    return pl.DataFrame({name: [row.get(name) for row in rows] for name in names}, strict=False)


@contextmanager
def _blamed(field: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise FieldError(field, str(error).removeprefix("the table: ")) from None
