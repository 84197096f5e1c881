"""What users have done so far, and whether what they do next opens a new visit."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl
import torch
from torch import Tensor
from torch.nn.functional import pad

from rlrecsys.core.batch import Batch, rows_of
from rlrecsys.core.observation import NO_ITEM
from rlrecsys.core.sequences import Sequences, last_of
from rlrecsys.data.decision_points import DecisionPoints
from rlrecsys.data.encoder import Encoded, LogEncoder
from rlrecsys.data.filters import SharedMasks
from rlrecsys.data.schema.columns import UNREPORTED
from rlrecsys.data.schema.objective import numbers_in
from rlrecsys.data.schema.times import EARLIEST_DATE
from rlrecsys.data.schema.vocabulary import Vocabulary, factorize

NO_SESSION = 0
PASSED = 200
"""How many of the latest slots that a user passed over are remembered, where the policy cannot read them."""


@dataclass
class Latest(Batch):
    """How things stood at each user's last row."""

    context: Tensor  # [U, F]
    times: Tensor  # [U] double: epoch seconds, or NaN
    sessions: Tensor  # [U] long: see `session_keys`
    present: Tensor  # [U] double: when the next list is shown, or NaN to go by the clock
    serials: Tensor  # [U] long: a history gets a new one with each change to its steps
    passed: Tensor  # [U, P] int: items, padded with NO_ITEM

    def widened(self, width: int) -> Self:
        return replace(self, passed=pad(self.passed, (width - self.passed.shape[1], 0), value=NO_ITEM))


class UserHistory(NamedTuple):
    """One user's, in few bytes."""

    steps: tuple[np.ndarray, ...]
    latest: tuple[np.ndarray, ...]
    passed: np.ndarray


@dataclass(frozen=True)
class Histories:
    encoder: LogEncoder
    sequences: Sequences
    users: Tensor  # [U] long: numbers in `sequences`
    latest: Latest

    @classmethod
    def of(cls, encoder: LogEncoder, encoded: Encoded, dated: bool, ongoing: bool = False) -> Self:
        times, sessions = stamps(encoded.rows, encoded.last_rows, dated)
        nothing = torch.zeros((len(times), 0), dtype=torch.int)
        present = times.clone() if ongoing else torch.full_like(times, torch.nan)
        latest = Latest(encoded.context, times, sessions, present, _serials(len(times)), nothing)
        return cls(encoder, encoded.sequences, torch.arange(len(times)), latest)

    @classmethod
    def read(cls, encoder: LogEncoder, rows: pl.DataFrame, users: pl.Series, ongoing: bool = False) -> Self:
        """From rows that `LogEncoder.read` returned. If `ongoing`, a user's present is their last row."""
        rows = rows.filter(reported(rows)) if UNREPORTED in rows else rows
        encoded = encoder.encode(encoder.familiar(rows), users)
        histories = cls.of(encoder, encoded, encoder.conventions.clock, ongoing)
        histories.latest.passed = passed_over(encoder, rows, users)
        return histories

    @classmethod
    def gathered(cls, groups: Sequence[tuple[Sequence[int] | np.ndarray, Self]]) -> Self:
        """From groups, each with its members' places in the whole, in order."""
        places, parts = zip(*groups, strict=True)
        if len(parts) == 1:
            return parts[0]
        order, width = np.concatenate(places).argsort(), max(part.latest.passed.shape[1] for part in parts)
        sequences = Sequences.concatenate([part.sequences.of_users(part.users) for part in parts])
        latest = Latest.concatenate([part.latest.widened(width) for part in parts])
        return cls(parts[0].encoder, sequences, torch.arange(len(order)), latest)[torch.from_numpy(order)]

    @classmethod
    def joined(cls, encoder: LogEncoder, users: Sequence[UserHistory]) -> Self:
        steps, latest, passed = zip(*users, strict=True)
        padded = np.full((len(users), max(map(len, passed))), NO_ITEM, np.int32)
        for row, items in zip(padded, passed, strict=True) if padded.size else ():
            row[len(row) - len(items) :] = items
        fields = (*(np.array(column) for column in zip(*latest, strict=True)), padded)
        return cls(
            encoder, Sequences.joined(steps), torch.arange(len(users)), Latest(*map(torch.from_numpy, fields))
        )

    def split(self) -> list[UserHistory]:
        *latest, passed = (each.numpy() for each in vars(self.latest).values())
        parts = zip(
            self.sequences.of_users(self.users).split(), zip(*latest, strict=True), passed, strict=True
        )
        return [UserHistory(steps, last, items[items != NO_ITEM]) for steps, last, items in parts]

    def __getitem__(self, rows: Tensor) -> Self:
        users, *latest = rows_of(rows, self.users, *vars(self.latest).values())
        return type(self)(self.encoder, self.sequences, users, Latest(*latest))

    def followed_by(self, rows: pl.DataFrame, users: pl.Series) -> Self:
        """With each user's `rows` of a store after their own. The context stays."""
        encoder, earlier, before = self.encoder, self.sequences.of_users(self.users), self.latest
        later = encoder.encode(encoder.familiar(rows), users)
        times, sessions = stamps(later.rows, later.last_rows, dated=True)  # the server wrote them
        goes_on, stops = later.sequences.step_offsets.diff() > 0, earlier.step_offsets[1:]
        joins = goes_on & (earlier.step_offsets.diff() > 0)
        earlier.ends[stops[joins] - 1] = self.ended_before(later.rows, later.first_rows)[joins]
        passed = torch.cat([before.passed, passed_over(encoder, rows, users)], 1)
        passed = passed.gather(1, (passed != NO_ITEM).argsort(dim=1, stable=True))[:, -PASSED:]
        times, sessions = times.where(goes_on, before.times), sessions.where(goes_on, before.sessions)
        present = before.present.masked_fill(goes_on, torch.nan)
        latest = Latest(before.context, times, sessions, present, _serials(len(times)), passed)
        return type(self)(encoder, earlier.followed_by(later.sequences), torch.arange(len(times)), latest)

    def ended_before(self, table: pl.DataFrame, rows: np.ndarray) -> Tensor:
        """Whether each user's visit was over by that user's row of a later log. Without a date, it was."""
        times, sessions = stamps(table, rows, dated=True)
        pauses = np.nan_to_num((times - self.latest.times).numpy(), nan=np.inf)
        return self._opens_visit(pauses, sessions)

    def at(self, now: float | None = None, sessions: Tensor | None = None) -> DecisionPoints:
        """Waiting for a slate at a time, by default the present, and in `sessions` where those are known."""
        latest, clock = self.latest, time.time() if now is None else now
        present = latest.present.numpy()
        times = np.where(np.isnan(present) | (now is not None), clock, present)
        available = self.encoder.available_at(clock)
        return DecisionPoints(
            self.sequences,
            self.encoder,
            self.users,
            stops=torch.from_numpy(self.sequences.step_offsets.numpy()[1:][self.users.numpy()]),
            times=torch.from_numpy(times),
            context=latest.context,
            opens_visit=self._opens_visit(times - latest.times.numpy(), sessions),
            filters=() if available is None else (SharedMasks.of(available),),
            passed=latest.passed if latest.passed.shape[1] else None,
            serials=latest.serials,
        )

    def _opens_visit(self, pauses: np.ndarray, sessions: Tensor | None) -> Tensor:
        """By sessions where both are named, else by the pause. Without a clock, as most steps of the log."""
        conventions, last = self.encoder.conventions, self.latest.sessions
        always = not (conventions.clock or conventions.visits_continue)
        opens = torch.from_numpy((pauses > conventions.options.gap_seconds) | always)
        if sessions is None:
            return opens
        return opens.where((sessions == NO_SESSION) | (last == NO_SESSION), sessions != last)


def _serials(count: int) -> Tensor:
    """Unlike any others, in this process or another."""
    return torch.arange(count) + secrets.randbits(61)


def reported(rows: pl.DataFrame) -> np.ndarray:
    """Which joined their user's history. An export also has the lists that nobody said were seen."""
    if UNREPORTED not in rows:
        return np.ones(len(rows), bool)
    return rows[UNREPORTED].cast(pl.Int8, strict=False).to_numpy() != 1


def passed_over(
    encoder: LogEncoder, rows: pl.DataFrame, users: pl.Series, before: np.ndarray | None = None
) -> Tensor:
    """The latest items [U, P] of `users` that `LogEncoder.familiar` leaves out, each `before` a time."""
    if (rows := encoder.unfamiliar(rows)).is_empty():
        return torch.zeros((len(users), 0), dtype=torch.int)
    asked, distinct = factorize(users)
    owners, items = Vocabulary(distinct).numbers(rows["user"]), encoder.item_numbers(rows["item"]).numpy()
    # Complex numbers sort by their real part and then by the other, which makes one key of a user and a time.
    keys = np.where(items == NO_ITEM, -1, owners) + 1j * np.nan_to_num(numbers_in(rows, "time"))
    order, ends = keys.argsort(kind="stable"), 1e300 if before is None else before
    starts, stops = (torch.from_numpy(keys[order].searchsorted(asked + 1j * at)) for at in (-1e300, ends))
    return last_of(torch.from_numpy(items[order]).int(), starts, stops, PASSED)


def session_keys(sessions: pl.Series) -> Tensor:
    """Equal for equal ids, and NO_SESSION where there is none."""
    if not sessions.count():
        return torch.full((len(sessions),), NO_SESSION)
    keys = sessions.cast(pl.String).hash().to_numpy().view(np.int64)
    return torch.from_numpy(np.where(sessions.is_null().to_numpy(), NO_SESSION, keys))


def stamps(table: pl.DataFrame, rows: np.ndarray, dated: bool) -> tuple[Tensor, Tensor]:
    """The date and the session of `rows`. Row -1 has neither."""
    times, sessions = np.full(len(rows), np.nan), torch.full((len(rows),), NO_SESSION)
    if dated and len(table):
        times = numbers_in(table, "time")[rows]
        times = np.where((rows >= 0) & (times >= EARLIEST_DATE), times, np.nan)
    if "session" in table and len(table):
        sessions = session_keys(table["session"].gather(rows)) * torch.from_numpy(rows >= 0)
    return torch.from_numpy(times), sessions
