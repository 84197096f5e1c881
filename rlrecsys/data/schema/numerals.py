"""One column of cells to numbers, however they were written."""

import numpy as np
import polars as pl

from rlrecsys.data.options import DataOptions
from rlrecsys.data.schema.values import FIRST_CELLS, AmbiguousCell, CellError, refuse, text, without_blanks
from rlrecsys.data.schema.vocabulary import factorize

LARGEST = 1e30  # models compute in single precision
_NUMBER = r"^[+-]?(\d*|[1-9]\d{{0,2}}([{thousands} '\u00a0\u202f]\d{{3}})+)([{decimal}]\d+)?([eE][+-]?\d+)?$"
_TWO_WAYS = "can be read in two ways. Name the decimal mark with --set data.decimal=, or --set data.decimal=."
_GROUPED_BY_POINTS = r"^-?(0|[1-9]\d{0,2}(\.\d{3})?)$"


def numbers(cells: pl.Series, options: DataOptions) -> pl.Series:
    if cells.dtype == pl.Duration:
        return cells.dt.total_microseconds() / 1e6
    if not cells.dtype.is_numeric() and cells.dtype != pl.Boolean:
        cells = text(cells)
    parsed = cells if cells.dtype == pl.Float64 else cells.cast(pl.Float64, strict=False)
    if parsed.null_count() > cells.null_count() or (options.decimal == "," and cells.dtype == pl.String):
        codes, distinct = factorize(cells)
        try:
            parsed = _spelt_numbers(distinct, options.decimal).extend_constant(None, 1).gather(codes)
        except CellError as bad:
            bad.index = int((codes == bad.index).argmax())
            raise
    parsed = parsed.rechunk()  # so that NumPy needs no copy, here or later
    array = parsed.to_numpy()
    if -LARGEST < array.min(initial=0) <= array.max(initial=0) < LARGEST:
        return parsed
    refuse(cells, np.abs(array) >= LARGEST, "is too large. Correct it or leave it empty.")
    return parsed.fill_nan(None)


def _spelt_numbers(cells: pl.Series, decimal: str | None) -> pl.Series:
    """Numbers as spreadsheets show them: 1.234,5 or (12) or 5%, and with one currency sign for the column."""
    complaint = "is not a number. Correct it or leave it empty."
    written = without_blanks(cells.str.strip_chars())
    refuse(written, written.head(100).str.contains(r"[^\W\deE]"), complaint)  # spares words the rest
    cells = written.str.replace_many(list("−０１２３４５６７８９．，"), list("-0123456789.,"))
    if cells.str.extract(r"(\p{Sc})").drop_nulls().n_unique() == 1:
        cells = cells.str.replace(r"\s*\p{Sc}\s*", "").replace("-", "0")  # as accountants write it
    cells = cells.str.replace(r"^\((.+)\)$", "-$1").str.replace(r"\s?%$", "e-2")
    readings = []
    for mark in decimal or ".,":
        thousands = "," if mark == "." else "."
        digits = cells.str.replace_all(rf"[{thousands}\s']", "").str.replace(",", ".", literal=True)
        fits = cells.str.contains(_NUMBER.format(thousands=thousands, decimal=mark))
        readings.append(digits.cast(pl.Float64, strict=False).set(~fits.fill_null(False), None))
    best, other = sorted(readings, key=pl.Series.null_count)[0], readings[-1]
    refuse(written, best.is_null() & cells.is_not_null(), complaint)
    if other.null_count() == best.null_count():
        refuse(written, best != other, _TWO_WAYS, AmbiguousCell)
    return best


def positions(cells: pl.Series, options: DataOptions) -> pl.Series:
    parsed = cells.cast(pl.Int64, strict=False) if cells.dtype == pl.String else cells
    if not parsed.dtype.is_integer() or parsed.null_count() > cells.null_count():
        parsed = numbers(cells, options)
    parsed = parsed.rechunk()
    array = parsed.to_numpy()
    bad = (array < 0) | (array >= 2**20) | (parsed.dtype.is_float() and array > np.floor(array))
    refuse(cells, bad, "is not a slot. Count slots from 0 or 1, and leave it empty outside a list.")
    return parsed if parsed.dtype in (pl.Int32, pl.Int64) else parsed.cast(pl.Int64)


def below_zero(cells: pl.Series) -> pl.Series:
    """Which quantities are negative, however they were written."""
    return (
        cells < 0 if cells.dtype.is_numeric() else text(cells).str.contains(r"^\p{Sc}?[-−(]\D?[\d.,]*[1-9]")
    )


def durations(cells: pl.Series, options: DataOptions) -> pl.Series:
    parsed = numbers(cells, options)
    refuse(cells, parsed.to_numpy() < 0, "is negative. Correct it or leave it empty.")
    return parsed


def chances(cells: pl.Series, options: DataOptions) -> pl.Series:
    parsed = numbers(cells, options)
    array = parsed.to_numpy()
    impossible = (array <= 0) | (array > 1 + 1e-6)
    refuse(cells, impossible, "is not above 0 and at most 1. Correct it or leave it empty.")
    return parsed


def refuse_grouping_points(cells: pl.Series, options: DataOptions) -> None:
    """Whoever writes 1.250 for one and a quarter would not write 980 beside it, but 980.000."""
    if cells.dtype != pl.String or options.decimal:
        return
    if not without_blanks(cells.head(FIRST_CELLS)).str.contains(_GROUPED_BY_POINTS).all():
        return
    pointed = cells.str.contains(".", literal=True)
    if pointed.any():
        known = without_blanks(cells)
        if pointed.sum() < known.count() and known.str.contains(_GROUPED_BY_POINTS).all():
            refuse(cells, pointed, _TWO_WAYS, AmbiguousCell)
