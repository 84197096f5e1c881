"""CSV and its relatives. Every cell is read as text, so that `007` stays `007`."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import polars as pl

from rlrecsys.core.errors import InputError
from rlrecsys.data.columns import CATALOGUE, LOG, USERS, Layout
from rlrecsys.data.options import DataOptions
from rlrecsys.data.sheets import Sheet

SEPARATORS = (",", "\t", ";", "::", "|")
UNIT_SEPARATOR = "\x1f"  # stands in for separators of several bytes, which parsers do not take
HEAD_BYTES, HEAD_LINES = 1 << 18, 30

_RATINGS = "user item rating time"
_GENRES = (
    "unknown action adventure animation children comedy crime documentary drama fantasy "
    "film_noir horror musical mystery romance sci_fi thriller war western"
)
MOVIELENS_HEADERS = {  # its published files have none
    (LOG, "\t"): _RATINGS,
    (LOG, "::"): _RATINGS,
    (CATALOGUE, "::"): "item title genres",
    (CATALOGUE, "|"): f"item title release_date video_release_date url {_GENRES}",
    (USERS, "::"): "user gender age occupation_code zip_code",
    (USERS, "|"): "user age gender occupation zip_code",
}


def read_delimited(
    name: str, blocks: Iterator[bytes], layout: Layout, options: DataOptions
) -> Iterator[Sheet]:
    """The cells below the header. Each of `blocks` holds whole rows."""
    first = next(blocks)
    lines = first[:HEAD_BYTES].splitlines(keepends=True)[:HEAD_LINES]
    separator, above, header = _find_header([line.decode(errors="ignore") for line in lines], layout, options)
    header = [column or f"Unnamed: {number}" for number, column in enumerate(header)]
    for column, count in Counter(header).items():
        if count > 1:
            raise InputError(f"{name}: row {above} names column '{column}' twice. Rename one of them.")
    for block in chain([first[sum(map(len, lines[:above])) :]], blocks):
        cells = _cells(name, block, separator, above, header)
        yield Sheet.of(name, cells, above + 1)
        above += len(cells)


def _cells(name: str, content: bytes, separator: str, above: int, header: list[str]) -> pl.DataFrame:
    quote = None if separator == "::" else '"'
    if len(separator.encode()) > 1:
        content, separator = content.replace(separator.encode(), UNIT_SEPARATOR.encode()), UNIT_SEPARATOR
    cells = None
    if f'{separator} "'.encode() not in content[:HEAD_BYTES] or not quote:  # Polars would keep such quotes
        with suppress(pl.exceptions.PolarsError):
            cells = pl.read_csv(
                content,
                has_header=False,
                separator=separator,
                quote_char=quote,
                schema=dict.fromkeys(header, pl.String),
                raise_if_empty=False,
                missing_columns="insert",
            )
    if cells is None:
        cells = _read_row_by_row(name, content, separator, above, header)
    if b" " in content or b'"' in content:
        cells = pl.DataFrame([_trimmed(column) for column in cells])
    if (cells.to_series() == header[0]).any():  # files joined end to end repeat the header
        repeated = pl.all_horizontal(cells[column].eq_missing(column) for column in header)
        cells = cells.select(pl.when(~repeated).then(pl.all()))
    return cells


def _trimmed(cells: pl.Series) -> pl.Series:
    if not (cells.str.starts_with(" ") | cells.str.ends_with(" ") | (cells == "")).any():
        return cells
    cells = cells.str.strip_chars()
    return cells.set(cells == "", None)


def _find_header(lines: list[str], layout: Layout, options: DataOptions) -> tuple[str, int, list[str]]:
    """The separator, the number of lines above the data, and the column names."""
    separators = (options.separator,) if options.separator else SEPARATORS
    readings = [(s, number, _fields(line, s)) for number, line in enumerate(lines, 1) for s in separators]
    for separator, number, fields in readings:
        if layout.match(fields, options.columns).keys() >= set(layout.required):
            return separator, number, fields
    separator, number, fields = max(readings[: 5 * len(separators)], key=lambda reading: len(reading[2]))
    published = MOVIELENS_HEADERS.get((layout, separator), "").split()
    if len(published) == len(fields) and fields[0].isdigit() and (layout != LOG or _is_rating(fields)):
        return separator, number - 1, published
    return separator, number, fields


def _is_rating(fields: list[str]) -> bool:
    return fields[1].isdigit() and len(fields[2]) <= 3 and fields[3].isdigit() and len(fields[3]) >= 9


def _fields(line: str, separator: str) -> list[str]:
    line = line[: csv.field_size_limit()].replace(separator, UNIT_SEPARATOR).rstrip("\r\n")
    fields = next(csv.reader([line], delimiter=UNIT_SEPARATOR, skipinitialspace=True), [])
    return [field.replace(UNIT_SEPARATOR, separator).strip() for field in fields]


def _read_row_by_row(
    name: str, content: bytes, separator: str, above: int, header: list[str]
) -> pl.DataFrame:
    """Polars refuses a quote inside a bare field, and never says which row is at fault."""
    text = io.StringIO(content.decode(), newline="")
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
    remedy = "Put a value that holds the separator in double quotes, or give --separator."
    rows: list[list[str | None]] = []
    try:
        for fields in reader:
            if any(fields[len(header) :]):
                raise csv.Error(f"{len(fields)} values under {len(header)} column names")
            rows.append([*(field or None for field in fields), *[None] * len(header)][: len(header)])
    except csv.Error as error:
        raise InputError(f"{name}: row {above + len(rows) + 1}: {error}. {remedy}") from None
    return pl.DataFrame(rows, schema=dict.fromkeys(header, pl.String), orient="row")
