"""From one open file to sheets, with nothing interpreted yet."""

import io
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import IO

import polars as pl
from pydantic_core import from_json

from rlrecsys.core.errors import InputError
from rlrecsys.data.io import blocks
from rlrecsys.data.io.delimited import read_delimited
from rlrecsys.data.io.published import LISTS_OF_BASKETS, listed_baskets
from rlrecsys.data.io.sheets import Sheet, in_sequence
from rlrecsys.data.options import DataOptions
from rlrecsys.data.schema.columns import LOG, TableLayout, find_day

PARQUET = (".parquet", ".pq")
JSON = (".jsonl", ".ndjson", ".json")
SHEET_ROWS = 1_000_000
LARGEST_DOCUMENT = 1 << 29
"""The bytes of a JSON file that is one array or object, and so cannot be streamed."""


def read_file(
    name: str, suffix: str, file: IO[bytes], local_path: str | None, layout: TableLayout, options: DataOptions
) -> Iterator[Sheet]:
    """At least one sheet. `local_path` is where the same bytes lie on this machine, if they do."""
    if suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{name}: spreadsheets are not read. Save it as CSV.")
    head = file.read(blocks.BLOCK_BYTES)
    if suffix in PARQUET or head.startswith(b"PAR1"):
        return in_sequence(name, _parquet(local_path or head + file.read(), layout, options))
    content = chain([head], iter(partial(file.read, blocks.BLOCK_BYTES), b""), [b""])
    text = blocks.as_utf8(name, content, options.encoding)
    head = next(text)
    if not head or head.isspace():
        raise InputError(f"{name}: the file is empty.")
    text = chain([head], text)
    if suffix not in JSON:
        return read_delimited(name, blocks.whole_rows(name, text, quoted=True), layout, options)
    if head[:100].lstrip().startswith(b"[") or (layout == LOG and LISTS_OF_BASKETS.match(head)):
        return in_sequence(name, [_json_document(name, text)])
    return in_sequence(name, _json_lines(name, blocks.whole_rows(name, text, quoted=False)))


def _parquet(source: str | bytes, layout: TableLayout, options: DataOptions) -> Iterator[pl.DataFrame]:
    table = pl.scan_parquet(source, glob=False, hive_partitioning=False)
    header, rows = table.collect_schema().names(), table.select(pl.len()).collect().item()
    match = layout.match(header, options.columns, options.context)
    if layout == LOG and match.keys() >= set(LOG.required):  # of the other columns, only the names matter
        needed = {*match.values(), find_day(header)}
        table = table.with_columns(pl.lit(None).alias(c) for c in header if c not in needed)
    for first in range(0, max(rows, 1), SHEET_ROWS):
        yield table.slice(first, SHEET_ROWS).collect()


def _json_document(name: str, text: Iterable[bytes]) -> pl.DataFrame:
    whole = io.BytesIO()
    for block in text:
        whole.write(block)
        if whole.tell() > LARGEST_DOCUMENT:
            remedy = "Write it as JSON Lines, with one object on each line."
            raise InputError(f"{name}: a JSON document may have {LARGEST_DOCUMENT >> 20} MB. {remedy}")
    content = whole.getvalue()
    if content[:100].lstrip().startswith(b"["):
        return pl.read_json(io.BytesIO(content), infer_schema_length=None)
    baskets = listed_baskets(name, content)
    return next(_json_lines(name, [content])) if baskets is None else baskets


def _json_lines(name: str, text: Iterable[bytes]) -> Iterator[pl.DataFrame]:
    first_row, keys = 1, dict[str, None]()
    for block in text:
        if not block.isspace():
            try:
                frame = pl.read_ndjson(io.BytesIO(block), infer_schema_length=None)
            except pl.exceptions.PolarsError:  # which does not say where
                _refuse_bad_line(name, block, first_row)
                raise
            keys |= dict.fromkeys(frame.columns)
            yield frame.with_columns(pl.lit(None).alias(key) for key in keys if key not in frame)
        first_row += block.count(b"\n")


def _refuse_bad_line(name: str, block: bytes, first_row: int) -> None:
    for row, line in enumerate(io.BytesIO(block), first_row):
        try:
            dict(**from_json(line.strip() or b"{}", allow_inf_nan=False))
        except (TypeError, ValueError):
            remedy = "Write one object on each line, with null for a missing value."
            raise InputError(f"{name}: row {row} is not a JSON object. {remedy}") from None
