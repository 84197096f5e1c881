"""Slates for every user of a log, as a file."""

from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import polars as pl

from rlrecsys.bundle.recommender import load
from rlrecsys.bundle.storage import BUNDLE, HISTORIES
from rlrecsys.core.errors import InputError
from rlrecsys.core.files import written_whole
from rlrecsys.data.tables import Source

WRITERS = {
    ".csv": pl.DataFrame.write_csv,
    ".tsv": partial(pl.DataFrame.write_csv, separator="\t"),
    ".jsonl": pl.DataFrame.write_ndjson,
    ".parquet": pl.DataFrame.write_parquet,
}


def recommend(run: str | Path, log: Source, k: int = 10, out: str | Path | None = None) -> pl.DataFrame:
    """`user, rank, item, score` for each user in `log`, from their rows there."""
    if out is not None:
        _check_destination(out)
        inputs = [Path(run, BUNDLE), Path(run, HISTORIES), *([log] if isinstance(log, str | Path) else [])]
        for source in inputs:
            if _is_part_of(out, source):
                raise InputError(f"{out}: is part of the input, {source}. Choose another --out.")
    slates = load(run).recommend(log, k)
    if out is not None:
        write_table(slates, out)
    return slates


def write_table(table: pl.DataFrame, out: str | Path) -> None:
    """In the format that the suffix names, whole or not at all."""
    _check_destination(out)
    path = Path(out).expanduser()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with written_whole(path) as scratch:
            WRITERS[path.suffix.lower()](table, scratch)  # type: ignore[operator]
    except OSError as error:
        raise InputError(f"{out}: cannot be written ({error.strerror or error}).") from None


def _check_destination(out: str | Path) -> None:
    if Path(out).suffix.lower() not in WRITERS:
        raise InputError(f"{out}: the name must end in one of {', '.join(WRITERS)}.")


def _is_part_of(out: str | Path, source: str | Path) -> bool:
    """Whether reading `source`, which is a file, a folder or a glob, would read `out`."""
    file, read = (Path(path).expanduser().resolve() for path in (out, source))
    return file.is_relative_to(read) or fnmatch(str(file), str(read))
