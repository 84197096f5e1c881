"""A request for a list. All that can be wrong with it is found before it joins a batch."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Self

import polars as pl
from torch import Tensor

from rlrecsys.core.errors import InputError
from rlrecsys.data.encoder import Encoded
from rlrecsys.inference.known_users import NOBODY
from rlrecsys.serving.http.messages import FieldError, Id, RecommendRequest, Row, as_text, frame_of
from rlrecsys.serving.models import Model, Models
from rlrecsys.serving.store.site_store import digest


@dataclass
class Query:
    """A request that is known to be answerable by `model`."""

    request: RecommendRequest
    model: Model
    user: str  # in the store
    on_record: str  # in the run
    # Rows are encoded alone: how they read depends on the other columns of their table.
    encoded: Encoded | None = None
    unknown_items: list[str] = field(default_factory=list)
    moment: Row | None = None
    context: Tensor | None = None

    @classmethod
    def of(cls, request: RecommendRequest, models: Models, erased: frozenset[str]) -> Self:
        user = as_text(request.user) or f"anonymous {as_text(request.session) or secrets.token_hex(16)}"
        unrecorded = request.user is None or (erased and digest(user) in erased)
        if request.history and all(entry == [] for entry in request.history):  # nothing but empty baskets
            request = request.model_copy(update={"history": []})
        query = cls(request, models.for_user(user), user, NOBODY if unrecorded else user)
        if request.history and not {dict, list}.isdisjoint(map(type, request.history)):
            with blamed("history"):
                query._read_rows(_as_rows(request.history))
        if query.model.recommender.policy.spec.pages:
            with blamed("page"):
                query._settle_page()
        if query.model.recommender.encoder.conventions.context:
            with blamed("context"):
                query._read_context()
        return query

    def _read_rows(self, history: list[Row]) -> None:
        encoder, user = self.model.recommender.encoder, pl.lit(self.on_record)
        rows = encoder.read(frame_of(history).with_columns(user=user))
        self.encoded = encoder.encode(encoder.familiar(rows).with_columns(user=user), [self.on_record])
        self.unknown_items = self.encoded.unknown_items.cast(pl.String).to_list()

    def _settle_page(self) -> None:
        request, recommender = self.request, self.model.recommender
        page = recommender.page(request.page)
        assert page is not None
        k = request.k if "k" in request.model_fields_set else recommender.policy.spec.pages[page]
        self.request = request.model_copy(update={"page": page, "k": k})

    def _read_context(self) -> None:
        encoder, request = self.model.recommender.encoder, self.request
        names, given = encoder.conventions.context, request.context or {}
        if "page" in names and request.page is not None:
            given = given | {"page": request.page}
        if given:
            self.moment = {name: given.get(name) for name in names}
            self.context = encoder.context([self.on_record], frame_of([self.moment]))[0]


def _as_rows(history: list[Id | Row | list[Id]]) -> list[Row]:
    if list not in map(type, history):
        return [row if isinstance(row, dict) else {"item": row} for row in history]  # type: ignore[dict-item]
    baskets = [basket for basket in history if isinstance(basket, list)]
    if len(baskets) < len(history):
        raise InputError("where one entry is a basket, every entry must be a list of item ids.")
    return [{"item": item, "basket": number} for number, basket in enumerate(baskets) for item in basket]


@contextmanager
def blamed(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise FieldError(str(error).removeprefix("the table: "), name) from None
