"""From a file's own column names to ours."""

import re
from dataclasses import dataclass, field, replace

import polars as pl

from rlrecsys.core.errors import InputError
from rlrecsys.data.io.sheets import Sheet
from rlrecsys.data.options import DataOptions
from rlrecsys.data.schema.columns import LOG, OUTSIDE_LOG, TableLayout, find, find_day, unnamed

TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:[\d.]+)?( [AP]M)?")


@dataclass
class Header:
    """What the sheets so far have called their columns."""

    layout: TableLayout
    options: DataOptions
    training: bool
    columns: dict[str, str] = field(default_factory=dict)  # our name to the file's
    used: dict[str, bool] = field(default_factory=dict)  # by the file's name

    @property
    def unused(self) -> list[str]:
        return [column for column, used in self.used.items() if not used]

    def renamed(self, sheet: Sheet) -> Sheet:
        """Under our names, and without blank rows. All other columns of a catalogue are features."""
        frame, layout = sheet.frame, self.layout
        match = self._match(sheet)
        if "time" in match and (day := _day_of(frame, match["time"])):
            clock = pl.col(match["time"]).cast(pl.String)
            moment = (pl.col(day).cast(pl.String) + " ").fill_null("") + clock
            frame = frame.with_columns(moment.alias(match["time"])).drop({day} - {*match.values()})
        self.columns |= match
        self.used |= {c: self.used.get(c, False) or c in match.values() for c in frame.columns}
        taken = {*match.values(), *match, *layout.optional}
        features = {} if layout == LOG else {c: c for c in frame.columns if c not in taken and not unnamed(c)}
        cells = pl.DataFrame({ours: frame[theirs] for ours, theirs in (match | features).items()})
        sheet = replace(sheet, frame=cells)
        if not cells[layout.required[0]].has_nulls():
            return sheet
        return sheet.where(cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series().to_numpy())

    def _match(self, sheet: Sheet) -> dict[str, str]:
        layout, chosen, header = self.layout, self.options.columns, sheet.frame.columns
        context = self.options.context if layout == LOG else ()
        match = layout.match(header, chosen, context)
        beside = {"item": self.options.items, "user": self.options.users}  # the name may be that table's
        for ours, theirs in chosen.items() if self.training and layout == LOG else ():
            elsewhere = ours in OUTSIDE_LOG or (ours in match and beside.get(ours))
            if theirs and not elsewhere and not find(theirs, header):
                raise _missing(sheet, theirs, f"Correct --column {ours}={theirs}.")
        for name in (*layout.required, *(context if self.training else ())):
            if name in match:
                continue
            remedy = f"Name it with --column {name}=NAME"
            if name in layout.required:
                raise _missing(sheet, name, f"{remedy}, or give --separator if the header was split wrongly.")
            raise _missing(sheet, name, f"{remedy}." if name in layout.optional else "Correct --context.")
        return match


def _day_of(frame: pl.DataFrame, time: str) -> str | None:
    """The column of dates, if that of times holds the time of day alone."""
    day = find_day(frame.columns)
    if day is None or day == time:
        return None
    return day if TIME_OF_DAY.fullmatch(str(frame[time].first(ignore_nulls=True))) else None


def _missing(sheet: Sheet, name: str, remedy: str) -> InputError:
    listed = ", ".join(f"'{column[:40]}'" for column in sheet.frame.columns[:30]) or "none"
    return InputError(f"{sheet.name}: no column '{name}' (its columns: {listed}). {remedy}")
