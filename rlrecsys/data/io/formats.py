"""From one open file to sheets, with nothing interpreted yet."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

import fastexcel
import polars as pl
from pydantic_core import from_json

from rlrecsys.core.errors import InputError
from rlrecsys.data.io import published
from rlrecsys.data.io.delimited import read_delimited
from rlrecsys.data.io.sheets import Sheet, in_sequence
from rlrecsys.data.io.text import text_blocks
from rlrecsys.data.options import DataOptions
from rlrecsys.data.schema.columns import CATALOGUE, LOG, TableLayout, is_own

PARQUET = (".parquet", ".pq")
JSON = (".jsonl", ".ndjson", ".json")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
SHEET_ROWS = 1_000_000
LARGEST_DOCUMENT = 1 << 29
"""The bytes of a JSON file that is one array or object, and so cannot be streamed."""


def read_file(
    name: str,
    suffix: str,
    file: io.BufferedReader,
    path: str | None,
    layout: TableLayout,
    options: DataOptions,
) -> Iterator[Sheet]:
    """At least one sheet. `path` is where the same bytes lie on this machine, if they do."""
    head = file.peek()
    if suffix in PARQUET or head.startswith(b"PAR1"):
        return in_sequence(name, _parquet(path or file.read(), layout, options))
    is_json = suffix in JSON or (not suffix and head.startswith(b"{"))
    line = head.partition(b"\n")[0].decode(errors="ignore")
    if is_own(re.findall(r'"(\w+)":', line) if is_json else re.split(r"[,\t]", line)):
        options = options.model_copy(update={"encoding": "utf-8", "separator": None})
    blocks = text_blocks(name, file, options.encoding, quoted=not is_json)
    first = next(blocks, b"")
    if not first or first.isspace():
        raise InputError(f"{name}: the file is empty.")
    blocks = chain([first], blocks)
    if layout == LOG and not options.header and published.has_sequences(first):
        return in_sequence(name, map(published.sequences, blocks))
    if not is_json:
        return read_delimited(name, blocks, layout, options)
    opening, _, rest = first.lstrip().partition(b"\n")
    keyed = layout in (LOG, CATALOGUE) and published.KEYED.match(first)
    spans_lines = suffix == ".json" and opening.startswith(b"{") and not opening.rstrip().endswith(b"}")
    if not (opening.startswith(b"[") or spans_lines or (keyed and not rest.strip())):
        return in_sequence(name, _json_lines(name, blocks))
    content = _whole(name, blocks)
    frame = published.keyed_lists(name, content, layout) if keyed else _json_document(content)
    return in_sequence(name, [frame])


def worksheets(content: bytes) -> list[str]:
    """Those of a workbook that hold anything."""
    book = fastexcel.read_excel(content)
    return [name for name in book.sheet_names if book.load_sheet(name, header_row=None).height]


def read_worksheet(
    name: str, content: bytes, worksheet: str, layout: TableLayout, options: DataOptions
) -> Iterator[Sheet]:
    """As the CSV file that it would be saved as, with its title rows and totals."""
    cells = fastexcel.read_excel(content).load_sheet(worksheet, header_row=None, skip_rows=0, dtypes="string")
    text = cells.to_polars().write_csv(include_header=False).encode()
    return read_delimited(name, iter([text]), layout, options.model_copy(update={"separator": ","}))


def _parquet(source: str | bytes, layout: TableLayout, options: DataOptions) -> Iterator[pl.DataFrame]:
    table = pl.scan_parquet(source, glob=False, hive_partitioning=False)
    header, rows = table.collect_schema().names(), table.select(pl.len()).collect().item()
    match = layout.match(header, options.columns, options.context)
    if match.keys() >= {"user", "item", "time", "click"} and not is_own(header):
        # Then nothing is inferred from the other columns, and only their names matter.
        table = table.with_columns(pl.lit(None).alias(c) for c in header if c not in match.values())
    for first in range(0, max(rows, 1), SHEET_ROWS):
        yield table.slice(first, SHEET_ROWS).collect()


def _whole(name: str, blocks: Iterable[bytes]) -> bytes:
    whole = io.BytesIO()
    for block in blocks:
        whole.write(block)
        if whole.tell() > LARGEST_DOCUMENT:
            remedy = "Write it as JSON Lines, with one object on each line."
            raise InputError(f"{name}: a JSON document may have {LARGEST_DOCUMENT >> 20} MB. {remedy}")
    return whole.getvalue()


def _json_document(content: bytes) -> pl.DataFrame:
    return pl.read_json(io.BytesIO(content), infer_schema_length=None)


def _json_lines(name: str, blocks: Iterable[bytes]) -> Iterator[pl.DataFrame]:
    row, schema = 1, pl.Schema()
    for block in blocks:
        if not block.isspace():
            frame = _with_known_keys(block, schema)
            try:
                frame = (
                    pl.read_ndjson(io.BytesIO(block), infer_schema_length=None) if frame is None else frame
                )
            except pl.exceptions.PolarsError:  # which does not say where
                _refuse_bad_line(name, block, row)
                raise
            schema |= frame.schema
            yield frame.with_columns(pl.lit(None).alias(key) for key in schema if key not in frame)
            row += len(frame)


def _with_known_keys(block: bytes, schema: pl.Schema) -> pl.DataFrame | None:
    """None unless `schema` holds every value. To infer one takes three times as long as to read."""
    if schema and not any(dtype.is_nested() for dtype in schema.values()):
        with suppress(pl.exceptions.ComputeError):
            frame = pl.read_ndjson(io.BytesIO(block), schema=schema)
            missed = block.count(b'":') - sum(cells.count() for cells in frame)
            if not missed or missed == block.count(b'":null') + block.count(b'": null'):
                return frame
    return None


def _refuse_bad_line(name: str, block: bytes, first_row: int) -> None:
    for row, line in enumerate(io.BytesIO(block), first_row):
        try:
            dict(**from_json(line.strip() or b"{}", allow_inf_nan=False))
        except (TypeError, ValueError):
            remedy = "Write one object on each line, with null for a missing value."
            raise InputError(f"{name}: row {row} is not a JSON object. {remedy}") from None
