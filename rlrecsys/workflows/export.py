"""What a server gathered, as a log."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from rlrecsys.bundle.storage import load
from rlrecsys.core.errors import InputError
from rlrecsys.data.io.writing import check_destination, write_table
from rlrecsys.data.schema.columns import UNCONFOUNDED
from rlrecsys.data.schema.values import UNFIT_ID
from rlrecsys.evaluation.seen import tables_of
from rlrecsys.serving.defaults import WAIT_MINUTES
from rlrecsys.serving.store.feedback_store import Store
from rlrecsys.serving.store.rows import scan_log
from rlrecsys.serving.store.schema import impressions

FORMULA = r"^\s*(=|[-+@].*[(|!])"


@dataclass(frozen=True)
class Export:
    scan: pl.LazyFrame
    waiting: int
    """Lists that were left out because feedback may still come."""

    @cached_property
    def log(self) -> pl.DataFrame:
        return self.scan.collect()

    @property
    def rows(self) -> int:
        return self.scan.select(pl.len()).collect().item()


def export(
    run: str | Path,
    out: str | Path | None = None,
    *,
    store: str | Path | None = None,
    wait_minutes: float = WAIT_MINUTES,
) -> Export:
    """Write the served lists and their feedback to `out`. The result's `log` holds them as a frame.

    Lists younger than `wait_minutes` are left out even if clicked, since keeping those would bias the log.
    """
    if out is not None:
        check_destination(out, *tables_of(run))
    encoder = load(run).encoder
    with Store(run, store) as opened:
        stop = opened.settled(wait_minutes)
        # The lists also followed from the run's histories, which an export lacks.
        log = scan_log(opened.in_parts(0, stop), encoder).drop(UNCONFOUNDED, strict=False)
        # A store of format 2 may hold ids that no log may.
        ids = pl.selectors.by_name("user", "item", "session", require_all=False) & pl.selectors.string()
        log = log.with_columns(ids.str.replace(UNFIT_ID, "'$0'"))
        exported = Export(log, opened.count(impressions, stop.steps, stop.reports))
    if out is not None:
        if Path(out).suffix.lower() in (".csv", ".tsv"):
            _refuse_formulas(exported.scan, out)
        write_table(exported.scan, out)
    return exported


def _refuse_formulas(log: pl.LazyFrame, out: str | Path) -> None:
    """Visitors write some of these cells, and to escape one would change an id."""
    for cells in log.select(pl.col(pl.String).str.contains(FORMULA).any()).collect(engine="streaming"):
        if cells.item():
            raise InputError(
                f"{out}: column '{cells.name}' has text that a spreadsheet would run as a formula. "
                "Export to .parquet or .jsonl."
            )
