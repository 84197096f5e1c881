"""Parquet files that carry their own checksum, so that one atomic write changes both."""

import hashlib
from io import BytesIO
from pathlib import Path

import polars as pl

from rlrecsys.core.files import written_whole

MARK, BLANK = b"rlrecsys sha256 ", b"0" * 64
"""In the file's metadata, the checksum follows the mark. It is taken with a blank in its own place."""


def write_sealed(table: pl.DataFrame, path: Path) -> None:
    table.write_parquet(buffer := BytesIO(), metadata={"checksum": (MARK + BLANK).decode()})
    content = buffer.getvalue()
    start = content.rindex(MARK) + len(MARK)
    with written_whole(path) as scratch, scratch.open("wb") as file:
        file.writelines(
            [memoryview(content)[:start], _checksum(content, start), content[start + len(BLANK) :]]
        )


def read_sealed(path: Path) -> bytes:
    """The file's content. One without a checksum, as format 1 and other tools write it, passes."""
    content = path.read_bytes()
    footer = max(0, len(content) - 8 - int.from_bytes(content[-8:-4], "little"))
    if (mark := content.rfind(MARK, footer)) >= 0:
        start = mark + len(MARK)
        if content[start : start + len(BLANK)] != _checksum(content, start):
            raise OSError("its checksum does not match")
    return content


def _checksum(content: bytes, start: int) -> bytes:
    checksum = hashlib.sha256(memoryview(content)[:start])
    checksum.update(BLANK + content[start + len(BLANK) :])
    return checksum.hexdigest().encode()
