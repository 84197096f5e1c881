"""One column of cells to ids, numbers or flags. A cell that does not fit is refused, never changed."""

import numpy as np
import polars as pl

from rlrecsys.data.options import DataOptions

BLANKS = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "<NA>", r"\N", "-"]
FLAGS = dict.fromkeys(["1", "1.0", "1,0", "true", "t", "yes", "y"], True)
FLAGS |= dict.fromkeys(["0", "0.0", "0,0", "false", "f", "no", "n"], False)
LARGEST = 1e30  # models compute in single precision
_NUMBER = r"^[+-]?(\d*|[1-9]\d{{0,2}}([{thousands} '\u00a0\u202f]\d{{3}})+)([{decimal}]\d+)?([eE][+-]?\d+)?$"
_TWO_WAYS = "can be read in two ways. Name the decimal mark with --set data.decimal=, or --set data.decimal=."
_GROUPED_BY_POINTS = r"^-?(0|[1-9]\d{0,2}(\.\d{3})?)$"
FIRST_CELLS = 1000  # enough to tell what kind of column it is


class CellError(Exception):
    """Whoever knows the file and the column turns this into an InputError."""

    def __init__(self, index: int, complaint: str) -> None:
        self.index, self.complaint = index, complaint


class BadCell(CellError):
    """It is not what its column should hold."""


class AmbiguousCell(CellError):
    """It has two readings, and an option says which is meant."""


def refuse(
    cells: pl.Series, bad: pl.Series | np.ndarray, complaint: str, kind: type[CellError] = BadCell
) -> None:
    if bad.any():
        index = pl.Series(bad).arg_true()[0]
        cell = "an empty cell" if cells[index] in (None, "") else f"'{str(cells[index])[:60]}'"
        raise kind(index, f"{cell} {complaint}")


def refuse_gaps(cells: pl.Series, what: str) -> None:
    complaint = f"stands where every row needs its {what}. Fill it in or remove the row."
    if cells.has_nulls():
        refuse(cells, cells.is_null(), complaint)
    if cells.dtype == pl.String:
        refuse(cells, cells == "", complaint)


def refuse_rounded_ids(cells: pl.Series) -> None:
    if cells.dtype == pl.String:
        complaint = "is a long id that a spreadsheet rounded. Format the column as text and export it again."
        refuse(cells, cells.head(FIRST_CELLS).str.contains(r"^\d([.,]\d+)?E\+\d\d$"), complaint)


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


def text(cells: pl.Series) -> pl.Series:
    if cells.dtype.is_nested() or cells.dtype == pl.Object:
        raise BadCell(0, "holds lists or objects. Give each value a row of its own.")
    try:
        return cells if cells.dtype == pl.String else cells.cast(pl.String)
    except pl.exceptions.PolarsError:
        raise BadCell(0, f"holds {cells.dtype.base_type()} values. Store them as text.") from None


def without_blanks(cells: pl.Series) -> pl.Series:
    if cells.dtype != pl.String:
        return cells
    blank = cells.is_in(BLANKS)
    return cells.set(blank, None) if blank.any() else cells


def ids(cells: pl.Series) -> pl.Series:
    """Integers stay integers and all else becomes text."""
    if cells.dtype.is_float():  # what pandas makes of integers with gaps
        cells = cells.fill_nan(None)
        inexact = (cells != cells.floor()) | (cells.abs() > 2 ** (24 if cells.dtype == pl.Float32 else 53))
        refuse(cells, inexact, "is not an exact id. Store ids as integers or as text.")
        return cells.cast(pl.Int64)
    return cells if cells.dtype.is_integer() and cells.dtype not in (pl.Int128, pl.UInt128) else text(cells)


def labels(cells: pl.Series) -> pl.Series:
    """Text in one spelling, whatever the letter case, and however an accent or a letter was typed."""
    cells = text(cells)
    if cells.str.len_bytes().sum() > cells.str.len_chars().sum():  # ASCII has one form only
        cells = cells.str.normalize("NFKC")
    return without_blanks(cells.str.strip_chars()).str.to_lowercase()


def keywords(cells: pl.Series) -> pl.Series:
    """`labels` for a long column of few values."""
    cells = text(cells)
    written = cells.unique()
    meant = labels(written)
    return cells if meant.equals(written) else cells.replace_strict(written, meant)


def flags(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.Boolean:
        return cells
    complaint = (
        f"is not 1, 0, true or false. Correct it, or leave the column out with --column {cells.name}=."
    )
    digits = cells if cells.dtype.is_numeric() else text(cells)
    digits = digits if digits.dtype.is_float() else digits.cast(pl.Int8, strict=False)
    if digits.null_count() == cells.null_count():
        array = digits.to_numpy()
        refuse(cells, (array != 0) & (array != 1) & ~np.isnan(array), complaint)
        return (digits.fill_nan(None) if digits.dtype.is_float() else digits).cast(pl.Boolean)
    words = keywords(cells)
    refuse(cells, ~words.is_in(list(FLAGS)), complaint)
    return words.replace_strict(FLAGS, default=None)


def numbers(cells: pl.Series, options: DataOptions) -> pl.Series:
    if cells.dtype == pl.Duration:
        return cells.dt.total_microseconds() / 1e6
    if not cells.dtype.is_numeric() and cells.dtype != pl.Boolean:
        cells = text(cells)
    parsed = cells if cells.dtype == pl.Float64 else cells.cast(pl.Float64, strict=False)
    if parsed.null_count() > cells.null_count() or (options.decimal == "," and cells.dtype == pl.String):
        quickly = _with_decimal_commas(cells, options.decimal)
        parsed = _spelt_numbers(cells, options.decimal) if quickly is None else quickly
    parsed = parsed.rechunk()  # so that NumPy needs no copy, here or later
    array = parsed.to_numpy()
    if -LARGEST < array.min(initial=0) <= array.max(initial=0) < LARGEST:
        return parsed
    refuse(cells, np.abs(array) >= LARGEST, "is too large. Correct it or leave it empty.")
    return parsed.fill_nan(None)


def _with_decimal_commas(cells: pl.Series, decimal: str | None) -> pl.Series | None:
    """The commonest case of `_spelt_numbers`, five times as fast."""
    proven = decimal is None and cells.head(FIRST_CELLS).str.contains(r",\d\d?$").any()
    if not (decimal == "," or proven) or cells.str.contains(".", literal=True).any():
        return None
    parsed = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return parsed if parsed.null_count() == cells.null_count() else None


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
    return parsed if parsed.dtype == pl.Int64 else parsed.cast(pl.Int64)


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
