"""What was understood of a log, in terms that JSON can hold."""

from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import polars as pl
from torch import Tensor

from rlrecsys.core.errors import InputError
from rlrecsys.core.observation import OUTSIDE_LIST
from rlrecsys.core.sequences import Sequences
from rlrecsys.data.features.catalogue import SideTable
from rlrecsys.data.io.tables import Table
from rlrecsys.data.options import DataOptions
from rlrecsys.data.schema.columns import LOG
from rlrecsys.data.schema.objective import SCALED, Objective, numbers_in
from rlrecsys.data.schema.strays import STAND_INS
from rlrecsys.data.schema.times import EARLIEST_DATE
from rlrecsys.data.splits import SPLIT

if TYPE_CHECKING:
    from rlrecsys.data.dataset import Dataset


SHUFFLED = (
    "The clicks nearly always come last in their list, or first, which tells how the rows were written and "
    "not how they were shown. So each list is shuffled. Name any column of slots with --column position=NAME."
)
IDLE = {
    "dwell": "a reward column says what a row is worth (--column reward= leaves that out), or it is all 0",
    "rating": "the training rows have no rating but 0",
    "impression": "nothing says which rows of a list were clicked (name a column with --column click=NAME)",
}
IDLE["position"] = IDLE["impression"]


def provenance(
    source: Table,
    prepared: pl.DataFrame,
    merged_rows: int,
    objective: Objective,
    items: SideTable | None,
    users: SideTable | None,
) -> dict[str, Any]:
    """What became of the files, their columns and their rows."""
    rows, idle = source.rows, set(SCALED) - objective.columns - set(source.options.context)
    kept = {*LOG.required, *rows.columns}.intersection(prepared.columns) - idle | {*LOG.auxiliary}
    used = {ours: theirs for ours, theirs in source.columns.items() if ours in kept}
    if "user" not in used:
        used = {"user": next((used[name] for name in STAND_INS if name in used), "each row")} | used
    events = dict(sorted(event_counts(source).items()))
    unused = [theirs for theirs in source.columns.values() if theirs not in used.values()] + source.unused
    extreme = int(objective.extreme(numbers_in(rows, "reward")).sum()) if objective.reward_fence else 0
    notes = {
        "extreme_rewards": extreme and f"{extreme:,} counted as {objective.largest_reward:g} in size",
        "items_file": items and items.name,
        "users_file": users and users.name,
        "unused_files": source.folder and source.folder.unused,
    }
    return {
        "rows": len(rows),
        **_sample(source),
        "merged_rows": merged_rows,
        **source.counts,
        "columns": used,
        "unused_columns": unused,
        "events": events,
        "event_meanings": {event: objective.described(event) for event in events},
        "item_columns": items.kinds if items else {},
        "user_columns": users.kinds if users else {},
        "items_not_in_catalogue": items.absent if items else None,
        "users_not_in_table": users.absent if users else None,
        **{key: note for key, note in notes.items() if note},
    }


def event_counts(source: Table) -> Counter[str]:
    rows = source.rows
    counted = dict(rows["event"].drop_nulls().value_counts().iter_rows()) if "event" in rows else {}
    return Counter(counted) + Counter(source.ignored)


def refuse_idle_columns(name: str, used: dict[str, str], options: DataOptions) -> None:
    """A column that the user named is not dropped in silence."""
    for ours in LOG.optional:
        if (theirs := options.columns.get(ours)) and ours not in used:
            cause = f"it is empty, or {IDLE[ours]}" if ours in IDLE else "it is empty"
            raise InputError(f"{name}: --column {ours}={theirs} would do nothing: {cause}.")


def _sample(source: Table) -> dict[str, Any]:
    if not source.rows_left_out:
        return {}
    kept = len(source.rows)
    sentence = (
        f"Only a random sample of whole users is used: {kept:,} of the log's "
        f"{kept + source.rows_left_out:,} rows. The others keep their histories. "
        "Raise --set data.max_rows=N to use more."
    )
    return {"rows_left_out": source.rows_left_out, "sample": sentence}


def own_totals(dataset: "Dataset") -> dict[str, Any]:
    """Of the users in memory. Those of the log itself count all the rows of outliers."""
    logs, outlying = [(1, dataset.sequences)], {}
    if outliers := dataset.outliers:
        kept = dataset.sequences.of_users(outliers.numbers)
        logs += [(1, outliers.sequences), (-1, kept)]
        outlying = {
            "outliers": len(outliers.numbers),
            "outlying": len(outliers.table),
            "kept": len(kept.items),
        }

    def total(count: Callable[[Sequences], Any], kind: type = int) -> Any:
        return sum(sign * kind(count(log)) for sign, log in logs)

    return {
        "users": len(dataset.users),
        "visits": total(lambda log: log.ends.sum()),
        "steps": total(lambda log: len(log.ends)),
        "impressions": total(_impressions),
        "clicks": total(lambda log: log.clicks.sum()),
        "negatives": total(lambda log: log.negatives.sum()),
        "reward": total(lambda log: log.rewards.double().sum(), float),
        **{part.name: int((dataset.parts == part).sum()) for part in SPLIT},
        **outlying,
    }


def summarise(dataset: "Dataset") -> dict[str, Any]:
    conventions, totals = dataset.encoder.conventions, _totals(dataset)
    ends = [*map(float, dataset.sequences.times.aminmax())]
    ends += (time for shard in dataset.shards for time in shard.time_range)
    times = min(ends), max(ends)
    return {
        "rows": dataset.provenance["rows"],
        "users": totals["users"],
        "items": len(dataset.encoder.items),
        "trained_items": dataset.trained_items,
        **{key: totals[key] for key in ("visits", "steps")},
        **({"baskets": totals["steps"]} if conventions.options.baskets else {}),
        **{key: totals[key] for key in ("impressions", "clicks", "negatives")},
        "objective": str(conventions.objective),
        "total_reward": round(totals["reward"], 3),
        "repeats": dataset.repeats,
        "slate_size": dataset.slate_size,
        "time_range": list(map(_readable, times)) if "time" in dataset.table else None,
        "split": "file order" if dataset.cut_in_time and not conventions.timed else conventions.options.split,
        "split_steps": {part.name.lower(): totals[part.name] for part in SPLIT},
        "context_columns": {name: type(fit).__name__.lower() for name, fit in conventions.context.items()},
        **dataset.provenance,
        **_outliers(totals),
        **({"list_order": SHUFFLED} if conventions.shuffled else {}),
        **({"time_unit": _unit(conventions.options)} if conventions.timed and not conventions.clock else {}),
        **_rejected(dataset),
    }


def _totals(dataset: "Dataset") -> Counter[str]:
    totals = Counter(own_totals(dataset))
    for shard in dataset.shards:
        totals.update(shard.totals)
    return totals


def _impressions(log: Sequences) -> Tensor:
    """A negative on its own is no list, though it has a position."""
    firsts = log.row_offsets[:-1]
    return (
        (log.positions[firsts] != OUTSIDE_LIST) & ~(log.negatives[firsts] & (log.row_offsets.diff() == 1))
    ).sum()


def _unit(options: DataOptions) -> str:
    return (
        options.time_unit or "The times only count, and are read as seconds. If not, --set data.time_unit=ms."
    )


def _rejected(dataset: "Dataset") -> dict[str, str]:
    if not (numbers := dataset.shipped_encoder.conventions.rejected):
        return {}
    ids = ", ".join(map(str, dataset.encoder.items.gather(list(numbers[:5])))) + ", ..." * (len(numbers) > 5)
    return {
        "rejected_items": f"{len(numbers):,} that most of their users reject are offered to nobody: {ids}"
    }


def outlier_summary(dataset: "Dataset") -> dict[str, Any]:
    return _outliers(_totals(dataset))


def _outliers(totals: Counter[str]) -> dict[str, Any]:
    if not totals["outliers"]:
        return {}
    sentence = (
        f"{totals['outliers']:,} users far outweigh the others, so models learn from {totals['kept']:,} of "
        f"their {totals['outlying']:,} rows, with a bounded reward."
    )
    return {"outliers": sentence}


def _readable(time: float) -> str | float:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="seconds") if time > EARLIEST_DATE else time
