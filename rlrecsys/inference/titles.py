"""What to call items in front of people, and how people find them."""

import numpy as np
import polars as pl

from rlrecsys.data.encoder import LogEncoder
from rlrecsys.data.schema.columns import plain


def titles(encoder: LogEncoder, numbers: np.ndarray) -> pl.Series:
    """From the catalogue's first text column with title, or else name, in its name. Failing that, the ids."""
    ids, columns = encoder.items.gather(numbers).cast(pl.String), _text_columns(encoder)
    named = (
        each.gather(numbers) for word in ("title", "name") for each in columns if word in plain(each.name)
    )
    return next(named, ids).replace("", None).fill_null(ids)


def search(encoder: LogEncoder, text: str) -> np.ndarray:
    """The numbers of the items whose id or text columns hold each word, in any case.

    An item whose id or title is the whole text comes first.
    """
    numbers, text = np.arange(len(encoder.items)), text.strip().lower()
    if not text:
        return numbers
    ids = encoder.items.cast(pl.String)
    cells = [ids, *_text_columns(encoder)]
    joined = pl.select(pl.concat_str(map(pl.lit, cells), separator=" ", ignore_nulls=True)).to_series()
    joined = joined.str.to_lowercase()
    found = numbers[np.all([joined.str.contains(word, literal=True).to_numpy() for word in text.split()], 0)]
    exact = (ids.gather(found).str.to_lowercase() == text) | (
        titles(encoder, found).str.to_lowercase() == text
    )
    return found[np.argsort(~exact.to_numpy(), kind="stable")]


def _text_columns(encoder: LogEncoder) -> list[pl.Series]:
    return [] if encoder.catalogue is None else encoder.catalogue.select(pl.col(pl.String)).get_columns()
