"""The bodies of requests and replies, and their limits."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

MAX_BODY_BYTES = 2**20
MAX_HISTORY = 5000
MAX_COLUMNS = 64
MAX_K = 1000

Id = int | Annotated[str, Field(min_length=1)]
Cell = bool | Annotated[int, Field(ge=-(2**63), lt=2**63)] | float | str | None
Row = dict[str, Cell]


class RecommendRequest(BaseModel):
    model_config = ConfigDict(
        strict=True,
        extra="forbid",
        allow_inf_nan=False,
        json_schema_extra={"examples": [{"user": "42", "k": 5}]},
    )

    user: Id | None = Field(None, description="a known user starts from the run's record of them")
    history: Annotated[list[Id | Row], Field(max_length=MAX_HISTORY)] | None = Field(
        None, description="oldest first: item ids, or rows of the log; it replaces the run's record"
    )
    k: int = Field(10, ge=1, le=MAX_K)
    page: Id | None = Field(None, description="a slate policy gives the same list on every page")
    session: Id | None = Field(None, description="a visit opens if the history's last row names another")
    context: Row | None = Field(None, description="values of the columns that --context named")
    candidates: list[Id] | None = Field(None, description="only these items may be shown")
    exclude: list[Id] | None = Field(None, description="these items may not be shown")

    @field_validator("history")
    @classmethod
    def _few_columns(cls, history: list[Id | Row] | None) -> list[Id | Row] | None:
        if len({name for row in history or () if isinstance(row, dict) for name in row}) > MAX_COLUMNS:
            raise ValueError(f"rows may have at most {MAX_COLUMNS} different keys")
        return history

    @model_validator(mode="after")
    def _names_somebody(self) -> Self:
        if self.user is None and self.history is None:
            raise ValueError("give 'user', 'history' or both; a new visitor has \"history\": []")
        return self


class Recommended(BaseModel):
    item: Id
    score: float
    propensity: float = Field(description="the chance of this item in this slot, given the earlier slots")


class RecommendReply(BaseModel):
    impression: str = Field(description="a new id for this list")
    items: list[Recommended]
    model: str
    fallback: bool = Field(description="nothing was known of the visitor, so this is what new visitors like")
    unknown_items: list[str] = Field(
        description="ids in the history that the model does not know, and left out"
    )


class Health(BaseModel):
    status: str = "ok"
    model: str


class Problem(BaseModel):
    loc: list[str | int] = Field(description="the path to the field at fault")
    msg: str


class Refusal(BaseModel):
    detail: list[Problem]
