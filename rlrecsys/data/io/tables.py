"""From files or a frame to a validated table under our column names."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from rlrecsys.core.errors import InputError
from rlrecsys.data.io.files import read_sheets
from rlrecsys.data.io.sampling import whole_users
from rlrecsys.data.io.sheets import Sheet, blamed, in_sequence
from rlrecsys.data.options import DataOptions
from rlrecsys.data.schema import numerals, values
from rlrecsys.data.schema.columns import AVAILABILITY, EARNED, LOG, UNCONFOUNDED, TableLayout
from rlrecsys.data.schema.headers import Header
from rlrecsys.data.schema.times import times

Source = str | Path | pl.DataFrame | pl.LazyFrame | Any
"""A file, folder, glob or URI, or a Polars, Arrow or pandas frame."""

MAX_LATER_ROWS, MAX_SIDE_ROWS = 50_000_000, 10_000_000
"""Only a log to train on is sampled. Past these, a later log and any other table are refused."""

WHOLE_NUMBERS = {"time": pl.Int64, "position": pl.Int32, "click": pl.Int8}
GROUPS = ("session", "impression", "basket")
NUMBERS = {
    "position": numerals.positions,
    "rating": numerals.numbers,
    "dwell": numerals.durations,
    "reward": numerals.numbers,
    "propensity": numerals.chances,
    "conditional_propensity": numerals.chances,
    EARNED: numerals.numbers,
}


@dataclass(frozen=True)
class NamedRows:
    """Rows that have our column names already, whatever `--column` said of the training log."""

    rows: pl.DataFrame


@dataclass(frozen=True)
class Table:
    name: str
    rows: pl.DataFrame
    columns: dict[str, str]  # our name to the file's
    unused: list[str]
    date_format: str | None
    rows_left_out: int  # those of the users who are not in the sample


def read_table(
    source: Source,
    layout: TableLayout,
    options: DataOptions,
    training: bool = True,
    numeric: Collection[str] = (),
) -> Table:
    """What is read after training may be empty, and may lack times and the columns that options name.

    `numeric` names the context columns that must hold numbers.
    """
    if isinstance(source, NamedRows):
        source, options = source.rows, options.model_copy(update={"columns": {}})
    name = str(source) if isinstance(source, str | Path) else "the table"
    header = Header(layout, options, training)
    streamed = read_sheets(source, layout, options) if isinstance(source, str | Path) else _sheets_of(source)
    if training and layout == LOG:
        narrow = (_narrowed(header.renamed(sheet), options) for sheet in streamed)
        sheets, left_out = whole_users(name, narrow, options.max_rows)
    else:
        sheets, left_out = _all_of(name, map(header.renamed, streamed), layout), 0
    cells, columns = sheets[0].frame if len(sheets) == 1 else _joined(name, sheets), header.columns
    origins = [(sheet.name, sheet.numbers) for sheet in sheets]
    del sheets  # so that each column's text is freed once it is parsed
    if training and cells.is_empty():
        raise InputError(f"{name}: there are no rows below the header.")

    rows, date_format = {}, options.date_format
    for ours in cells.columns:
        column = cells.drop_in_place(ours)
        if ours not in layout.required and column.null_count() == len(column):
            continue
        with blamed(columns.get(ours, ours), origins):
            if training:
                _refuse_doubtful(ours, column, layout, options)
            if ours in layout.optional and ours in ("time", *AVAILABILITY):
                rows[ours], date_format = times(column, options)
            elif ours in numeric and ours not in NUMBERS:
                rows[ours] = numerals.numbers(column, options)
            else:
                rows[ours] = _parsed(ours, column, layout, options) if ours in columns else column
            if ours in layout.required or (training and ours == "time" and layout == LOG):
                values.refuse_gaps(rows[ours], ours)
            if layout.required == (ours,):
                repeated = ~column.is_first_distinct()
                values.refuse(column, repeated, f"is listed twice. Keep one row per {ours}.")
    rows = {ours: c for ours, c in rows.items() if ours in layout.required or c.null_count() < len(c)}
    return Table(name, pl.DataFrame(rows), columns, header.unused, date_format, left_out)


def _narrowed(sheet: Sheet, options: DataOptions) -> Sheet:
    """Whole numbers are parsed as they come, so that the next sheet can reuse the memory of their text."""
    columns = {cells.name: cells for cells in sheet.frame}
    for name, dtype in WHOLE_NUMBERS.items():
        cells = columns.get(name)
        if cells is None or cells.dtype != pl.String or (name == "time" and options.date_format):
            continue
        with suppress(pl.exceptions.InvalidOperationError):
            cells.head(1).cast(dtype)  # spares a column of words or dates the rest
            columns[name] = cells.cast(dtype)
    return replace(sheet, frame=pl.DataFrame(columns))


def _all_of(name: str, sheets: Iterable[Sheet], layout: TableLayout) -> list[Sheet]:
    held, rows, limit = [], 0, MAX_LATER_ROWS if layout == LOG else MAX_SIDE_ROWS
    for sheet in sheets:
        held.append(sheet)
        if (rows := rows + len(sheet.frame)) > limit:
            remedy = "Split it by user." if layout == LOG else "Keep the rows that the log needs."
            raise InputError(f"{name}: has more than the {limit:,} rows that can be read at once. {remedy}")
    return held


def _as_frame(table: Any) -> pl.DataFrame:
    if isinstance(table, pl.DataFrame):
        return table
    try:
        return pl.DataFrame(table)
    except (TypeError, ValueError, pa.ArrowException, pl.exceptions.PolarsError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"expected a path, or a frame with one type in each column ({cause}).") from None


def _sheets_of(table: Any) -> Iterator[Sheet]:
    frames: Iterable[pl.DataFrame]
    if isinstance(table, pl.LazyFrame):
        frames = chain([table.clear().collect()], table.collect_batches())
    else:
        frame = _as_frame(table)
        frames = [frame if frame.width else pl.DataFrame(schema=dict.fromkeys(LOG.required, pl.String))]
    return in_sequence("the table", frames)


def _joined(name: str, sheets: list[Sheet]) -> pl.DataFrame:
    """Where sheets disagree on a column's type, text is the one that loses nothing."""
    for column in {column for sheet in sheets for column in sheet.frame.columns}:
        owners = [sheet for sheet in sheets if column in sheet.frame]
        dtypes = {sheet.frame[column].dtype for sheet in owners} - {pl.Null()}
        if (
            len(dtypes) > 1
            and not all(d.is_numeric() for d in dtypes)
            and not all(d.is_nested() for d in dtypes)
        ):
            for sheet in owners:
                with blamed(column, [(sheet.name, sheet.numbers)]):
                    as_text = values.text(sheet.frame[column])
                sheet.frame.replace_column(sheet.frame.get_column_index(column), as_text)
    try:
        return pl.concat((sheet.frame for sheet in sheets), how="diagonal_relaxed")
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{name}: its parts do not fit together ({str(error).splitlines()[0]}).") from None


def _parsed(ours: str, cells: pl.Series, layout: TableLayout, options: DataOptions) -> pl.Series:
    if ours in layout.required:
        return values.ids(cells)
    if ours in NUMBERS:
        return NUMBERS[ours](cells, options)
    if ours in GROUPS:
        return values.without_blanks(values.ids(cells)).rechunk()
    if ours in ("click", UNCONFOUNDED):
        return values.flags(cells)
    if ours == "event":
        return values.keywords(cells)
    return cells if cells.dtype.is_numeric() and ours != "page" else values.text(cells)


def _refuse_doubtful(ours: str, cells: pl.Series, layout: TableLayout, options: DataOptions) -> None:
    """What could be read as it stands, but was probably written by a spreadsheet that meant otherwise."""
    if ours in layout.required or (layout == LOG and ours in GROUPS):
        values.refuse_rounded_ids(cells)
    elif layout == LOG and ours in ("rating", "dwell", "reward"):
        numerals.refuse_grouping_points(cells, options)
