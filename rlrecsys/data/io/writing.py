"""Tables to files."""

from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import polars as pl

from rlrecsys.core.errors import InputError
from rlrecsys.core.files import lack_of_room, written_whole


def _write_delimited(table: pl.LazyFrame, path: Path, separator: str = ",") -> None:
    """A list becomes a JSON array, since its entries may hold any separator."""
    as_json = [
        pl.when(pl.col(name).is_not_null())
        .then(pl.struct(x=name).struct.json_encode().str.strip_prefix('{"x":').str.strip_suffix("}"))
        .alias(name)
        for name, dtype in table.collect_schema().items()
        if dtype == pl.List
    ]
    table.with_columns(as_json).sink_csv(path, separator=separator)


WRITERS = {
    ".csv": _write_delimited,
    ".tsv": partial(_write_delimited, separator="\t"),
    ".jsonl": pl.LazyFrame.sink_ndjson,
    ".parquet": pl.LazyFrame.sink_parquet,
}


def write_table(table: pl.DataFrame | pl.LazyFrame, out: str | Path) -> None:
    """In the format that the suffix names, whole or not at all."""
    check_destination(out)
    path = Path(out).expanduser()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with written_whole(path) as scratch:
            WRITERS[path.suffix.lower()](table.lazy(), scratch)  # type: ignore[operator]
    except OSError as error:
        raise InputError(f"{out}: cannot be written ({error.strerror or error}).") from None
    except pl.exceptions.ComputeError as error:
        if reason := lack_of_room(error):
            raise InputError(f"{out}: cannot be written ({reason}).") from None
        raise


def check_destination(out: str | Path, *inputs: str | Path) -> None:
    """Each of `inputs` is a file, a folder or a glob that `out` may not be part of."""
    if Path(out).suffix.lower() not in WRITERS:
        raise InputError(f"{out}: the name must end in one of {', '.join(WRITERS)}.")
    for source in inputs:
        file, read = (Path(path).expanduser().resolve() for path in (out, source))
        if file.is_relative_to(read) or fnmatch(str(file), str(read)):
            raise InputError(f"{out}: is part of the input, {source}. Choose another --out.")
