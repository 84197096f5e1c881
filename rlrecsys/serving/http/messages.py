"""The bodies of requests and replies, and their limits."""

import re
import secrets
from collections.abc import Sequence
from itertools import chain
from typing import Annotated, Any, Self

import polars as pl
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from rlrecsys.core.errors import InputError
from rlrecsys.data.schema.strays import GUESTS
from rlrecsys.data.schema.values import BLANKS, UNFIT_ID
from rlrecsys.inference.dialogue import Transcript
from rlrecsys.inference.explanations import check_size
from rlrecsys.inference.rules import ItemFilter, Rules

MAX_BODY_BYTES = 2**20
MAX_HISTORY = 5000
MAX_COLUMNS = 64
MAX_K = 1000
MAX_BULK = 256
MAX_NAME = 256
MAX_VALUE = 1e12

Id = int | Annotated[str, Field(min_length=1)]
Text = Annotated[str, Field(min_length=1, max_length=MAX_NAME, pattern=r"^[^\x00]*$")]
Name = Text | Annotated[int, Field(gt=-(2**64), lt=2**64)]
"""An id that is written to the store."""
Cell = bool | Annotated[int, Field(ge=-(2**63), lt=2**63)] | float | str | None
Row = dict[str, Cell]
Value = Annotated[float, Field(ge=-MAX_VALUE, le=MAX_VALUE)]
Ignored = Annotated[
    dict[str, list[str]],
    Field(description="under `context`, `candidates` and `pin`, what the model does not know"),
]


def _fit_for_a_log(name: str | int) -> str | int:
    if isinstance(name, str) and re.match(UNFIT_ID, name):
        raise ValueError("is blank, or is a long id that a spreadsheet rounded")
    return name


Logged = Annotated[Name, AfterValidator(_fit_for_a_log)]
"""An id that an export will hold."""


class FieldError(InputError):
    """A request is refused because of the field at `path`."""

    def __init__(self, message: str, *path: str | int, status: int = 422) -> None:
        super().__init__(message)
        self.path, self.status = path, status


class Body(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)


class RecommendRequest(Rules, Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"user": "42", "k": 5}]})

    user: Logged | None = Field(
        None, description="starts from the run's record of them and their feedback since"
    )
    history: Annotated[list[Id | Row | list[Id]], Field(max_length=MAX_HISTORY)] | None = Field(
        None,
        description="oldest first: item ids, baskets or log rows; it replaces record and feedback",
    )
    k: int = Field(10, ge=1, le=MAX_K, description="for a chain, by default the page's own size")
    page: Name | None = Field(
        None, description="the kind of page; it picks stored rules, and a chain's agent"
    )
    session: Logged | None = Field(None, description="a visit opens if the history's last row names another")
    at: Text | Value | None = Field(
        None, description="when the list is shown; by default just after dated rows in `history`, or else now"
    )
    context: Row | None = Field(None, description="values of the columns that --context named")
    candidates: list[Id] | None = Field(None, description="only these items may be shown")
    exclude: list[Id] | None = Field(None, description="these items may not be shown")
    after: Text | None = Field(None, description="the `impression` of the page before; no item of it returns")
    explain: bool = Field(False, description="add the reasons for each item")

    @field_validator("explain")
    @classmethod
    def _short_enough(cls, explain: bool, info: ValidationInfo) -> bool:
        if explain:
            check_size(info.data.get("k", 1))
        return explain

    @field_validator("history")
    @classmethod
    def _within_limits(cls, history: list[Any] | None) -> list[Any] | None:
        if sum(len(basket) for basket in history or () if isinstance(basket, list)) > MAX_HISTORY:
            raise ValueError(f"the baskets may hold at most {MAX_HISTORY} items")
        check_columns([row for row in history or () if isinstance(row, dict)])
        return history

    @model_validator(mode="after")
    def _names_somebody(self) -> Self:
        if self.user is None and self.history is None:
            raise ValueError("give 'user', 'history' or both; a new visitor has \"history\": []")
        return self


class Recommended(BaseModel):
    """The fields after `propensity` come with `explain`, and are null where the method has no such thing."""

    item: Id
    score: float
    propensity: float = Field(description="the chance of this item in this slot, given the earlier slots")
    because: list[Id] | None = Field(None, description="the past items that raised it most, strongest first")
    shares: list[float] | None = Field(None, description="of all that past items raised it by")
    now: float | None = Field(None, description="the reward expected of a click on it, times its chance")
    later: float | None = Field(
        None, description="the same for what that click adds to the rest of the visit"
    )
    masked: list[Id] | None = Field(None, description="the past items that were taken for noise")
    path: list[str] | None = Field(None, description="from a past item to this one: node, relation, node...")


class RecommendReply(BaseModel):
    impression: str = Field(description="the id of this list, for feedback")
    items: list[Recommended]
    model: str
    fallback: bool = Field(description="nothing was known of the visitor")
    unknown_items: list[str] = Field(
        description="ids in the history that the model does not know, and left out"
    )
    ignored: Ignored


class SimilarRequest(Rules, Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"item": "7", "k": 5}]})

    item: Id
    k: int = Field(10, ge=1, le=MAX_K)
    page: Name | None = Field(None, description="the kind of page, whose stored rules hold")
    candidates: list[Id] | None = Field(None, description="only these items may be shown")
    exclude: list[Id] | None = Field(None, description="these items may not be shown")

    def for_a_list(self) -> RecommendRequest:
        return RecommendRequest(**{name: value for name, value in self if name != "item"}, history=[])


class SimilarReply(BaseModel):
    items: list[Recommended]
    model: str
    ignored: Ignored


class DialogueRequest(Transcript, Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"turns": []}]})

    user: Name | None = Field(None, description="one who is known starts from their history")
    session: Name | None = Field(None, description="keeps a visitor without `user` on one side of a split")
    context: Row | None = Field(None, description="values of the columns that --context named")
    candidates: list[Id] | None = Field(None, description="only these items may be shown")
    exclude: list[Id] | None = Field(None, description="these items may not be shown")
    filter: ItemFilter | None = Field(None, description="catalogue columns, and the values that may be shown")

    def for_a_list(self) -> RecommendRequest:
        """From the same visitor."""
        fields = {name: value for name, value in self if name not in Transcript.model_fields}
        return RecommendRequest(**fields, history=[] if self.user is None else None)


class BulkRequest(Body):
    requests: list[RecommendRequest] = Field(max_length=MAX_BULK)


class BulkReply(BaseModel):
    replies: list[RecommendReply]


class Feedback(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"user": "42", "item": "7", "click": 1}]})

    impression: Text | None = Field(None, description="the list; alone, it says that the list was seen")
    user: Logged | None = Field(None, description="for what happened outside a list")
    session: Logged | None = Field(None, description="the visit, for what happened outside a list")
    item: Logged | None = None
    click: bool | Annotated[int, Field(ge=0, le=1)] | None = None
    event: Text | None = Field(None, description="view, cart, purchase and the like")
    dwell: Annotated[Value, Field(ge=0)] | None = None
    rating: Value | None = None
    reward: Value | None = None
    id: Name | None = Field(None, description="your own id for this report, by which a repeat is known")

    @model_validator(mode="after")
    def _says_enough(self) -> Self:
        if self.impression is None and self.user is None:
            raise ValueError("give 'impression', or 'user' for what happened outside a list")
        values = (self.click or None, self.event, self.dwell, self.rating, self.reward)
        if self.item is None and (self.impression is None or values.count(None) < len(values)):
            raise ValueError("give the 'item' that this is about")
        return self


class ErrorDetail(BaseModel):
    loc: list[str | int] = Field(description="the path to the field at fault")
    msg: str


class Refusal(BaseModel):
    detail: list[ErrorDetail]


class Receipt(BaseModel):
    duplicate: bool = Field(description="this was already stored, and counts once")


class BulkFeedback(Body):
    feedback: list[Feedback] = Field(max_length=MAX_BULK)


class BulkReceipt(BaseModel):
    receipts: list[Receipt | Refusal]


class Health(BaseModel):
    status: str = "ok"
    model: str


def check_columns(rows: Sequence[Row]) -> None:
    if len(set(chain.from_iterable(rows))) > MAX_COLUMNS:
        raise ValueError(f"rows may have at most {MAX_COLUMNS} different keys")


def frame_of(rows: Sequence[Row]) -> pl.DataFrame:
    """A column that mixes numbers and text becomes text, as it would be in a CSV file."""
    names = dict.fromkeys(chain.from_iterable(rows))
    return pl.DataFrame({name: [row.get(name) for row in rows] for name in names}, strict=False)


def as_text(value: Cell) -> str | None:
    return None if value is None else str(value)


def store_name(user: Cell, session: Cell) -> str:
    """The user's name in the store. As in a log, each session of a guest is a visitor of its own."""
    name, visit = as_text(user), as_text(session)
    if name is None or name in (GUESTS if visit else BLANKS):
        return f"anonymous {visit or secrets.token_hex(16)}"
    return name
