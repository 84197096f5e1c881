"""What a server gathered, as a log."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from rlrecsys.bundle.recommender import load
from rlrecsys.bundle.storage import BUNDLE, HISTORIES
from rlrecsys.core.errors import InputError
from rlrecsys.data.writing import check_destination, write_table
from rlrecsys.evaluation.seen import SEEN
from rlrecsys.serving.database import impressions
from rlrecsys.serving.defaults import WAIT_MINUTES
from rlrecsys.serving.rows import as_log, settled_until
from rlrecsys.serving.store import Store, now

FORMULA = r"^\s*(=|[-+@].*[(|!])"


@dataclass(frozen=True)
class Export:
    log: pl.DataFrame
    waiting: int
    """Lists that were left out because feedback may still come."""


def export(
    run: str | Path,
    out: str | Path | None = None,
    *,
    store: str | Path | None = None,
    wait_minutes: float = WAIT_MINUTES,
) -> Export:
    """All that is older than `wait_minutes`. To take the clicked among later lists too would bias the log."""
    if out is not None:
        check_destination(out, *(Path(run, name) for name in (BUNDLE, HISTORIES, SEEN)))
    encoder, stop = load(run).encoder, settled_until(wait_minutes)
    with Store(run, store) as opened:
        exported = Export(as_log(opened, encoder, 0, stop), opened.count(impressions, stop + 1, now()))
    if out is not None:
        if Path(out).suffix.lower() in (".csv", ".tsv"):
            _refuse_formulas(exported.log, out)
        write_table(exported.log, out)
    return exported


def _refuse_formulas(log: pl.DataFrame, out: str | Path) -> None:
    """Visitors write some of these cells, and to escape one would change an id."""
    for cells in log.select(pl.col(pl.String)):
        if cells.str.contains(FORMULA).any():
            raise InputError(
                f"{out}: column '{cells.name}' has text that a spreadsheet would run as a formula. "
                "Export to .parquet or .jsonl."
            )
