"""All that is fitted to the training log and is needed to read later logs the same way."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import dropwhile
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
import torch
from pydantic import BaseModel
from torch import Tensor

from rlrecsys.core.observation import NO_ITEM
from rlrecsys.core.sequences import Sequences
from rlrecsys.data.features.matrix import Category, Number, describe, with_blank_row
from rlrecsys.data.features.text_model import TextModel
from rlrecsys.data.features.topics import topics
from rlrecsys.data.io.tables import Source, Table, read_table
from rlrecsys.data.options import DataOptions
from rlrecsys.data.schema.columns import AVAILABILITY, CATALOGUE, EARNED, LOG
from rlrecsys.data.schema.events import Events
from rlrecsys.data.schema.objective import Objective, numbers_in
from rlrecsys.data.schema.strays import ignored
from rlrecsys.data.schema.vocabulary import Ids, Vocabulary, as_ids, factorize, numbered
from rlrecsys.data.sessions.baskets import arrange_baskets, with_basket_ids
from rlrecsys.data.sessions.list_order import shuffled
from rlrecsys.data.sessions.slots import Slots
from rlrecsys.data.sessions.steps import arrange

TABLES = ("items", "catalogue", "user_features", "text_vectors")


class Conventions(BaseModel, frozen=True):
    """What the training log settled."""

    options: DataOptions
    objective: Objective
    first_position: int
    repeats: bool
    visits_continue: bool  # most steps are followed by another of the same visit
    context: dict[str, Number | Category]
    skips: bool | None = None  # some items were shown and passed over
    timed: bool = True  # otherwise a log's times are row numbers
    clock: bool = False  # they are dates, so the present can be compared with them
    users_return: bool = True  # otherwise no model has seen a second visit, and none is told of one
    shuffled: bool = False  # the order of a list's rows gave its click away, so without positions it has none
    rejected: tuple[int, ...] = ()  # the numbers of the items that are offered to nobody


@dataclass(frozen=True)
class Encoded:
    users: pl.Series
    sequences: Sequences
    context: Tensor  # [U, F]: as of each user's last row
    unknown_items: pl.Series  # distinct ids, whose rows were left out
    rows: pl.DataFrame
    first_rows: np.ndarray  # [U]: places in `rows`, or -1
    last_rows: np.ndarray


@dataclass(frozen=True, eq=False)
class LogEncoder:
    conventions: Conventions
    items: pl.Series  # ids by number
    catalogue: pl.DataFrame | None = None  # one row for each item number
    user_features: pl.DataFrame | None = None  # `user`, then one column for each feature
    text_vectors: pl.DataFrame | None = None  # what the text model made of the catalogue

    @property
    def repeats(self) -> bool:
        return self.conventions.repeats

    @property
    def baskets(self) -> bool:
        return self.conventions.options.baskets

    @property
    def first_position(self) -> int:
        """Whether the log counts slots from 0 or from 1."""
        return self.conventions.first_position

    @property
    def context_size(self) -> int:
        of_users = 0 if self.user_features is None else self.user_features.width - 1
        return of_users + sum(column.width for column in self.conventions.context.values())

    @property
    def numeric_context(self) -> list[str]:
        return [name for name, column in self.conventions.context.items() if isinstance(column, Number)]

    def context_columns(self, name: str) -> slice:
        """Where a column that `--context` named lies among the features."""
        columns = self.conventions.context
        start = self.context_size - sum(columns[later].width for later in dropwhile(name.__ne__, columns))
        return slice(start, start + columns[name].width)

    def item_numbers(self, ids: Ids) -> Tensor:
        """NO_ITEM where an id is unknown."""
        return torch.from_numpy(self._items.numbers(ids))

    def item_features(self, numbers: np.ndarray) -> Tensor:
        """Fitted to these items together, since a new one may bring a new word or category."""
        ours = (*CATALOGUE.required, *CATALOGUE.optional)
        if self.catalogue is None or not (columns := self.catalogue.drop(ours, strict=False)).width:
            return torch.zeros((len(numbers), 0))
        options = self.conventions.options
        embed = TextModel(options.text_model, self.text_vectors) if options.text_model else topics
        return torch.from_numpy(describe(columns[numbers], options, embed=embed)[0].astype(np.float32))

    def available(
        self, times: Tensor, items: int | None = None, candidates: Tensor | None = None
    ) -> Tensor | None:
        """Which of `candidates`, or of the first `items`, could be shown at each time. None if all."""
        if self._availability is None:
            return None
        start, stop = (
            limits[slice(items) if candidates is None else candidates] for limits in self._availability
        )
        return ~((times[:, None] < start) | (times[:, None] > stop))  # NaN, a blank, sets no limit

    def available_at(self, time: float) -> Tensor | None:
        """[N]. The same mask serves until an item comes or goes."""
        if self._availability is None:
            return None
        limits, masks = self._periods
        period = int(limits.searchsorted(time, "left") + limits.searchsorted(time, "right"))
        if (mask := masks.get(period)) is None:
            masks.clear()
            mask = masks[period] = self.available(torch.tensor([time], dtype=torch.double))[0]  # type: ignore[index]
        return mask

    def with_catalogue(self, catalogue: pl.DataFrame) -> Self:
        """Of the same items, whose ids need not be indexed again."""
        encoder = replace(self, catalogue=catalogue)
        vars(encoder).update({name: vars(self)[name] for name in ("_items", "_users") if name in vars(self)})
        return encoder

    def read(self, log: Source) -> pl.DataFrame:
        """`log` as a validated table under our column names."""
        options = self.conventions.options
        return self._checked(read_table(log, LOG, options, training=False, numeric=self.numeric_context))

    def read_parts(self, log: Source, memory_rows: int | None = None) -> Iterator[pl.DataFrame]:
        """As `read`, but a long log comes in tables of whole users, of which one is in memory at a time."""
        options, numeric = self.conventions.options, self.numeric_context
        options = options.model_copy(update={"memory_rows": memory_rows or options.memory_rows})
        first = read_table(log, LOG, options, training=False, numeric=numeric, streamed=True)
        yield self._checked(first)
        first = replace(first, rows=first.rows.clear())
        for users in first.others:
            yield self._checked(users.read(first.options, numeric))

    def _checked(self, table: Table) -> pl.DataFrame:
        self.conventions.objective.refuse_unknown_events(table.name, table.rows, Events(table.rows))
        return with_basket_ids(table.rows) if self.baskets else table.rows

    def familiar(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Later `rows`, less ignored events, and less what a model that never saw a skip cannot read."""
        if "event" in rows and rows["event"].count() and EARNED not in rows:
            rows = rows.filter(~ignored(rows, self.conventions.options))
        if self.conventions.skips is not False:
            return rows
        clicks, negatives = self.conventions.objective.outcomes(rows, Events(rows))
        rows = rows.with_columns(negative=negatives) if negatives.any() else rows
        return rows.filter(pl.Series(clicks | negatives)).drop("impression", "position", strict=False)

    def rejecting(self, items: tuple[int, ...]) -> Self:
        return replace(self, conventions=self.conventions.model_copy(update={"rejected": items}))

    def unfamiliar(self, rows: pl.DataFrame) -> pl.DataFrame:
        """What `familiar` leaves out."""
        if self.conventions.skips is not False:
            return rows.clear()
        clicks, negatives = self.conventions.objective.outcomes(rows, Events(rows))
        return rows.filter(pl.Series(~clicks & ~negatives))

    def arrange(self, table: pl.DataFrame, users: np.ndarray, items: np.ndarray) -> Slots:
        """The steps of `table` by the training log's rules. `users` and `items` hold a code for each row."""
        if self.baskets:
            return arrange_baskets(table, users, items, self.conventions.objective)
        return self.arrange_lists(table, users, items)

    def arrange_lists(self, table: pl.DataFrame, users: np.ndarray, items: np.ndarray) -> Slots:
        """The steps as they were shown, even if the training log held baskets."""
        fitted = self.conventions
        gap = fitted.options.gap_seconds
        slots = arrange(table, users, items, fitted.objective, gap, fitted.first_position, fitted.skips)
        return (
            shuffled(slots, table["item"][slots.rows])
            if fitted.shuffled and "position" not in table
            else slots
        )

    def encode(self, table: pl.DataFrame, users: Ids | None = None) -> Encoded:
        """The sequences of `users`, by default all in `table`, which `read` returned."""
        if users is None:
            user_numbers, users = numbered(table["user"])
        else:
            users = as_ids(users).alias("user")
            table, user_numbers = _rows_of(table, users)
        item_codes, item_ids = factorize(table["item"])
        item_numbers = self._items.numbers(item_ids)
        slots = self.arrange(table, user_numbers, item_codes)

        first_rows, last_rows = np.full((2, len(users)), -1)
        first_rows[slots.users[::-1]], last_rows[slots.users] = slots.rows[::-1], slots.rows
        slots = replace(slots, items=item_numbers[slots.items])
        unknown = item_numbers == NO_ITEM
        if unknown.any():
            slots = slots.where(slots.items != NO_ITEM)
        owners = np.append(slots.users[slots.firsts], np.arange(len(users)))
        context = self.context_at(users, owners, table, np.append(slots.rows[slots.firsts], last_rows))
        of_steps, latest = np.split(context, [len(slots.firsts)])
        unknown_items = item_ids.filter(pl.Series(unknown)) if unknown.any() else item_ids.clear()
        sequences = slots.sequences(len(users), of_steps)
        return Encoded(
            users, sequences, torch.from_numpy(latest), unknown_items, table, first_rows, last_rows
        )

    def context(self, users: Ids, moment: pl.DataFrame | None = None) -> Tensor:
        """Features of `users` [U, F] at a `moment` that has one row for each of them, or one for all."""
        users = as_ids(users)
        moment = pl.DataFrame() if moment is None else moment
        everyone = np.arange(len(users))
        return torch.from_numpy(self.context_at(users, everyone, moment, everyone * (len(moment) > 1)))

    def context_at(
        self, users: pl.Series, owners: np.ndarray, table: pl.DataFrame, rows: np.ndarray
    ) -> np.ndarray:
        """Features of the users numbered `owners` and of the `rows` of `table`; row -1 has the defaults."""
        blocks = [np.zeros((len(rows), 0), np.float32)]
        if self.user_features is not None:
            known, features = self._users
            blocks.append(features[known.numbers(users)[owners]])
        for name, column in self.conventions.context.items():
            if name in table and len(table):
                cells = table[name].gather(rows)
                blocks.append(column.encode(cells, self.conventions.options) * (rows >= 0)[:, None])
            else:
                blocks.append(np.zeros((len(rows), column.width), np.float32))
        return np.concatenate(blocks, axis=1)

    def save(self, folder: str | Path) -> None:
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "encoder.json").write_text(self.conventions.model_dump_json(indent=2), encoding="utf-8")
        for name, table in zip(
            TABLES,
            (self.items.to_frame(), self.catalogue, self.user_features, self.text_vectors),
            strict=True,
        ):
            (folder / f"{name}.parquet").unlink(missing_ok=True)
            if table is not None:
                table.write_parquet(folder / f"{name}.parquet")

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        conventions = Conventions.model_validate_json((Path(folder) / "encoder.json").read_bytes())
        items, *optional = (Path(folder) / f"{name}.parquet" for name in TABLES)
        tables = (pl.read_parquet(path, glob=False) if path.exists() else None for path in optional)
        return cls(conventions, pl.read_parquet(items, glob=False).to_series(), *tables)

    @cached_property
    def _items(self) -> Vocabulary:
        return Vocabulary(self.items)

    @cached_property
    def _users(self) -> tuple[Vocabulary, np.ndarray]:
        assert self.user_features is not None
        return Vocabulary(self.user_features["user"]), with_blank_row(
            self.user_features.drop("user").to_numpy()
        )

    @cached_property
    def _availability(self) -> list[Tensor] | None:
        if self.catalogue is None or not any(name in self.catalogue for name in AVAILABILITY):
            return None
        return [torch.tensor(numbers_in(self.catalogue, name)) for name in AVAILABILITY]

    @cached_property
    def _periods(self) -> tuple[np.ndarray, dict[int, Tensor]]:
        return np.unique(torch.cat(self._availability or []).numpy()), {}


def _rows_of(table: pl.DataFrame, users: pl.Series) -> tuple[pl.DataFrame, np.ndarray]:
    """The rows of `users` and the number of each row's user. One who is named twice gets them twice."""
    if len(users) > 1 and users.n_unique() < len(users):
        wanted = users.cast(pl.String).to_frame().with_row_index("user number")
        table = wanted.join(table.cast({"user": pl.String}), on="user", maintain_order="left_right")
        return table, table["user number"].to_numpy().astype(np.int64)
    codes, present = factorize(table["user"])
    numbers = (np.arange(len(users)) if present.equals(users) else Vocabulary(users).numbers(present))[codes]
    asked = numbers >= 0
    return (table, numbers) if asked.all() else (table.filter(pl.Series(asked)), numbers[asked])
