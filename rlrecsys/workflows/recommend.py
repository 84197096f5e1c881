"""Slates for every user of a log, as a file."""

from pathlib import Path

import polars as pl

from rlrecsys.bundle.storage import load
from rlrecsys.data.io.tables import Source
from rlrecsys.data.io.writing import check_destination, write_table
from rlrecsys.evaluation.seen import tables_of
from rlrecsys.inference.arguments import Time


def recommend(
    run: str | Path,
    log: Source,
    k: int = 10,
    out: str | Path | None = None,
    explain: bool = False,
    page: str | None = None,
    *,
    at: Time | None = None,
) -> pl.DataFrame:
    """`user, rank, item, score` for each user in `log`, from their rows there, and with `explain` why."""
    if out is not None:
        logs = [log] if isinstance(log, str | Path) else []
        check_destination(out, *tables_of(run), *logs)
    slates = load(run).recommend(log, k, page=page, explain=explain, at=at)
    if out is not None:
        write_table(slates, out)
    return slates
