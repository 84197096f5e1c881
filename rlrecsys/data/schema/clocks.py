"""The time of a row, where that takes more than one column or a unit."""

import polars as pl

from rlrecsys.data.options import DataOptions
from rlrecsys.data.schema import values
from rlrecsys.data.schema.columns import words
from rlrecsys.data.schema.guesses import MILLISECONDS
from rlrecsys.data.schema.numerals import refuse_grouping_points
from rlrecsys.data.schema.times import DAY, EARLIEST_DATE, times

WHICH_UNIT = "Say which with --set data.time_unit=ms or --set data.time_unit=s."
FEWEST_PAUSES = 20


def row_times(
    cells: pl.DataFrame, column: str, options: DataOptions, ask: bool
) -> tuple[pl.Series, DataOptions]:
    """Seconds from `time` and `date`, and the options that read later files alike."""
    clock, days = cells["time"], cells.get_column("date", default=None)
    if options.time_unit is None and words(column) & MILLISECONDS:
        options = options.model_copy(update={"time_unit": "ms"})
    if days is not None and ":" in str(clock.first(ignore_nulls=True)):
        day = values.text(days).str.replace(r"[ T]00:00:00[.0]*$", "")
        clock, days = (day + " ").fill_null("") + values.text(clock).str.replace(r"^1899-12-3\d ", ""), None
    if ask:
        refuse_grouping_points(clock, options)
    own_format = options if days is None else options.model_copy(update={"date_format": "seconds"})
    seconds, date_format = times(clock, own_format)
    if ask and options.time_unit is None and options.date_format != "seconds":
        _refuse_unknown_unit(cells, seconds, dated=days is not None)
    if days is not None:
        midnights, date_format = times(days, options.model_copy(update={"time_unit": None}))
        seconds = midnights + seconds
    return seconds, options.model_copy(update={"date_format": date_format})


def _refuse_unknown_unit(cells: pl.DataFrame, seconds: pl.Series, dated: bool) -> None:
    """A counter is taken for seconds, unless days or sessions would then be too long."""
    if not seconds.count() or seconds.min() >= EARLIEST_DATE or cells["time"].dtype.is_temporal():  # type: ignore[operator]
        return
    if dated:
        complaint = f"is more than a day in seconds, so it may count milliseconds. {WHICH_UNIT}"
        values.refuse(cells["time"], seconds > DAY, complaint)
    if "session" in cells:
        timed = (
            cells.select("user", "session").with_columns(time=seconds).head(100_000).drop_nulls().sort("time")
        )
        pauses = timed.select(pl.col("time").diff().over("user", "session")).to_series()
        pauses = pauses.filter(pauses > 0)
        if len(pauses) >= FEWEST_PAUSES and (pauses > 1800).mean() > 0.5 and (pauses % 3600 > 0).any():  # type: ignore[operator]
            complaint = (
                f"may count milliseconds, since most pauses within a session are over 1,800. {WHICH_UNIT}"
            )
            values.refuse(cells["time"], seconds > 0, complaint)
