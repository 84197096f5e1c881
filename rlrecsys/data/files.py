"""From a path, folder, glob or URI to one frame per file, with nothing interpreted yet."""

import glob
import io
import lzma
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

import polars as pl
import pyarrow as pa
from pyarrow import fs
from pydantic_core import from_json

from rlrecsys.core.errors import InputError
from rlrecsys.data.columns import LOG, Layout
from rlrecsys.data.delimited import read_delimited
from rlrecsys.data.options import DataOptions
from rlrecsys.data.published import instacart_rows, listed_baskets

PARQUET = (".parquet", ".pq")
JSON = (".jsonl", ".ndjson", ".json")
TABLES = (".csv", ".tsv", ".txt", ".dat", ".data", *PARQUET, *JSON)
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
ARCHIVES = (*CODECS, ".xz", ".zip")
UNREADABLE = (OSError, pa.ArrowException, pl.exceptions.PolarsError, lzma.LZMAError, zipfile.BadZipFile)


@dataclass(frozen=True)
class Sheet:
    name: str
    frame: pl.DataFrame
    first_row: int = 1  # the number that an editor shows beside the frame's first row


def read_sheets(location: str | Path, layout: Layout, options: DataOptions) -> list[Sheet]:
    """Every table at `location`, in order of name."""
    name = str(location)
    if not name:
        raise InputError("the name of a file is empty.")
    sheets = []
    try:
        system, paths = _files_at(name)
        for path in paths:
            name = str(location) if str(location).endswith(path) else path
            for member, content in _contents(system, path):
                label = name if member == path else f"{name} ({member})"
                sheets.append(_parse(label, _format_of(member), content, layout, options))
    except UNREADABLE as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"{name}: cannot be read ({cause}). Check that the file is complete.") from None
    if not sheets:
        raise InputError(f"{location}: no such file, or no CSV, TSV, JSON Lines or Parquet file there.")
    orders = instacart_rows({sheet.name: sheet.frame for sheet in sheets}) if layout == LOG else None
    return sheets if orders is None else [Sheet(str(location), orders)]


def _files_at(location: str) -> tuple[fs.FileSystem, list[str]]:
    if "://" in location:
        system, path = fs.FileSystem.from_uri(location)
    else:
        system, path = fs.LocalFileSystem(), str(Path(location).expanduser())
    kind = system.get_file_info(path).type
    if kind == fs.FileType.File:
        return system, [path]
    if kind == fs.FileType.Directory:
        below = _files_below(system, path)
        return system, [file for file in below if _is_table(file.removeprefix(path))]
    if isinstance(system, fs.LocalFileSystem):
        return system, sorted(filter(lambda file: Path(file).is_file(), glob.glob(path, recursive=True)))  # noqa: PTH207
    folder = path.partition("*")[0].rpartition("/")[0]
    return system, [file for file in _files_below(system, folder) if fnmatch(file, path)]


def _files_below(system: fs.FileSystem, folder: str) -> list[str]:
    listing = system.get_file_info(fs.FileSelector(folder, recursive=True, allow_not_found=True))
    return sorted(entry.path for entry in listing if entry.is_file)


def _is_table(path: str) -> bool:
    """False for what lies beside the data: `_SUCCESS`, `.DS_Store`, `__MACOSX/`, a README."""
    aside = any(part.lower().startswith((".", "_", "readme")) for part in PurePosixPath(path).parts)
    return not aside and path.lower().endswith(TABLES + ARCHIVES)


def _format_of(path: str) -> str:
    name = PurePosixPath(path.lower())
    return (name.with_suffix("") if name.suffix in ARCHIVES else name).suffix


def _contents(system: fs.FileSystem, path: str) -> Iterator[tuple[str, bytes]]:
    suffix = PurePosixPath(path.lower()).suffix
    # A file, unlike a stream, knows its size, which halves the time of reading it.
    with (
        system.open_input_stream(path, CODECS[suffix])
        if suffix in CODECS
        else system.open_input_file(path) as file
    ):
        content = file.read()
    if suffix == ".zip":
        archive = zipfile.ZipFile(io.BytesIO(content))
        yield from (
            (member, archive.read(member)) for member in sorted(filter(_is_table, archive.namelist()))
        )
    else:
        yield path, lzma.decompress(content) if suffix == ".xz" else content


def _parse(name: str, suffix: str, content: bytes, layout: Layout, options: DataOptions) -> Sheet:
    if suffix in PARQUET or content.startswith(b"PAR1"):
        return Sheet(name, pl.read_parquet(content))
    if suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{name}: spreadsheets are not read. Save it as CSV.")
    content = _as_utf8(name, content, options.encoding)
    if not content or content.isspace():
        raise InputError(f"{name}: the file is empty.")
    if b"\n" not in content:
        content = content.replace(b"\r", b"\n")
    if suffix in JSON:
        baskets = listed_baskets(name, content) if layout == LOG else None
        return Sheet(name, _read_json(name, content) if baskets is None else baskets)
    return Sheet(name, *read_delimited(name, content, layout, options))


def _read_json(name: str, content: bytes) -> pl.DataFrame:
    if content[:100].lstrip().startswith(b"["):
        return pl.read_json(io.BytesIO(content), infer_schema_length=None)
    try:
        return pl.read_ndjson(io.BytesIO(content), infer_schema_length=None)
    except pl.exceptions.PolarsError:  # which does not say where
        for row, line in enumerate(io.BytesIO(content), 1):
            try:
                dict(**from_json(line.strip() or b"{}", allow_inf_nan=False))
            except (TypeError, ValueError):
                remedy = "Write one object on each line, with null for a missing value."
                raise InputError(f"{name}: row {row} is not a JSON object. {remedy}") from None
        raise


def _as_utf8(name: str, content: bytes, encoding: str) -> bytes:
    if encoding == "utf-8" and content.isascii():  # spares two copies of a large file
        return content
    try:
        return content.decode(encoding).removeprefix("\ufeff").encode()
    except LookupError:
        raise InputError(f"--encoding: unknown encoding '{encoding}'; try utf-8, utf-16 or cp1252.") from None
    except UnicodeDecodeError as error:
        row = content.count(b"\n", 0, error.start) + 1
        remedy = "Name its encoding, as in --encoding cp1252 or --encoding utf-16."
        raise InputError(f"{name}: row {row} is not {encoding} text. {remedy}") from None
