"""A file of text as blocks of whole rows, so that memory holds only a little of it at a time."""

import io
from collections.abc import Iterator
from typing import IO

from rlrecsys.core.errors import InputError

BLOCK_SIZE = 1 << 22
LONGEST_LINE = 1 << 26
LINES_IN_A_CELL = 1000
"""A quote that stays open for longer is taken for a stray one, such as the sign for inches."""


def text_blocks(name: str, file: IO[bytes], encoding: str, quoted: bool) -> Iterator[bytes]:
    """UTF-8 with line feeds. Where cells may be `quoted`, a line break in quotes ends no row."""
    try:
        text = io.TextIOWrapper(file, encoding)
        while block := text.read(BLOCK_SIZE):
            lines = [block.removeprefix("\ufeff"), text.readline(LONGEST_LINE)]
            if len(lines[1]) == LONGEST_LINE:
                raise InputError(
                    f"{name}: has a line of over {LONGEST_LINE >> 20} MB. Is it a table of text?"
                )
            quotes = sum(line.count('"') for line in lines if quoted and '"' in line)
            while quotes % 2 and len(lines) < LINES_IN_A_CELL:
                lines.append(text.readline(LONGEST_LINE))
                quotes += lines[-1].count('"')
            yield "".join(lines).encode()
    except LookupError:
        raise InputError(f"--encoding: unknown encoding '{encoding}'; try utf-8, utf-16 or cp1252.") from None
    except UnicodeError as error:
        start, content = getattr(error, "start", 0), getattr(error, "object", b"")
        near = content[max(0, start - 20) : start + 10].decode("ascii", "replace")
        remedy = "Name its encoding, as in --encoding cp1252 or --encoding utf-16."
        raise InputError(f"{name}: is not {encoding} text near {near!r}. {remedy}") from None
