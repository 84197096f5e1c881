"""Removing users from the files of runs."""

from collections.abc import Collection, Iterable
from pathlib import Path

import polars as pl

from rlrecsys.bundle.storage import BUNDLE, HISTORIES, USER_FEATURES, reseal
from rlrecsys.core.files import written_whole
from rlrecsys.evaluation.seen import SEEN

RETRAINED = "retrained"
"""The folder of a served run in which automatic retraining keeps its runs."""


def erase_from_runs(users: Collection[str], home: Path, others: Iterable[Path]) -> list[str]:
    """From `home`, the runs retrained from it and `others`. The files that could not be rewritten."""
    failed = []
    for run in sorted({home, *(home / RETRAINED).glob("[!.]*"), *map(Path.resolve, others)}):
        for path in filter(Path.exists, [run / HISTORIES, run / SEEN, run / BUNDLE / USER_FEATURES]):
            try:
                if _remove_rows(path, users) and path.name == USER_FEATURES:
                    reseal(run)
            except (OSError, pl.exceptions.PolarsError):
                failed.append(str(path))
    return failed


def _remove_rows(path: Path, users: Collection[str]) -> bool:
    rows = pl.read_parquet(path, glob=False)
    kept = rows.filter(~rows["user"].cast(pl.String).is_in(users))
    if len(kept) < len(rows):
        with written_whole(path) as scratch:
            kept.write_parquet(scratch)
    return len(kept) < len(rows)
