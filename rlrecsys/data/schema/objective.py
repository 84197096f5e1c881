"""Which rows count as clicked, and what each is worth."""

from copy import copy
from typing import Self

import numpy as np
import polars as pl
from pydantic import BaseModel

from rlrecsys.core.errors import InputError
from rlrecsys.core.settings import unknown
from rlrecsys.data.schema.columns import EARNED
from rlrecsys.data.schema.vocabulary import factorize

SHOWN = ("impression", "shown", "show", "display", "exposure", "skip")
"""Events which say only that the item was on the screen. In a list, so does `view`."""

FAILED = ("failed", "error", "play_failed", "playback_error")
"""Events which say that the item would not play, and so nothing of whether it was liked."""


def numbers_in(table: pl.DataFrame, name: str) -> np.ndarray:
    """A column as floats, NaN where it is blank or absent."""
    if name not in table:
        return np.broadcast_to(np.nan, len(table))
    column = table[name]
    return (column if column.dtype == pl.Float64 else column.cast(pl.Float64)).to_numpy()


class Events:
    """The `event` column, asked about by name."""

    def __init__(self, table: pl.DataFrame) -> None:
        self.codes, self.names = np.broadcast_to(-1, len(table)), []
        if "event" in table:
            self.codes, names = factorize(table["event"])
            self.names = names.to_list()

    def __getitem__(self, rows: np.ndarray) -> Self:
        taken = copy(self)
        taken.codes = self.codes[rows] if self.names else np.broadcast_to(-1, len(rows))
        return taken

    @property
    def given(self) -> np.ndarray:
        return self.codes >= 0

    def among(self, *names: str) -> np.ndarray:
        if set(names).isdisjoint(self.names):
            return np.zeros(len(self.codes), bool)
        return np.array([name in names for name in self.names] + [False])[self.codes]

    def weighed(self, weights: dict[str, float]) -> np.ndarray:
        """NaN for an event that has no weight."""
        values = [weights.get(name, np.nan) for name in self.names]
        return np.array([*values, np.nan], np.float32)[self.codes]


class Objective(BaseModel, frozen=True):
    """The rule is fixed by the training log, so that later rows are valued in the same units."""

    weights: dict[str, float] = {}
    blank_reward: float | None = None  # of a click without a `reward`; None if the log has no such column
    top_rating: float | None = None
    mean_rating: float = 0
    median_dwell: float | None = None

    @classmethod
    def fit(cls, name: str, table: pl.DataFrame, weights: dict[str, float]) -> Self:
        events = Events(table)
        for event in weights.keys() - {"click", *events.names}:
            if not events.names:
                raise InputError(
                    f"{name}: --reward needs an 'event' column. Name it with --column event=NAME."
                )
            raise InputError(
                f"{name}: column 'event': --reward names an {unknown('event', event, events.names)}"
            )
        if "reward" in table and weights:
            remedy = "Drop --reward, or leave the column out with --column reward=."
            raise InputError(f"{name}: both column 'reward' and --reward say what a row is worth. {remedy}")
        if "reward" in table:
            rewards = numbers_in(table, "reward")[cls().clicks(table, events)]
            # Where the log leaves clicks blank, blank means nothing earned; elsewhere it means not known.
            return cls(blank_reward=np.nan_to_num(rewards.mean()) if len(rewards) else 0)
        ratings, dwells = numbers_in(table, "rating"), numbers_in(table, "dwell")
        ratings, dwells = ratings[~np.isnan(ratings)], dwells[dwells > 0]
        return cls(
            weights=weights,
            top_rating=np.abs(ratings).max() if ratings.any() else None,
            mean_rating=ratings.mean() if ratings.any() else 0,
            median_dwell=np.median(dwells) if len(dwells) else None,
        )

    @property
    def columns(self) -> set[str]:
        """Those of `reward`, `rating` and `dwell` that enter."""
        scales = {"reward": self.blank_reward, "rating": self.top_rating, "dwell": self.median_dwell}
        return {name for name, scale in scales.items() if scale is not None}

    def clicks(self, table: pl.DataFrame, events: Events) -> np.ndarray:
        if "click" in table and not table["click"].has_nulls():
            clicked = table["click"].to_numpy() == 1
        else:
            click = numbers_in(table, "click")
            clicked, blank = click == 1, np.isnan(click)
            listed = np.zeros(len(table), bool)
            for name in {"impression", "position"}.intersection(table.columns):
                listed |= table[name].is_not_null().to_numpy()
            valued = (numbers_in(table, "rating") > 0) | (numbers_in(table, "dwell") > 0)
            valued |= numbers_in(table, "reward") > 0
            acted = ~events.among(*SHOWN) & ~(listed & events.among("view"))
            clicked |= blank & np.where(events.given, acted, valued | ~listed | (not _tells_clicks(table)))
        rewarded = {event for event, weight in self.weights.items() if weight > 0} - {*SHOWN, "view"}
        return clicked | events.among("purchase", "cart", *rewarded)

    def worth(self, table: pl.DataFrame, events: Events, clicks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of each row: what adds up over an item's rows in an impression, and what counts only once."""
        if self.blank_reward is not None:
            stated, per_click = numbers_in(table, "reward"), self.blank_reward
        else:
            stated = events.weighed({event: w for event, w in self.weights.items() if event != "click"})
            per_click = self.weights.get("click", 0.0 if self.weights else 1.0)
        if EARNED in table:
            earned = numbers_in(table, EARNED)
            stated = np.where(np.isnan(earned), stated, earned)
        blank = np.isnan(stated)
        once = (clicks & blank) * np.float32(per_click)
        if self.top_rating:
            once *= np.nan_to_num(numbers_in(table, "rating"), nan=self.mean_rating) / self.top_rating
        if self.median_dwell:
            once *= np.log2(1 + np.nan_to_num(numbers_in(table, "dwell") / self.median_dwell, nan=1))
        return np.where(blank, 0, stated).astype(np.float32), once

    def __str__(self) -> str:
        if self.blank_reward is not None:
            return "The sum of the reward column over a visit."
        counted = ", ".join(f"{event} = {weight:g}" for event, weight in self.weights.items())
        scales = [f"rating / {self.top_rating:g}"] if self.top_rating else []
        scales += [f"log2(1 + dwell / {self.median_dwell:g})"] if self.median_dwell else []
        scaled = f", each click scaled by {' and by '.join(scales)}" if scales else ""
        return f"{f'Events over a visit ({counted})' if counted else 'Clicks over a visit'}{scaled}."


def _tells_clicks(table: pl.DataFrame) -> bool:
    return "click" in table or "event" in table
