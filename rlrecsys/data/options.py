"""How to read a log. This module is light enough for `--help` to import."""

import re
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from rlrecsys.core.memory import memory_bytes
from rlrecsys.core.settings import Settings, unknown
from rlrecsys.data.schema.columns import SPELLINGS

DATE_FORMATS = ("day-first", "month-first", "spreadsheet", "seconds")
DATABASE = re.compile(
    r"^(postgres|mysql|mariadb|sqlite|mssql|oracle|duckdb|snowflake|bigquery|redshift|clickhouse|trino)"
    r"[\w+]*://|\.(db|sqlite3?)$"
)
Meaning = Literal["shown", "click", "negative", "ignore"]


def rows_that_fit() -> int:
    """A prepared row takes up to 350 bytes, and half of the memory is left to the models."""
    return max(12_000_000, memory_bytes() // 700)


def without_password(location: str) -> str:
    """As a log is named in messages and in a run's record."""
    return re.sub(r"(://[^:/@]*:).*(?=@)|([?&](?:password|pwd)=)[^&]*", r"\1\2***", location)


class DataOptions(Settings):
    columns: dict[str, str] = Field(default_factory=dict)
    """Our name to the file's, as in `--column user=CUSTOMER_ID`. An empty name leaves the column out."""
    reward: dict[str, float] = Field(default_factory=dict)
    """What each event is worth, as in `--reward purchase=5,click=1`."""
    events: dict[str, Meaning] = Field(default_factory=dict)
    """What each event means, as in `--event dismiss=negative`. The usual names need no entry."""
    negative_below: float | None = None
    """A lower rating is a negative. None takes half of the top rating."""
    unrated: float | None = None
    """The rating that stands for none, such as 0."""
    max_reward: float | None = Field(None, gt=0)
    """Larger rewards are cut to this. None cuts only what the log's own tail cannot explain."""
    guest: str | None = None
    """A user id that stands for every guest, beside `NA`, `NULL` and the like."""
    copies: Literal["drop", "keep"] = "drop"
    """What to do with a row that repeats another in every column used, the time included."""
    query: str | None = None
    """The SQL that gives the rows, where the log is a database."""
    items: str | None = None
    """A catalogue: `item`, then text, category and number columns."""
    text_model: str | None = None
    """A sentence-transformers model for texts, by name or folder. Without one, TF-IDF reads them."""
    embeddings: bool = False
    """Join each item's popularity and its company in visits to the catalogue's features, for every method."""
    users: str | None = None
    """A table of `user`, then text, category and number columns."""
    context: tuple[str, ...] = ()
    """Columns of the log that describe the moment."""
    baskets: bool = False
    """Read purchases, a basket to a step. `--task basket` sets it."""
    max_rows: int | None = Field(None, ge=1, le=1_000_000_000)
    """Models learn from only as many whole users as fit in so many rows."""
    memory_rows: int = Field(12_000_000, ge=100, le=1_000_000_000)
    """Of a longer log, so many rows are held in memory, and the others are streamed from disk."""
    gap_minutes: float = Field(30, gt=0)
    """Without `session`, a longer pause ends the visit."""
    split: Literal["time", "last"] = "time"
    held_out: float = Field(0.1, ge=0, lt=0.5)
    """The share of steps in each of validation and test, for the time split."""
    repeats: bool | None = None
    """Whether a consumed item may be recommended again. None follows the log."""
    date_format: str | None = None
    """`day-first`, `month-first`, `spreadsheet`, `seconds`, or a pattern such as `%d/%m/%Y %H:%M`."""
    time_unit: Literal["s", "ms"] | None = None
    """Of times that count from some start other than 1970."""
    header: tuple[str, ...] = ()
    """The columns of a log of text that has no header."""
    encoding: str = "utf-8"
    separator: str | None = Field(None, min_length=1)
    """None takes the one that splits the header into known columns."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where values such as 1,234 leave it open."""
    footer: Literal["skip", "keep"] | None = None
    """Rows that look like totals, and notes below the table, are left out unless this is `keep`."""

    @property
    def row_limit(self) -> int:
        """For what cannot be streamed."""
        return self.max_rows or rows_that_fit()

    @property
    def gap_seconds(self) -> float:
        return 60 * self.gap_minutes

    @field_validator("items", "users", "guest", "text_model", mode="before")
    @classmethod
    def _as_text(cls, value: object) -> str | None:
        return None if value is None else str(value)

    @field_validator("header", mode="before")
    @classmethod
    def _names_between_commas(cls, names: object) -> object:
        return [name.strip() for name in names.split(",")] if isinstance(names, str) else names

    @field_validator("separator")
    @classmethod
    def _spelt_out_tab(cls, separator: str | None) -> str | None:
        return "\t" if separator in ("tab", r"\t") else separator

    @field_validator("reward", "events", mode="before")
    @classmethod
    def _events_in_lower_case(cls, given: object) -> object:
        return (
            {str(e).strip().lower(): value for e, value in given.items()}
            if isinstance(given, dict)
            else given
        )

    @field_validator("date_format")
    @classmethod
    def _known_date_format(cls, name: str | None) -> str | None:
        if name and "%" not in name and name not in DATE_FORMATS:
            raise ValueError(f"--date-format takes {', '.join(DATE_FORMATS)} or a pattern such as %d/%m/%Y.")
        return name

    @model_validator(mode="after")
    def _refuse_unknown_columns(self) -> Self:
        for name in self.columns.keys() - SPELLINGS.keys():
            raise ValueError(f"--column: {unknown('column', name, SPELLINGS)}")
        return self
