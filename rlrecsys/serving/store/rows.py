"""From the store's lists and feedback to rows of a log. Histories, exports and charts all read these."""

from io import BytesIO

import polars as pl

from rlrecsys.data.encoder import LogEncoder
from rlrecsys.data.schema.columns import LOG
from rlrecsys.data.schema.vocabulary import typed_like
from rlrecsys.serving.store.feedback_store import Activity, Store, now

PROPENSITY = "conditional_propensity"
MINUTE = 60_000_000


def log_rows(activity: Activity, first_position: int) -> pl.DataFrame:
    """In time order: a row for each slot, or for each kind of event on it, and one for each event outside.

    All rows of a list have its time, in microseconds. Of several reports of one kind on one slot, rewards
    add up, and otherwise the latest word stands.
    """
    reports = activity.feedback.lazy().sort("time", "digest")
    on_slots = reports.group_by("impression", "item", "event", maintain_order=True).agg(
        pl.col("click").any(),
        pl.col("dwell", "rating").last(ignore_nulls=True),
        pl.when(pl.col("reward").count() > 0).then(pl.col("reward").sum()).alias("reward"),
    )
    item = pl.col("items").str.json_decode(pl.List(pl.String))
    slots = (
        activity.lists.lazy()
        .sort("time", "impression")
        .select(
            pl.exclude("items", "propensities"),
            item.alias("item"),
            pl.int_ranges(first_position, first_position + item.list.len()).alias("position"),
            pl.col("propensities").str.json_decode(pl.List(pl.Float64)).alias(PROPENSITY),
        )
        .explode("item", "position", PROPENSITY, empty_as_null=False)
        .join(on_slots, on=["impression", "item"], how="left", maintain_order="left_right")
        .with_columns(pl.col("click").fill_null(False))
    )
    outside = reports.filter(pl.col("impression").is_null()).drop("digest")
    return pl.concat([slots, outside], how="diagonal").sort("time", maintain_order=True).collect()


def in_seconds(rows: pl.DataFrame) -> pl.DataFrame:
    """As `LogEncoder.encode` takes them."""
    return rows.with_columns(pl.col("time") / 1e6)


def context_columns(encoder: LogEncoder) -> dict[str, pl.Expr]:
    """The columns that `--context` named, out of the JSON that is stored with each list."""
    return {
        name: pl.col("context").str.json_decode(pl.Struct({name: pl.String})).struct[0]
        for name in encoder.conventions.context
        if name not in LOG.optional  # the store has columns for those
    }


def settled_until(wait_minutes: float) -> int:
    return now() - round(wait_minutes * MINUTE)


def as_log(store: Store, encoder: LogEncoder, start: int, stop: int) -> pl.DataFrame:
    """A period in the log's schema, with the id types, context columns and first position of `encoder`."""
    return scan_log(store, encoder, start, stop).collect()


def scan_log(store: Store, encoder: LogEncoder, start: int, stop: int) -> pl.LazyFrame:
    """The same, read in parts that are kept compressed, since a store outgrows memory."""
    parts, filled = [], set(LOG.required)
    for period in store.periods(start, stop):
        log = _in_schema(log_rows(store.between(*period), encoder.first_position), encoder)
        filled |= {cells.name for cells in log if cells.null_count() < len(cells)}
        log.write_parquet(packed := BytesIO(), statistics=False)
        parts.append(pl.scan_parquet(packed.getvalue()))
    return pl.concat(parts, how="vertical_relaxed").drop(pl.selectors.by_name(set(log.columns) - filled))


def _in_schema(rows: pl.DataFrame, encoder: LogEncoder) -> pl.DataFrame:
    ours = [name for name in LOG.required + LOG.optional if name in rows]
    context = context_columns(encoder)
    return rows.select(*ours, *({"model"} - context.keys()), **context).with_columns(
        pl.col("time").cast(pl.Datetime("us", "UTC")),
        pl.col("click").cast(pl.Int8),
        typed_like(rows["item"], encoder.items.dtype),
    )
