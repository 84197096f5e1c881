"""From a path, folder, glob or URI to the files there, and their rows a sheet at a time."""

import glob
import lzma
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import IO

import polars as pl
import pyarrow as pa
from pyarrow import fs

from rlrecsys.core.errors import InputError
from rlrecsys.core.location import Location
from rlrecsys.data.io.formats import JSON, PARQUET, read_file
from rlrecsys.data.io.published import INSTACART, joined_orders
from rlrecsys.data.io.sheets import Sheet
from rlrecsys.data.options import DataOptions
from rlrecsys.data.schema.columns import LOG, TableLayout

TABLES = (".csv", ".tsv", ".txt", ".dat", ".data", *PARQUET, *JSON)
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
ARCHIVES = (*CODECS, ".xz", ".zip")
DAMAGED_ARCHIVE = (EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
UNREADABLE = (OSError, pa.ArrowException, pl.exceptions.PolarsError, *DAMAGED_ARCHIVE)


@dataclass(frozen=True)
class _File:
    name: str
    system: fs.FileSystem
    path: str
    member: str | None = None  # of a zip archive

    def sheets(self, layout: TableLayout, options: DataOptions) -> Iterator[Sheet]:
        plain = isinstance(self.system, fs.LocalFileSystem) and not self.path.lower().endswith(ARCHIVES)
        suffix = _format_of(self.member or self.path)
        with _reading(self.name), ExitStack() as stack:
            yield from read_file(
                self.name, suffix, self._open(stack), self.path if plain else None, layout, options
            )

    def _open(self, stack: ExitStack) -> IO[bytes]:
        suffix = PurePosixPath(self.path.lower()).suffix
        if suffix in CODECS:
            return stack.enter_context(self.system.open_input_stream(self.path, CODECS[suffix]))
        file = stack.enter_context(self.system.open_input_file(self.path))
        if self.member is None:
            return stack.enter_context(lzma.open(file)) if suffix == ".xz" else file
        try:
            return stack.enter_context(zipfile.ZipFile(file).open(self.member))
        except RuntimeError:
            raise InputError(f"{self.name}: has a password or a rare compression. Unpack it first.") from None


def read_sheets(location: str | Path, layout: TableLayout, options: DataOptions) -> Iterable[Sheet]:
    """Every table at `location`, in order of name."""
    if not (name := str(location)):
        raise InputError("the name of a file is empty.")
    files = list(_tables_at(name))
    if not files:
        raise InputError(f"{name}: no such file, or no CSV, TSV, JSON Lines or Parquet file there.")
    sheets = (sheet for file in files for sheet in file.sheets(layout, options))
    split_orders = layout == LOG and len(files) > 1 and any(INSTACART.search(file.name) for file in files)
    return joined_orders(name, sheets) if split_orders else sheets


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except UNREADABLE as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"{name}: cannot be read ({cause}). Check that the file is complete.") from None


def _tables_at(location: str) -> Iterator[_File]:
    with _reading(location):
        places = _files_at(location)
    for system, path in ((place.system, place.path) for place in places):
        name = location if location.endswith(path) else path
        if not path.lower().endswith(".zip"):
            yield _File(name, system, path)
            continue
        with _reading(name), system.open_input_file(path) as file:
            members = sorted(filter(_is_table, zipfile.ZipFile(file).namelist()))
        yield from (_File(f"{name} ({member})", system, path, member) for member in members)


def _files_at(location: str) -> list[Location]:
    # A local link is not resolved, since its own name tells the format.
    local = Location(fs.LocalFileSystem(), str(Path(location).expanduser()))
    place = Location.of(location) if "://" in location else local
    if place.is_file():
        return [place]
    if place.system.get_file_info(place.path).type == fs.FileType.Directory:
        return [place / file for file in place.files() if _is_table(file)]
    if place.on_disk:
        found = (replace(place, path=path) for path in sorted(glob.glob(place.path, recursive=True)))  # noqa: PTH207
        return list(filter(Location.is_file, found))
    folder = replace(place, path=place.path.partition("*")[0].rpartition("/")[0])
    return [folder / file for file in folder.files() if fnmatch((folder / file).path, place.path)]


def _is_table(path: str) -> bool:
    """False for what lies beside the data: `_SUCCESS`, `.DS_Store`, `__MACOSX/`, a README."""
    aside = any(part.lower().startswith((".", "_", "readme")) for part in PurePosixPath(path).parts)
    return not aside and path.lower().endswith(TABLES + ARCHIVES)


def _format_of(path: str) -> str:
    name = PurePosixPath(path.lower())
    return (name.with_suffix("") if name.suffix in ARCHIVES else name).suffix
