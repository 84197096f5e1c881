"""One column of dates, date-times or epoch numbers to seconds since 1970. A time without a zone is UTC."""

import re

import numpy as np
import polars as pl

from rlrecsys.data.options import DataOptions
from rlrecsys.data.schema.numerals import numbers
from rlrecsys.data.schema.values import FIRST_CELLS, AmbiguousCell, BadCell, refuse, text, without_blanks

PARTS = {  # what stands in a written time, and its code; days and months that are numbers are left over
    r"^\d{8}T\d{6}": "%Y%m%dT%H%M%S",
    r"(?<![\d:])\d\d?:\d\d|(?<=\d{4}:)\d\d:\d\d": "%H:%M",
    r"(?<=%M):\d\d(\.\d+)?": ":%S%.f",
    r"(%[MS]\D*?)(Z|[+-]\d\d(%H:%M|:?\d\d)?|[+-]%H:%M)(?=$| \d{4}$)": r"\1%#z",
    r"(?i)%H(.*?\s?)[AP]M\b": r"%I\1%p",
    r"(?i)\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*": "%A",
    r"(?i)(?<![a-z%])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*": "%B",
    r"\d{4}": "%Y",
}
ORDERS = {"day-first": "dmy", "month-first": "mdy"}
ZONE_NAME = r":\d\d.*\b([A-Z]{1,4}T|[A-Z]\w+/[A-Z]\w+\]?)$"
COMPACT = {"%Y%m%d": 1, "%Y%m%d%H%M%S": 10**6}  # dates that look like epoch numbers, and their scale
SPREADSHEET_DAYS, SPREADSHEET_1970 = (30_000, 60_000), 25_569  # from 1982 to 2064
DAY = 86_400
LONGEST_TIME = 60  # characters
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
    if cells.dtype.is_numeric() or cells.dtype == pl.Duration or holds_numbers(cells):
        return _counted_time(cells, options), chosen or "seconds"
    return _written_dates(without_blanks(text(cells)), None if chosen == "seconds" else chosen)


def holds_numbers(cells: pl.Series) -> bool:
    """Whether most of its first cells are numbers, however they are written."""
    first = without_blanks(text(cells.head(FIRST_CELLS) if cells[0] is not None else cells.drop_nulls()))
    numeral = first.head(FIRST_CELLS).str.contains(r"^-?\d[\d,\s]*(\.\d+|(\.\d{3})+)?([eE]\+\d+)?$")
    return numeral.sum() > numeral.count() / 2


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
        return stamps / 1000 if options.time_unit == "ms" else stamps
    refuse(cells, array > 1e19, NOT_A_TIME)
    per_second = 1000.0 ** np.searchsorted([1e11, 1e14, 1e17], array, side="right")
    return pl.Series(array / per_second, nan_to_null=True)


def _written_dates(cells: pl.Series, chosen: str | None) -> tuple[pl.Series, str | None]:
    order = chosen if chosen in ORDERS else None
    seconds, patterns = _parse_any(cells, order or "day-first", chosen if chosen and "%" in chosen else None)
    # A date with points has the day first unless it cannot, and any other may have either.
    unread = seconds.null_count() > cells.null_count()
    if not order and re.search(r"%d\W+%m" if unread else r"%d[^.%]+%m", " ".join(patterns - {chosen})):
        other, _ = _parse_any(cells, "month-first")
        if not unread and other.null_count() == cells.null_count():
            remedy = "Say which with --date-format day-first or --date-format month-first."
            refuse(cells, seconds != other, f"may have the day or the month first. {remedy}", AmbiguousCell)
        elif other.null_count() < seconds.null_count():
            seconds, chosen = other, chosen or "month-first"
        else:
            chosen = chosen or "day-first"
    if seconds.null_count() > cells.null_count():
        bad = seconds.is_null() & cells.is_not_null()
        first = cells.filter(bad)[0]
        refuse(cells, bad, NAMED_ZONE if re.search(ZONE_NAME, first) and "GMT" not in first else NOT_A_TIME)
    return seconds, chosen


def _parse_any(cells: pl.Series, order: str, first: str | None = None) -> tuple[pl.Series, set[str]]:
    """A column may mix spellings, so each pass takes the pattern of the first cell that is still unread."""
    seconds = _parse(cells, first) if first else pl.repeat(None, len(cells), dtype=pl.Float64, eager=True)
    patterns: set[str] = set()
    while seconds.null_count() > cells.null_count():
        pattern = pattern_of(cells[(seconds.is_null() & cells.is_not_null()).arg_max() or 0], order)
        if pattern is None or pattern in patterns:
            break
        patterns.add(pattern)
        seconds = seconds.fill_null(_parse(cells, pattern))
    return seconds, patterns


def pattern_of(cell: str, order: str = "day-first") -> str | None:
    """The pattern in which `cell` is written, or None if it is no date."""
    if "%" in cell or len(cell) > LONGEST_TIME:
        return None
    for part, code in PARTS.items():
        cell = re.sub(part, code, cell, count=1)
    codes = iter("dy" if "%B" in cell else "md" if re.match(r"\D*%Y", cell) else ORDERS[order])
    pattern = re.sub(r"\d\d?", lambda _: f"%{next(codes, '?')}", cell)
    fields = sorted(re.findall(r"%([dmy?])", pattern.replace("%B", "%m").replace("%Y", "%y")))
    unknown = re.search(r"\w", re.sub(r"%[.#]?.|T|\b(at|UTC|GMT)\b", "", pattern))
    return None if unknown or fields != ["d", "m", "y"] or re.search(r"%[dm]-%y", pattern) else pattern


def _parse(cells: pl.Series, pattern: str) -> pl.Series:
    try:
        seconds = cells.str.to_datetime(pattern, time_unit="us", strict=False).to_physical().to_numpy() / 1e6
    except pl.exceptions.PolarsError:
        raise BadCell(0, f"'{pattern}' is not a whole date pattern. Correct --date-format.") from None
    return pl.Series(np.where(seconds > YEAR_1000, seconds, np.nan), nan_to_null=True)  # %Y also takes "24"
