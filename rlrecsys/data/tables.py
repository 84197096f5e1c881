"""From files or a frame to a validated table under our column names."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import polars as pl
import pyarrow as pa

from rlrecsys.core.errors import InputError
from rlrecsys.data import values
from rlrecsys.data.columns import (
    AVAILABILITY,
    EARNED,
    LOG,
    OUTSIDE_LOG,
    Layout,
    find,
    missing_column,
    unnamed,
)
from rlrecsys.data.files import Sheet, read_sheets
from rlrecsys.data.options import DataOptions
from rlrecsys.data.times import times

Source = str | Path | pl.DataFrame | pl.LazyFrame | Any
"""A file, folder, glob or URI, or a Polars, Arrow or pandas frame."""

NUMBERS = {
    "position": values.positions,
    "rating": values.numbers,
    "dwell": values.durations,
    "reward": values.numbers,
    "propensity": values.chances,
    "conditional_propensity": values.chances,
    EARNED: values.numbers,
}


@dataclass(frozen=True)
class Table:
    name: str
    rows: pl.DataFrame
    columns: dict[str, str]  # our name to the file's
    unused: list[str]
    date_format: str | None
    rows_left_out: int = 0  # those of the users who are not in the sample


def read_table(
    source: Source, layout: Layout, options: DataOptions, training: bool = True, numeric: Collection[str] = ()
) -> Table:
    """What is read after training may be empty, and may lack times and the columns that options name.

    `numeric` names the context columns that must hold numbers.
    """
    name = str(source) if isinstance(source, str | Path) else "the table"
    sheets = read_sheets(source, layout, options) if isinstance(source, str | Path) else [_sheet_of(source)]
    matches = [_match(sheet, layout, options, training) for sheet in sheets]
    columns = {ours: theirs for match in matches for ours, theirs in match.items()}
    used = {theirs for match in matches for theirs in match.values()}
    unused = list(dict.fromkeys(c for sheet in sheets for c in sheet.frame.columns if c not in used))
    frames = [_renamed(sheet.frame, match, layout) for sheet, match in zip(sheets, matches, strict=True)]
    cells = frames[0] if len(frames) == 1 else _joined(sheets, frames)
    origin = _Origin.of(sheets, columns)
    del sheets, frames  # so that each column's text is freed once it is parsed
    if cells[layout.required[0]].has_nulls():
        written = cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
        cells, origin.kept = cells.filter(written), written.arg_true()
    if training and cells.is_empty():
        raise InputError(f"{name}: there are no rows below the header.")

    rows, date_format = {}, options.date_format
    for ours in cells.columns:
        column = cells.drop_in_place(ours)
        if ours not in layout.required and column.null_count() == len(column):
            continue
        with origin.blamed(ours):
            if ours in layout.optional and ours in ("time", *AVAILABILITY):
                rows[ours], date_format = times(column, options)
            elif ours in numeric and ours not in NUMBERS:
                rows[ours] = values.numbers(column, options)
            else:
                rows[ours] = _parsed(ours, column, layout, options) if ours in columns else column
            if ours in layout.required or (training and ours == "time" and layout == LOG):
                _refuse_gaps(rows[ours], ours)
            if layout.required == (ours,):
                values.refuse(
                    column, ~column.is_first_distinct(), f"is listed twice. Keep one row per {ours}."
                )
    rows = {ours: c for ours, c in rows.items() if ours in layout.required or c.null_count() < len(c)}
    return Table(name, pl.DataFrame(rows), columns, unused, date_format)


def _as_frame(table: Any) -> pl.DataFrame:
    if isinstance(table, pl.DataFrame):
        return table
    if isinstance(table, pl.LazyFrame):
        return table.collect()
    try:
        return pl.DataFrame(table)
    except (TypeError, ValueError, pa.ArrowException, pl.exceptions.PolarsError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"expected a path, or a frame with one type in each column ({cause}).") from None


def _sheet_of(table: Any) -> Sheet:
    frame = _as_frame(table)
    return Sheet(
        "the table", frame if frame.width else pl.DataFrame(schema=dict.fromkeys(LOG.required, pl.String))
    )


def _match(sheet: Sheet, layout: Layout, options: DataOptions, training: bool) -> dict[str, str]:
    header = sheet.frame.columns
    match = layout.match(header, options.columns)
    named = {ours: theirs for ours, theirs in options.columns.items() if theirs and ours not in OUTSIDE_LOG}
    for ours, theirs in named.items() if training and layout == LOG else ():
        if not find(theirs, header):
            raise missing_column(sheet.name, theirs, header, f"Correct --column {ours}={theirs}.")
    for ours in layout.required:
        if ours not in match:
            remedy = (
                f"Name it with --column {ours}=NAME, or give --separator if the header was split wrongly."
            )
            raise missing_column(sheet.name, ours, header, remedy)
    for name in options.context if layout == LOG else ():
        if theirs := match.get(name) or find(name, header) or "":
            match[name] = theirs
        elif training:
            raise missing_column(sheet.name, name, header, "Correct --context.")
    return match


def _renamed(frame: pl.DataFrame, match: dict[str, str], layout: Layout) -> pl.DataFrame:
    """A log keeps the columns we know. All other columns of a catalogue are features."""
    taken = {*match.values(), *match, *layout.optional}
    features = {} if layout == LOG else {c: c for c in frame.columns if c not in taken and not unnamed(c)}
    return pl.DataFrame({ours: frame[theirs] for ours, theirs in (match | features).items()})


def _joined(sheets: list[Sheet], frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Where files disagree on a column's type, text is the one that loses nothing."""
    for name in {name for frame in frames for name in frame.columns}:
        dtypes = {frame[name].dtype for frame in frames if name in frame} - {pl.Null()}
        if len(dtypes) > 1 and not all(dtype.is_numeric() for dtype in dtypes):
            for sheet, frame in zip(sheets, frames, strict=True):
                if name in frame:
                    with _Origin.of([sheet], {name: name}).blamed(name):
                        frame.replace_column(frame.get_column_index(name), values.text(frame[name]))
    return pl.concat(frames, how="diagonal_relaxed")


def _parsed(ours: str, cells: pl.Series, layout: Layout, options: DataOptions) -> pl.Series:
    if ours in layout.required:
        return values.ids(cells)
    if ours in NUMBERS:
        return NUMBERS[ours](cells, options)
    if ours in ("session", "impression", "basket"):
        return values.without_blanks(values.ids(cells))
    if ours == "click":
        return values.flags(cells)
    if ours == "event":
        return values.labels(cells)
    return cells if cells.dtype.is_numeric() and ours != "page" else values.text(cells)


def _refuse_gaps(column: pl.Series, ours: str) -> None:
    complaint = f"stands where every row needs its {ours}. Fill it in or remove the row."
    if column.has_nulls():
        values.refuse(column, column.is_null(), complaint)
    if column.dtype == pl.String:
        values.refuse(column, column == "", complaint)


@dataclass
class _Origin:
    """Where each row of the joined sheets came from."""

    sheets: list[tuple[str, int, int]]  # name, number of the first row, rows
    columns: dict[str, str]
    kept: pl.Series | None = None  # the rows that are not blank

    @classmethod
    def of(cls, sheets: list[Sheet], columns: dict[str, str]) -> Self:
        return cls([(sheet.name, sheet.first_row, len(sheet.frame)) for sheet in sheets], columns)

    @contextmanager
    def blamed(self, ours: str) -> Iterator[None]:
        try:
            yield
        except values.BadCell as bad:
            index = bad.index if self.kept is None else self.kept[bad.index]
            for name, first_row, rows in self.sheets:
                if index < max(rows, 1):
                    place = f"{name}: column '{self.columns[ours]}', row {first_row + index}"
                    raise InputError(f"{place}: {bad.complaint}") from None
                index -= rows
            raise
