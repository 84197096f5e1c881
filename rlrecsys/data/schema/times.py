"""One column of dates, date-times or epoch numbers to seconds since 1970. A time without a zone is UTC."""

import re
from functools import lru_cache

import numpy as np
import polars as pl

from rlrecsys.data.options import DataOptions
from rlrecsys.data.schema.numerals import numbers
from rlrecsys.data.schema.values import AmbiguousCell, BadCell, refuse, text, without_blanks

DATES = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%y", "%d.%m.%Y"),
    *("%d %b %y", "%d %B %Y", "%B %d, %Y", "%B %d %Y", "%d-%b-%y", "%d-%b-%Y"),
    *("%a, %d %b %Y", "%A, %B %d, %Y"),
)
ORDERS = {
    "day-first": ("%d/%m/%y", "%d/%m/%Y", "%d-%m-%Y"),
    "month-first": ("%m/%d/%y", "%m/%d/%Y", "%m-%d-%Y", "%m.%d.%Y"),
}
CLOCKS = (
    *("T%H:%M:%S%.f", " %H:%M:%S%.f", " %H:%M", "T%H:%M", ", %H:%M:%S", ", %H:%M"),
    *(" %I:%M:%S %p", " %I:%M %p", ", %I:%M:%S %p", ", %I:%M %p", " at %I:%M %p"),
)
ZONES = ("", "%#z", " %#z", " UTC", " GMT", " UTC%#z", " GMT%#z")
STAMPS = ("%Y%m%dT%H%M%S", "%Y%m%dT%H%M%S%#z", "%d/%b/%Y:%H:%M:%S %#z", "%a %b %e %H:%M:%S %Y")
ZONE_NAME = r":\d\d.*\b([A-Z]{1,4}T|[A-Z]\w+/[A-Z]\w+\]?)$"
COMPACT = {"%Y%m%d": 1, "%Y%m%d%H%M%S": 10**6}  # dates that look like epoch numbers, and their scale
SPREADSHEET_DAYS, SPREADSHEET_1970 = (30_000, 60_000), 25_569  # from 1982 to 2064
DAY = 86_400
YEAR_1000 = -3.1e10
EARLIEST_DATE = 1e8  # 1973; a smaller time is a counter
NOT_A_TIME = "is not a time. Correct it, or give the pattern, as in --date-format '%d/%m/%Y %H:%M'."
NAMED_ZONE = (
    "names its time zone, and a name can stand for several offsets. Write the offset, as in +01:00, or "
    "read all times as UTC with a pattern, as in --date-format '%Y-%m-%d %H:%M:%S CET'."
)


def times(cells: pl.Series, options: DataOptions) -> tuple[pl.Series, str | None]:
    """The seconds, and the date format with which later files are read the same way."""
    chosen = options.date_format
    if cells.dtype in (pl.Date, pl.Datetime):
        return cells.dt.epoch("us") / 1e6, chosen
    if chosen and "%" in chosen and not cells.dtype.is_float():
        seconds = _parse(text(cells), chosen)
        if seconds.null_count() == cells.null_count():
            return seconds, chosen
    if cells.dtype.is_numeric() or cells.dtype == pl.Duration or _starts_with_number(text(cells)):
        return _counted_time(cells, options), chosen or "seconds"
    return _written_dates(without_blanks(text(cells)), None if chosen == "seconds" else chosen)


def _starts_with_number(cells: pl.Series) -> bool:
    first = cells[0] or next(iter(cells.drop_nulls()), "")
    return first.lstrip("-").replace(",", "").replace(" ", "").replace(".", "", 1).replace("e+", "").isdigit()


def _counted_time(cells: pl.Series, options: DataOptions) -> pl.Series:
    stamps = numbers(cells, options)
    array = stamps.to_numpy()
    low, high = np.fmin.reduce(array, initial=np.inf), np.fmax.reduce(array, initial=-np.inf)
    if options.date_format == "spreadsheet" and high < 1e6:
        return ((stamps - SPREADSHEET_1970) * DAY).round(3)
    if SPREADSHEET_DAYS[0] < low <= high < SPREADSHEET_DAYS[1] and not options.date_format:
        remedy = "Say which with --date-format spreadsheet or --date-format seconds."
        refuse(cells, stamps.is_not_null(), f"may count days, as spreadsheets do, or seconds. {remedy}")
    for pattern, scale in COMPACT.items():
        if not cells.dtype.is_float() and 1900_00_00 * scale < low <= high < 2100_00_00 * scale:
            seconds = _parse(stamps.cast(pl.Int64).cast(pl.String), pattern)
            if seconds.null_count() == stamps.null_count():
                return seconds
    if high < 1e11:
        return stamps
    refuse(cells, array > 1e19, NOT_A_TIME)
    per_second = 1000.0 ** np.searchsorted([1e11, 1e14, 1e17], array, side="right")
    return pl.Series(array / per_second, nan_to_null=True)


def _written_dates(cells: pl.Series, chosen: str | None) -> tuple[pl.Series, str | None]:
    own = (chosen,) if chosen and "%" in chosen else ()
    seconds = _parse_any(cells, own + _patterns(ORDERS.get(chosen or "", ()) + DATES))
    if seconds.null_count() > cells.null_count() and not chosen:
        readings = {order: _parse_any(cells, _patterns(dates + DATES)) for order, dates in ORDERS.items()}
        (chosen, seconds), (_, other) = sorted(readings.items(), key=lambda reading: reading[1].null_count())
        if other.null_count() == cells.null_count():
            remedy = "Say which with --date-format day-first or --date-format month-first."
            refuse(cells, seconds != other, f"may have the day or the month first. {remedy}", AmbiguousCell)
            chosen = None
    if seconds.null_count() > cells.null_count():
        unread = seconds.is_null() & cells.is_not_null()
        first = cells.filter(unread)[0]
        refuse(
            cells, unread, NAMED_ZONE if re.search(ZONE_NAME, first) and "GMT" not in first else NOT_A_TIME
        )
    return seconds, chosen


@lru_cache
def _patterns(dates: tuple[str, ...]) -> tuple[str, ...]:
    endings = ("", *(clock + zone for clock in CLOCKS for zone in ZONES))
    return tuple(date + ending for date in dates for ending in endings) + STAMPS


def _parse_any(cells: pl.Series, patterns: tuple[str, ...]) -> pl.Series:
    """A column may mix spellings, so each pass takes the pattern of the first cell that is still unread."""
    seconds = pl.repeat(None, len(cells), dtype=pl.Float64, eager=True)
    while seconds.null_count() > cells.null_count():
        unread = cells.filter(seconds.is_null() & cells.is_not_null()).head(1)
        likely = (pattern for pattern in patterns if _marks(pattern) == _marks(unread[0]) or "z" in pattern)
        pattern = next((pattern for pattern in likely if not _parse(unread, pattern).has_nulls()), None)
        if pattern is None:
            break
        seconds = seconds.fill_null(_parse(cells, pattern))
    return seconds


def _marks(written: str) -> tuple[int, ...]:
    return tuple(map(written.count, ":/-,"))


def _parse(cells: pl.Series, pattern: str) -> pl.Series:
    try:
        seconds = cells.str.to_datetime(pattern, time_unit="us", strict=False).to_physical().to_numpy() / 1e6
    except pl.exceptions.PolarsError:
        raise BadCell(0, f"'{pattern}' is not a whole date pattern. Correct --date-format.") from None
    return pl.Series(np.where(seconds > YEAR_1000, seconds, np.nan), nan_to_null=True)  # %Y also takes "24"
