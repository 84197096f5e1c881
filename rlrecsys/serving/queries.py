"""A request for a list. All that can be wrong with it is found before it joins a batch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Self

import polars as pl
from pydantic_core import from_json, to_json
from torch import Tensor

from rlrecsys.core.errors import InputError
from rlrecsys.core.observation import NO_ITEM
from rlrecsys.data.filters import SharedMasks
from rlrecsys.inference.arguments import seconds
from rlrecsys.inference.catalogue import NO_RULES, ItemRules, RuleError
from rlrecsys.inference.histories import Histories
from rlrecsys.inference.known_users import NOBODY
from rlrecsys.inference.recommender import Recommender
from rlrecsys.inference.rules import MAX_VALUES
from rlrecsys.inference.steering import check_boosts
from rlrecsys.serving.http.messages import (
    FieldError,
    Id,
    RecommendRequest,
    Row,
    as_text,
    frame_of,
    store_name,
)
from rlrecsys.serving.kept_histories import User
from rlrecsys.serving.models import Model, Models
from rlrecsys.serving.store.site_store import Site


@dataclass
class Query:
    """A request that is known to be answerable by `recommender`."""

    request: RecommendRequest
    site: Site
    model: Model
    recommender: Recommender
    user: User
    excluded: list[str]  # by the request, or as on earlier pages
    layers: tuple[str, ...] = ()  # the rules for all pages, for this one, and of the request
    rules: ItemRules = NO_RULES
    candidates: Tensor | None = None  # [N] bool
    # Rows are encoded alone: how they read depends on the other columns of their table.
    history: Histories | None = None
    moment: Row | None = None
    context: Tensor | None = None
    at: float | None = None
    unknown_items: list[str] = field(default_factory=list)
    ignored: dict[str, Sequence[str]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        request: RecommendRequest,
        models: Models,
        site: Site,
        earlier: Sequence[str] = (),
        name: str = "",
    ) -> Self:
        """`earlier` are the items of the pages before this one, and `name` is the user's in the store."""
        name = name or store_name(request.user, request.session)
        if request.history and all(entry == [] for entry in request.history):  # nothing but empty baskets
            request = request.model_copy(update={"history": []})
        model = models.for_user(name)
        user = User(name, NOBODY) if request.user is None else User.called(name, site)
        excluded = list(dict.fromkeys([*earlier, *map(str, request.exclude or ())]))
        query = cls(request, site, model, model.as_of(site), user, excluded)
        if request.history and not {dict, list}.isdisjoint(map(type, request.history)):
            with blamed("history"):
                query._read_rows(_as_rows(request.history))
        if request.at is not None:
            with blamed("at"):
                query.at = seconds(request.at)
        if query.recommender.policy.spec.pages:
            with blamed("page"):
                query._settle_page()
        if request.context or query.recommender.encoder.conventions.context:
            with blamed("context"):
                query._read_context()
        if request.candidates is not None:
            query._read_candidates(list(dict.fromkeys(map(str, request.candidates))))
        query._read_rules()
        return query

    def logged_rules(self) -> str | None:
        """All that narrowed or ordered the list, as a JSON list of `Rules`, for replay and paging."""
        layers, candidates = list(filter(None, self.layers)), self.request.candidates
        for condition, ids in ((candidates, candidates), ({"not": self.excluded}, self.excluded or None)):
            if ids is not None and len(ids) <= MAX_VALUES:
                layers.append(to_json({"filter": {"item": condition}}).decode())
        return f"[{','.join(layers)}]" if layers else None

    def _read_rows(self, history: list[Row]) -> None:
        encoder, user = self.recommender.encoder, pl.lit(self.user.on_record)
        rows = encoder.read(frame_of(history).with_columns(user=user)).with_columns(user=user)
        self.history = Histories.read(encoder, rows, pl.Series([self.user.on_record]), ongoing=True)
        unknown = rows["item"].filter(encoder.item_numbers(rows["item"]).numpy() == NO_ITEM)
        self.unknown_items = unknown.unique(maintain_order=True).cast(pl.String).to_list()

    def _settle_page(self) -> None:
        request, recommender = self.request, self.recommender
        page = recommender.page(request.page)
        assert page is not None
        k = request.k if "k" in request.model_fields_set else recommender.policy.spec.pages[page]
        self.request = request.model_copy(update={"page": page, "k": k})

    def _read_context(self) -> None:
        encoder, request = self.recommender.encoder, self.request
        names, given = encoder.conventions.context, request.context or {}
        self._ignore("context", [name for name in given if name not in names])
        if "page" in names and request.page is not None:
            given = given | {"page": request.page}
        if given and names:
            self.moment = {name: given.get(name) for name in names}
            self.context = encoder.context([self.user.on_record], frame_of([self.moment]))[0]

    def _read_candidates(self, ids: list[str]) -> None:
        encoder = self.recommender.encoder
        numbers = encoder.item_numbers(ids)
        self.candidates = SharedMasks.of_list(numbers, len(encoder.items), allows=True).mask_of(0)
        self._ignore(
            "candidates", [item for item, n in zip(ids, numbers.tolist(), strict=True) if n == NO_ITEM]
        )

    def _read_rules(self) -> None:
        self.layers = (*self.site.rules_for(as_text(self.request.page)), self.request.as_text())
        self.rules = resolved(self.recommender, *self.layers)
        self._ignore("pin", self.rules.unknown_pins)

    def _ignore(self, name: str, values: Sequence[str]) -> None:
        if values:
            self.ignored[name] = values


def resolved(recommender: Recommender, *layers: str) -> ItemRules:
    try:
        rules = recommender.catalogue.resolve(*layers)
        check_boosts(recommender.policy, rules)
    except RuleError as error:
        raise FieldError(error.problem, error.field) from None
    return rules


def shown_up_to(items: str, logged_rules: str | None) -> list[str]:
    """The items of a stored list, with all that was left out of it by id."""
    last = (from_json(logged_rules) if logged_rules else [{}])[-1].get("filter", {}).get("item")
    excluded = last.get("not") if isinstance(last, dict) else None
    shown = [*map(str, excluded if isinstance(excluded, list) else ()), *from_json(items)]
    if len(shown) > MAX_VALUES:
        raise FieldError(f"earlier pages may hold at most {MAX_VALUES:,} items", "after")
    return shown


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
        raise FieldError(str(error).removeprefix("the table: ").removeprefix(f"{name}: "), name) from None
