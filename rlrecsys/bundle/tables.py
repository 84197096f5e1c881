"""Parquet files that carry their own checksum, so that one atomic write changes both."""

import hashlib
import mmap
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from rlrecsys.core.files import written_whole

MARK, BLANK = b"rlrecsys sha256 ", b"0" * 64
"""In the file's metadata, the checksum follows the mark. It is taken with a blank in its own place."""
METADATA = {"checksum": (MARK + BLANK).decode()}
ROW_GROUP = 2**14
"""Of a long table, from which one user's rows are read in a millisecond."""


def write_sealed(
    table: pl.DataFrame, path: Path, more: Iterable[pl.DataFrame] = (), blanks: Sequence[pl.DataFrame] = ()
) -> None:
    """`more` tables follow, one in memory at a time. `blanks` have their columns and no rows."""
    with written_whole(path) as scratch:
        if blanks:
            _write_all(
                chain([table], more), pl.concat([table.clear(), *blanks], how="diagonal_relaxed"), scratch
            )
        else:
            with scratch.open("wb") as file:
                table.write_parquet(file, metadata=METADATA)
        with scratch.open("r+b") as written, mmap.mmap(written.fileno(), 0) as content:
            start = content.rfind(MARK) + len(MARK)
            content[start : start + len(BLANK)] = _checksum(content, start)


def _write_all(tables: Iterable[pl.DataFrame], blank: pl.DataFrame, path: Path) -> None:
    from pyarrow import parquet  # Polars cannot append

    schema = blank.to_arrow().schema
    with parquet.ParquetWriter(path, schema, compression="zstd", write_statistics=["user"]) as writer:
        for table in tables:
            writer.write_table(pl.concat([blank, table], how="diagonal_relaxed").to_arrow(), ROW_GROUP)
        writer.add_key_value_metadata(METADATA)


def read_sealed(path: Path) -> bytes:
    """The file's content. One without a checksum, as format 1 and other tools write it, passes."""
    content = path.read_bytes()
    footer = max(0, len(content) - 8 - int.from_bytes(content[-8:-4], "little"))
    if (mark := content.rfind(MARK, footer)) >= 0:
        start = mark + len(MARK)
        if content[start : start + len(BLANK)] != _checksum(content, start):
            raise OSError("its checksum does not match")
    return content


def _checksum(content: Any, start: int) -> bytes:
    checksum = hashlib.sha256(memoryview(content)[:start])
    checksum.update(BLANK + content[start + len(BLANK) :])
    return checksum.hexdigest().encode()
