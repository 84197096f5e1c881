"""A file of text as blocks of UTF-8, so that memory holds only a little of it at a time."""

import codecs
from collections.abc import Iterable, Iterator

import numpy as np

from rlrecsys.core.errors import InputError

BLOCK_BYTES = 1 << 22
LONGEST_LINE = 1 << 26
LINES_IN_A_CELL = 1000
"""A quote that stays open for longer is taken for a stray one, such as the sign for inches."""


def as_utf8(name: str, blocks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    """`blocks` ends with an empty one. A byte-order mark is dropped."""
    try:
        b"a".decode(encoding, "ignore")
    except LookupError:
        raise InputError(f"--encoding: unknown encoding '{encoding}'; try utf-8, utf-16 or cp1252.") from None
    decoder, row = codecs.getincrementaldecoder(encoding)(), 1
    for number, block in enumerate(blocks):
        if encoding != "utf-8" or decoder.getstate()[0] or not block.isascii():  # else spare two copies
            try:
                block = decoder.decode(block, final=not block).encode()
            except UnicodeError as error:
                row += block.count(b"\n", 0, getattr(error, "start", 0))
                remedy = "Name its encoding, as in --encoding cp1252 or --encoding utf-16."
                raise InputError(f"{name}: row {row} is not {encoding} text. {remedy}") from None
        row += _count(block, b"\n")
        yield block if number else block.removeprefix(codecs.BOM_UTF8)


def whole_rows(name: str, blocks: Iterable[bytes], quoted: bool) -> Iterator[bytes]:
    """The same text, cut between rows. Where cells may be `quoted`, a line break in quotes ends no row."""
    held, line_feeds = b"", False
    for block in filter(None, blocks):
        line_feeds = line_feeds or b"\n" in block
        end = _end_of_rows(held, quoted)
        if end:
            yield held[:end]
        held = held[end:] + (block if line_feeds else block.replace(b"\r", b"\n"))
        if len(held) > LONGEST_LINE + BLOCK_BYTES:
            raise InputError(f"{name}: has a line of over {LONGEST_LINE >> 20} MB. Is it a table of text?")
    yield held


def _end_of_rows(text: bytes, quoted: bool) -> int:
    end = last = text.rfind(b"\n") + 1
    if not quoted or b'"' not in text:
        return last
    quotes = _count(memoryview(text)[:end], b'"')
    for _ in range(LINES_IN_A_CELL):
        if quotes % 2 == 0:
            return end
        end, later = text.rfind(b"\n", 0, end - 1) + 1, end
        quotes -= text.count(b'"', end, later)
    return last


def _count(text: bytes | memoryview, byte: bytes) -> int:
    """Ten times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(byte)))
