"""CSV and its relatives. Every cell is read as text, so that `007` stays `007`."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, pairwise

import polars as pl

from rlrecsys.core.errors import InputError
from rlrecsys.data.io.decorations import without_footer, without_headers
from rlrecsys.data.io.dialects import LONGEST_HEADER, UNIT_SEPARATOR, find_header
from rlrecsys.data.io.sheets import Sheet
from rlrecsys.data.options import DataOptions
from rlrecsys.data.schema.columns import TableLayout

PADDING = " \t\u00a0"
HEAD_BYTES, HEAD_LINES = 1 << 18, 30


def read_delimited(
    name: str, blocks: Iterator[bytes], layout: TableLayout, options: DataOptions
) -> Iterator[Sheet]:
    """The cells below the header. Each of `blocks` holds whole rows."""
    first = next(blocks)
    lines = first[:HEAD_BYTES].splitlines(keepends=True)[:HEAD_LINES]
    separator, above, header = find_header([line.decode(errors="ignore") for line in lines], layout, options)
    if above and len(lines[above - 1]) > LONGEST_HEADER:
        raise InputError(
            f"{name}: row {above}, its header, has over {LONGEST_HEADER >> 10} KB. Keep fewer columns."
        )
    header = [column or f"Unnamed: {number}" for number, column in enumerate(header)]
    for column, count in Counter(header).items():
        if count > 1:
            raise InputError(f"{name}: row {above} names column '{column}' twice. Rename one of them.")
    for block, following in pairwise(chain([first[sum(map(len, lines[:above])) :]], blocks, [b""])):
        sheet = without_headers(Sheet.of(name, _cells(name, block, separator, above, header), above + 1))
        yield sheet if following and not following.isspace() else without_footer(sheet, options)
        above += len(sheet.frame)


def _cells(name: str, content: bytes, separator: str, above: int, header: list[str]) -> pl.DataFrame:
    quote = None if separator == "::" else '"'
    if len(separator.encode()) > 1:
        content, separator = content.replace(separator.encode(), UNIT_SEPARATOR.encode()), UNIT_SEPARATOR
    spaced = quote and f'{separator} "'.encode() in content[:HEAD_BYTES]  # Polars would keep such quotes
    cells = None if spaced else _read_at_once(content, separator, quote, header)
    if cells is None:
        cells = _read_row_by_row(name, content, separator, above, header)
    pads = [pad for pad in PADDING if pad != separator and pad.encode()[-1:] in content]
    return pl.DataFrame([_trimmed(column, pads) for column in cells]) if pads or b'"' in content else cells


def _trimmed(cells: pl.Series, pads: list[str]) -> pl.Series:
    padded = (at(pad).any() for pad in pads for at in (cells.str.starts_with, cells.str.ends_with))
    if not any(padded) and not (cells == "").any():
        return cells
    cells = cells.str.strip_chars()
    return cells.set(cells == "", None)


def _read_at_once(
    content: bytes, separator: str, quote: str | None, header: list[str]
) -> pl.DataFrame | None:
    for spare in ([], [""]):  # rows may end in a separator that the header lacks
        with suppress(pl.exceptions.PolarsError):
            cells = pl.read_csv(
                content,
                has_header=False,
                separator=separator,
                quote_char=quote,
                schema=dict.fromkeys(header + spare, pl.String),
                raise_if_empty=False,
                missing_columns="insert",
            )
            return None if spare and cells.drop_in_place("").count() else cells
    return None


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
