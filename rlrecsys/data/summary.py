"""What was understood of a log, in terms that JSON can hold."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import polars as pl

from rlrecsys.core.observation import OUTSIDE_LIST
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
    return {
        "rows": dataset.provenance["rows"],
        "users": len(dataset.users),
        "items": len(dataset.encoder.items),
        "trained_items": dataset.trained_items,
        "visits": int(sequences.ends.sum()),
        "steps": len(sequences.ends),
        **({"baskets": len(sequences.ends)} if conventions.options.baskets else {}),
        "impressions": int((sequences.positions[sequences.row_offsets[:-1]] != OUTSIDE_LIST).sum()),
        "clicks": int(sequences.clicks.sum()),
        "objective": str(conventions.objective),
        "total_reward": round(float(sequences.rewards.double().sum()), 3),
        "repeats": dataset.repeats,
        "slate_size": dataset.slate_size,
        "time_range": list(map(_readable, times)) if "time" in dataset.table else None,
        "split": conventions.options.split,
        "split_steps": {part.name.lower(): int((dataset.parts == part).sum()) for part in SPLIT},
        "context_columns": {name: type(fit).__name__.lower() for name, fit in conventions.context.items()},
        **dataset.provenance,
    }


def _readable(time: float) -> str | float:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="seconds") if time > EARLIEST_DATE else time
