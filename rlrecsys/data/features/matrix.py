"""Columns of numbers, categories and text as a matrix of bounded width. A blank becomes the average: 0."""

import re
from contextlib import suppress
from typing import Self

import numpy as np
import polars as pl
from pydantic import BaseModel

from rlrecsys.core.errors import InputError
from rlrecsys.data.features.topics import Embed, reduced, text_features, topics
from rlrecsys.data.io.sheets import blamed
from rlrecsys.data.options import DataOptions
from rlrecsys.data.schema import numerals, values
from rlrecsys.data.schema.times import times
from rlrecsys.data.schema.vocabulary import factorize

MAX_CATEGORIES, MAX_WIDTH = 32, 128
MAX_DEVIATIONS = 5
MAX_STRAYS = 0.2  # the share of words that a column of numbers may hold
CODE_NAME = re.compile(r"(^|[\W_])(?i:id|code)(:|$)|[a-z]I[dD]$")
DATE_LIKE = r"\d[-/. ]\w+[-/. ]\d|^\w+ \d\d?,? \d{4}"


class Number(BaseModel, frozen=True):
    mean: float
    deviation: float

    @classmethod
    def fit(cls, numbers: pl.Series) -> Self:
        known = numbers.drop_nulls().to_numpy()
        if not len(known) or known.min() == known.max():
            return cls(mean=known[0] if len(known) else 0, deviation=1)
        return cls(mean=known.mean(), deviation=known.std())

    @property
    def width(self) -> int:
        return 1

    def encode(self, cells: pl.Series, options: DataOptions) -> np.ndarray:
        try:
            deviations = (numerals.numbers(cells, options).to_numpy() - self.mean) / self.deviation
        except values.CellError as bad:
            raise InputError(f"column '{cells.name}': {bad.complaint}") from None
        return np.nan_to_num(deviations).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS).astype(np.float32)[:, None]


class Category(BaseModel, frozen=True):
    """One-hot over the commonest values, less each one's share."""

    shares: dict[str, float]

    @classmethod
    def fit(cls, cells: pl.Series) -> Self:
        counts = values.labels(cells).drop_nulls().rename("value").value_counts(normalize=True)
        commonest = counts.sort("proportion", "value", descending=[True, False]).head(MAX_CATEGORIES)
        return cls(shares=dict(commonest.iter_rows()))

    @property
    def width(self) -> int:
        return len(self.shares)

    @staticmethod
    def label(cell: object) -> str:
        """The key of `shares` that a cell stands for."""
        return values.labels(pl.Series([str(cell)])).item()

    def encode(self, cells: pl.Series, options: DataOptions) -> np.ndarray:
        codes, distinct = factorize(values.text(cells))
        labels = values.labels(distinct)
        hot = labels.to_numpy()[:, None] == np.array(list(self.shares), object)
        centred = (hot - np.array(list(self.shares.values()))) * labels.is_not_null().to_numpy()[:, None]
        return with_blank_row(centred)[codes]


def with_blank_row(features: np.ndarray) -> np.ndarray:
    """So that the number -1, which stands for what is unknown, picks the average."""
    return np.concatenate([features, np.zeros((1, features.shape[1]))], dtype=np.float32)


def fit_context(
    source: str, table: pl.DataFrame, training_rows: np.ndarray, options: DataOptions
) -> tuple[pl.DataFrame, dict[str, Number | Category]]:
    """`table` with the numbers among its context parsed, and each context column's fit."""
    fitted: dict[str, Number | Category] = {}
    for name in filter(table.columns.__contains__, options.context):
        with blamed(name, [(source, range(0))]):
            numbers = None if name in ("page", "event") else _as_numbers(table[name], options)
        if numbers is None:
            fitted[name] = Category.fit(table[name].gather(training_rows))
        else:
            fitted[name] = Number.fit(numbers.gather(training_rows))
            table = table.with_columns(numbers.alias(name))
    return table, fitted


def describe(
    table: pl.DataFrame, options: DataOptions, source: str | None = None, embed: Embed = topics
) -> tuple[np.ndarray, dict[str, str]]:
    """Features for each row of a catalogue or table of users, and what each column was taken for.

    A column that has two readings is refused if its `source` is named. After training, it stands as labels.
    """
    described = {}
    for cells in table:
        with blamed(cells.name, [(str(source), range(0))]):
            try:
                described[cells.name] = _of_quantities(cells, options) or _of_others(cells, options, embed)
            except values.AmbiguousCell:
                if source:
                    raise
                described[cells.name] = _of_others(cells, options, embed)
    blocks = [block for _, block in described.values() if block.any()]
    features = np.concatenate([np.zeros((len(table), 0)), *blocks], axis=1, dtype=np.float32)
    kinds = {name: kind if block.any() else "unused" for name, (kind, block) in described.items()}
    return reduced(features, MAX_WIDTH) if features.shape[1] > MAX_WIDTH else features, kinds


def _of_quantities(cells: pl.Series, options: DataOptions) -> tuple[str, np.ndarray] | None:
    if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary):
        return None
    for kind, parse in (("number", _as_numbers), ("date", _as_dates)):
        if (numbers := parse(cells, options)) is not None:
            return kind, Number.fit(numbers).encode(numbers, options)
    if not values.text(cells).str.contains(r"^[\W\d]*\d[\W\d]*$").any():  # spares words the rest
        return None
    labels = values.labels(cells)
    for digits in (labels.str.replace_all(r"[.,\s'%\p{Sc}]", ""), labels):  # as people write them, or bare
        words = ~digits.cast(pl.Float64, strict=False).is_finite().fill_null(False) & labels.is_not_null()
        if 0 < words.sum() <= MAX_STRAYS * labels.count():
            numbers = _as_numbers(labels.set(words, None), options)
            if numbers is not None:
                kind = f"number, with {words.sum()} such as '{labels.filter(words)[0]}' taken as blank"
                return kind, Number.fit(numbers).encode(numbers, options)
    return None


def _of_others(cells: pl.Series, options: DataOptions, embed: Embed) -> tuple[str, np.ndarray]:
    unused = "unused", np.zeros((len(cells), 0))
    if cells.dtype in (pl.List, pl.Array) and not (flat := cells.explode()).dtype.is_nested():
        lists = cells.cast(pl.List(flat.dtype))
        if flat.dtype.is_float() and flat.count() and lists.list.len().drop_nulls().n_unique() == 1:
            vectors = np.nan_to_num(lists.list.to_array(len(lists.drop_nulls()[0])).to_numpy())
            return "vector", (vectors - vectors.mean(0)) / (vectors.std() or 1)
        return "categories", _several_hot(lists.cast(pl.List(pl.String)))
    if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary):
        return unused
    labels = values.labels(cells)
    known = labels.drop_nulls()
    if known.str.contains("|", literal=True).sum() > 0.05 * len(known):
        return "categories", _several_hot(labels.str.split("|"))
    kinds = known.n_unique()
    varied = kinds > min(MAX_CATEGORIES, len(known) / 2)
    if varied and known.str.contains(r"\w\W* \W*\w").sum() > len(known) / 4:
        return "text", text_features(labels.fill_null(""), embed)
    return unused if kinds == len(known) else ("category", Category.fit(labels).encode(labels, options))


def _as_numbers(cells: pl.Series, options: DataOptions) -> pl.Series | None:
    """None for what only looks like a quantity: `brand_id`, `zip_code`, `00417`."""
    if CODE_NAME.search(cells.name) or cells.dtype in (pl.Date, pl.Datetime):
        return None
    if cells.dtype == pl.String and cells.str.contains(r"^0\d").any():
        return None
    with suppress(values.BadCell):
        numerals.refuse_grouping_points(cells, options)
        return numerals.numbers(cells, options)
    return None


def _as_dates(cells: pl.Series, options: DataOptions) -> pl.Series | None:
    if cells.dtype in (pl.Date, pl.Datetime) or values.text(cells).str.contains(DATE_LIKE).any():
        with suppress(values.BadCell):
            return times(cells, options)[0]
    return None


def _several_hot(lists: pl.Series) -> np.ndarray:
    lists = lists.list.eval(pl.element().str.strip_chars().str.to_lowercase())
    commonest = Category.fit(lists.explode()).shares
    hot = np.array(
        [lists.list.contains(value).fill_null(False).to_numpy() for value in commonest], np.float32
    )
    hot = hot.reshape(-1, len(lists)).T
    return hot - hot.mean(0)
