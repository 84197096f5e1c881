"""What was understood of a log, in terms that JSON can hold."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import polars as pl

from rlrecsys.core.observation import OUTSIDE_LIST
from rlrecsys.core.sequences import Sequences
from rlrecsys.data.features.catalogue import SideTable
from rlrecsys.data.io.tables import Table
from rlrecsys.data.schema.columns import LOG
from rlrecsys.data.schema.objective import Objective
from rlrecsys.data.schema.times import EARLIEST_DATE
from rlrecsys.data.schema.values import BLANKS
from rlrecsys.data.splits import SPLIT

if TYPE_CHECKING:
    from rlrecsys.data.dataset import Dataset


def provenance(
    source: Table,
    prepared: pl.DataFrame,
    objective: Objective,
    items: SideTable | None,
    users: SideTable | None,
) -> dict[str, Any]:
    idle = {"reward", "rating", "dwell"} - objective.columns
    kept = {*LOG.required, *source.rows.columns}.intersection(prepared.columns) - idle
    used = {ours: theirs for ours, theirs in source.columns.items() if ours in kept}
    events = source.rows["event"].drop_nulls().value_counts().sort("event").rows() if "event" in used else []
    return {
        "rows": len(source.rows),
        **_sample(source),
        "merged_rows": len(source.rows) - len(prepared),
        "columns": used,
        "unused_columns": [theirs for ours, theirs in source.columns.items() if ours not in used]
        + source.unused,
        "events": dict(events),
        "item_columns": items.kinds if items else {},
        "user_columns": users.kinds if users else {},
        "items_not_in_catalogue": items.absent if items else None,
        "users_not_in_table": users.absent if users else None,
    }


def blank_ids(*distinct: pl.Series) -> dict[str, list[str]]:
    """An id such as NULL is taken as written, though it may stand for every visitor who had none."""
    texts = (ids for ids in distinct if ids.dtype == pl.String)
    found = [f"{ids.name} '{blank}'" for ids in texts for blank in ids.filter(ids.is_in(BLANKS))]
    return {"ids_that_look_blank": found} if found else {}


def _sample(source: Table) -> dict[str, Any]:
    if not source.rows_left_out:
        return {}
    kept = len(source.rows)
    sentence = (
        f"Only a random sample of whole users is used: {kept:,} of the log's "
        f"{kept + source.rows_left_out:,} rows. Raise --set data.max_rows=N to use more."
    )
    return {"rows_left_out": source.rows_left_out, "sample": sentence}


def summarise(dataset: "Dataset") -> dict[str, Any]:
    sequences, conventions = dataset.sequences, dataset.encoder.conventions
    times = (float(sequences.times.min()), float(sequences.times.max()))
    parts = [(1, sequences)]  # the totals are those of the log, outliers included
    if outliers := dataset.outliers:
        parts += [(1, outliers.sequences), (-1, sequences.of_users(outliers.numbers))]

    def total(count: Callable[[Sequences], Any], kind: type = int) -> Any:
        return sum(sign * kind(count(log)) for sign, log in parts)

    return {
        "rows": dataset.provenance["rows"],
        "users": len(dataset.users),
        "items": len(dataset.encoder.items),
        "trained_items": dataset.trained_items,
        "visits": total(lambda log: log.ends.sum()),
        "steps": (steps := total(lambda log: len(log.ends))),
        **({"baskets": steps} if conventions.options.baskets else {}),
        "impressions": total(lambda log: (log.positions[log.row_offsets[:-1]] != OUTSIDE_LIST).sum()),
        "clicks": total(lambda log: log.clicks.sum()),
        "objective": str(conventions.objective),
        "total_reward": round(total(lambda log: log.rewards.double().sum(), float), 3),
        "repeats": dataset.repeats,
        "slate_size": dataset.slate_size,
        "time_range": list(map(_readable, times)) if "time" in dataset.table else None,
        "split": conventions.options.split,
        "split_steps": {part.name.lower(): int((dataset.parts == part).sum()) for part in SPLIT},
        "context_columns": {name: type(fit).__name__.lower() for name, fit in conventions.context.items()},
        **dataset.provenance,
        **outlier_summary(dataset),
    }


def outlier_summary(dataset: "Dataset") -> dict[str, Any]:
    if (outliers := dataset.outliers) is None:
        return {}
    rows, kept = len(outliers.table), len(dataset.sequences.of_users(outliers.numbers).items)
    sentence = (
        f"{len(outliers.numbers):,} users far outweigh the others, so models learn from {kept:,} of their "
        f"{rows:,} rows, with a bounded reward."
    )
    merged = dataset.provenance.get("merged_rows")
    return {"outliers": sentence} | ({} if merged is None else {"merged_rows": merged - (rows - kept)})


def _readable(time: float) -> str | float:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="seconds") if time > EARLIEST_DATE else time
