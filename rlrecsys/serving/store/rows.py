"""From the store's lists and feedback to rows of a log. Histories, exports and charts all read these."""

from collections.abc import Collection, Iterable
from io import BytesIO

import polars as pl

from rlrecsys.data.encoder import LogEncoder
from rlrecsys.data.schema.columns import LOG, UNREPORTED
from rlrecsys.data.schema.events import VIEW, usual_meaning
from rlrecsys.data.schema.vocabulary import typed_like
from rlrecsys.serving.store.feedback_store import Activity
from rlrecsys.serving.store.location import Watermark

PROPENSITY = "conditional_propensity"
SLOT = ("impression", "item")
SERIAL, ON_A_SLOT = pl.col("serial"), pl.col("impression").is_not_null() & pl.col("item").is_not_null()
MERGED = (
    pl.col("click").any(),
    pl.col("dwell", "rating").last(ignore_nulls=True),
    pl.when(pl.col("reward").count() > 0).then(pl.col("reward").sum()).alias("reward"),
)
"""Of several reports of one event on one slot, rewards add up, and otherwise the latest word stands."""


def log_rows(activity: Activity, first_position: int) -> pl.DataFrame:
    """In the store's order: a row for each slot, or for each event on it, and one for each event outside.

    All rows of a list have its time, in microseconds.
    """
    reports = _standing(activity.feedback).lazy()
    on_slots = reports.group_by(*SLOT, "event", maintain_order=True).agg(MERGED)
    item = pl.col("items").str.json_decode(pl.List(pl.String))
    slots = (
        activity.lists.lazy()
        .select(
            pl.exclude("items", "propensities"),
            item.alias("item"),
            pl.int_ranges(first_position, first_position + item.list.len()).alias("position"),
            pl.col("propensities").str.json_decode(pl.List(pl.Float64)).alias(PROPENSITY),
        )
        .explode("item", "position", PROPENSITY, empty_as_null=False)
        .join(on_slots, on=SLOT, how="left", maintain_order="left_right")
        .with_columns(pl.col("click").fill_null(False))
    )
    outside = reports.filter(pl.col("impression").is_null()).drop("digest", "retracts", "step")
    rows = pl.concat([slots, outside], how="diagonal").sort("serial", maintain_order=True)
    return rows.collect(engine="in-memory")  # streaming takes a millisecond to start


def unlearned(activity: Activity, learned: Watermark, strangers: Collection[str] = ()) -> Activity:
    """What a run that has `learned` so far lacks. Of `strangers` it lacks everything.

    A report that came after its list was learned from is an event of its own, like a later purchase.
    """
    if not learned.steps:
        return activity
    stranger = pl.col("user").is_in(strangers)
    new = (pl.col("step") > learned.steps) | stranger
    reports, earlier = activity.feedback.filter(new), activity.feedback.filter(~new)
    if (earlier["serial"] > learned.reports).any():
        reports = pl.concat([reports, _late_events(earlier, learned)], how="diagonal")
    return Activity(activity.lists.filter((learned.steps < SERIAL) | stranger), reports)


def withdrawn(revisited: Activity, learned: Watermark) -> pl.DataFrame:
    """The `user`, `item` and list's `time` of each click that was learned and has since been taken back."""
    then, since = _clicked(revisited.feedback.filter(learned.reports >= SERIAL)), _clicked(revisited.feedback)
    slots = then.join(since, on=SLOT, how="anti").join(revisited.lists, on="impression")
    return in_seconds(slots.select("user", "item", "time"))


def _standing(reports: pl.DataFrame) -> pl.DataFrame:
    """In order, and without the clicks that a later `click: 0` on the same slot and event took back."""
    reports = reports.sort("serial")
    if not reports["retracts"].any():
        return reports
    event = pl.col("event").fill_null("click")
    retracted = (SERIAL * (pl.col("retracts") & ON_A_SLOT)).max().over(*SLOT, event)
    return reports.with_columns(pl.col("click") & (retracted < SERIAL))


def _clicked(reports: pl.DataFrame) -> pl.DataFrame:
    return _standing(reports).filter("click").select(SLOT).unique()


def _late_events(reports: pl.DataFrame, learned: Watermark) -> pl.DataFrame:
    known = _clicked(reports.filter(learned.reports >= SERIAL)).with_columns(known=True)
    events = (
        _standing(reports)
        .filter(learned.reports < SERIAL, ON_A_SLOT)
        .group_by(*SLOT, "event", maintain_order=True)
        .agg(*MERGED, pl.col("user", "time", "serial").last())
        .join(known, on=SLOT, how="left", maintain_order="left")
    )
    names = events["event"].drop_nulls().unique()
    acts = [name for name in names if name not in ("click", VIEW) and usual_meaning(name) != "shown"]
    valued = pl.col("event").is_in(acts) | pl.coalesce("rating", "reward").is_not_null()
    news = valued | (pl.col("click") & (pl.col("known").is_null() | pl.col("dwell").is_not_null()))
    return events.filter(news).drop("impression", "known").with_columns(retracts=False)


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


def scan_log(parts: Iterable[Activity], encoder: LogEncoder) -> pl.LazyFrame:
    """In the log's schema, with the id types, context columns and first position of `encoder`.

    The parts are kept compressed, since a store outgrows memory.
    """
    packed, filled = [], set(LOG.required)
    for activity in parts:
        reported = pl.col("impression").is_in(activity.feedback["impression"].drop_nulls().implode())
        rows = log_rows(activity, encoder.first_position)
        log = _in_schema(
            rows.with_columns(pl.when(~reported).then(pl.lit(1, pl.Int8)).alias(UNREPORTED)), encoder
        )
        filled |= {cells.name for cells in log if cells.null_count() < len(cells)}
        log.write_parquet(buffer := BytesIO(), statistics=False)
        packed.append(pl.scan_parquet(buffer.getvalue()))
    return pl.concat(packed, how="vertical_relaxed").drop(pl.selectors.by_name(set(log.columns) - filled))


def _in_schema(rows: pl.DataFrame, encoder: LogEncoder) -> pl.DataFrame:
    ours = [name for name in LOG.required + LOG.optional if name in rows]
    context = context_columns(encoder)
    return rows.select(*ours, *({"model"} - context.keys()), **context).with_columns(
        pl.col("time").cast(pl.Datetime("us", "UTC")),
        pl.col("click").cast(pl.Int8),
        typed_like(rows["item"], encoder.items.dtype),
    )
