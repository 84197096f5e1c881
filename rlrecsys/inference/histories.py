"""What users have done so far, and whether what they do next opens a new visit."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
import torch
from torch import Tensor

from rlrecsys.core.sequences import Sequences
from rlrecsys.data.decision_points import DecisionPoints
from rlrecsys.data.encoder import Encoded, LogEncoder
from rlrecsys.data.schema.objective import numbers_in
from rlrecsys.data.schema.times import EARLIEST_DATE

NO_SESSION = 0
BY_USER = ("context", "times", "sessions", "ongoing")


@dataclass(frozen=True)
class Histories:
    """Of U users. `context`, `times` and `sessions` are as of each one's last row."""

    encoder: LogEncoder
    sequences: Sequences
    users: Tensor  # [U] long: numbers in `sequences`
    context: Tensor  # [U, F]
    times: Tensor  # [U] double: epoch seconds, or NaN
    sessions: Tensor  # [U] long: see `session_keys`
    ongoing: Tensor  # [U] bool: unless a time is named, the present is that of the last row

    @classmethod
    def of(cls, encoder: LogEncoder, encoded: Encoded, ongoing: bool = False, stored: bool = False) -> Self:
        """The times of `stored` rows count even for a run that has no clock, since the server wrote them."""
        times, sessions = stamps(encoded.rows, encoded.last_rows, stored or encoder.conventions.clock)
        users = torch.arange(len(times))
        return cls(
            encoder, encoded.sequences, users, encoded.context, times, sessions, ongoing & ~times.isnan()
        )

    @classmethod
    def gathered(cls, groups: Sequence[tuple[Sequence[int] | np.ndarray, Self]]) -> Self:
        """From groups, each with its members' places in the whole."""
        parts, order = (
            [part for _, part in groups],
            np.concatenate([places for places, _ in groups]).argsort(),
        )
        if len(parts) == 1:
            return parts[0][torch.from_numpy(order)]
        sequences = Sequences.concatenate([part.sequences.of_users(part.users) for part in parts])
        rest = (torch.cat([getattr(part, name) for part in parts]) for name in BY_USER)
        return cls(parts[0].encoder, sequences, torch.arange(len(order)), *rest)[torch.from_numpy(order)]

    def __getitem__(self, rows: Tensor) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in ("users", *BY_USER)})

    def followed_by(self, later: Encoded) -> Self:
        """With each user's stored rows after their own. The context stays."""
        earlier, fresh = self.sequences.of_users(self.users), self.of(self.encoder, later, stored=True)
        goes_on, stops = later.sequences.step_offsets.diff() > 0, earlier.step_offsets[1:]
        joins = goes_on & (earlier.step_offsets.diff() > 0)
        earlier.ends[stops[joins] - 1] = self.ended_before(later.rows, later.first_rows)[joins]
        return replace(
            self,
            sequences=earlier.followed_by(later.sequences),
            users=fresh.users,
            times=fresh.times.where(goes_on, self.times),
            sessions=fresh.sessions.where(goes_on, self.sessions),
            ongoing=self.ongoing & ~goes_on,
        )

    def ended_before(self, table: pl.DataFrame, rows: np.ndarray) -> Tensor:
        """Whether each user's visit was over by that user's row of a later log. Without a date, it was."""
        times, sessions = stamps(table, rows, dated=True)
        return self._opens_visit((times - self.times).nan_to_num(torch.inf), sessions)

    def at(self, now: float | None = None, sessions: Tensor | None = None) -> DecisionPoints:
        """Waiting for a slate at a time, by default the present, and in `sessions` where those are known."""
        shown_at = torch.tensor([time.time() if now is None else now], dtype=torch.double)
        times = self.times.where(self.ongoing & (now is None), shown_at)
        opens, stops = (
            self._opens_visit(times - self.times, sessions),
            self.sequences.step_offsets[self.users + 1],
        )
        return DecisionPoints(
            self.sequences, self.encoder, self.users, stops, times, self.context, opens, shown_at=shown_at
        )

    def _opens_visit(self, pauses: Tensor, sessions: Tensor | None) -> Tensor:
        """By sessions where both are named, else by the pause. Without a clock, as most steps of the log."""
        conventions = self.encoder.conventions
        opens = (pauses > conventions.options.gap_seconds) | (
            not (conventions.clock or conventions.visits_continue)
        )
        if sessions is None:
            return opens
        return opens.where(
            (sessions == NO_SESSION) | (self.sessions == NO_SESSION), sessions != self.sessions
        )


def session_keys(sessions: pl.Series) -> Tensor:
    """Equal for equal ids, and NO_SESSION where there is none."""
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
