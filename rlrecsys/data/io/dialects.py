"""Which line of a text file is its header, and what separates the cells."""

import csv
from collections.abc import Iterator
from typing import NamedTuple

from rlrecsys.data.options import DataOptions
from rlrecsys.data.schema.columns import CATALOGUE, LOG, USERS, TableLayout

SEPARATORS = (",", "\t", ";", "::", "|")
UNIT_SEPARATOR = "\x1f"  # stands in for separators of several bytes, which parsers do not take
LONGEST_HEADER = 1 << 17  # bytes; what `csv` takes in one field

_RATINGS = "user item rating time"
_GENRES = (
    "unknown action adventure animation children comedy crime documentary drama fantasy "
    "film_noir horror musical mystery romance sci_fi thriller war western"
)
MOVIELENS_HEADERS = {  # its published files have none
    (LOG, "\t"): _RATINGS,
    (LOG, "::"): _RATINGS,
    (CATALOGUE, "::"): "item title genres",
    (CATALOGUE, "|"): f"item title release_date video_release_date url {_GENRES}",
    (USERS, "::"): "user gender age occupation_code zip_code",
    (USERS, "|"): "user age gender occupation zip_code",
}


class HeaderCandidate(NamedTuple):
    """A line, were it the header."""

    separator: str
    number: int  # of the lines above the data
    fields: list[str]

    @property
    def names(self) -> int:
        return sum(map(bool, self.fields))

    def displaces(self, above: "HeaderCandidate") -> bool:
        """A title such as `Product`, or a note such as `Product,All`, may look like a header too."""
        alike = above.names == 1 or self.separator == above.separator
        return alike and self.names > above.names and not any(name[:1].isdigit() for name in self.fields)


def find_header(lines: list[str], layout: TableLayout, options: DataOptions) -> HeaderCandidate:
    separators = (options.separator,) if options.separator else SEPARATORS

    def readings(lines: list[str]) -> Iterator[HeaderCandidate]:
        return (
            HeaderCandidate(s, n, _fields(line, s)) for n, line in enumerate(lines, 1) for s in separators
        )

    def fits(reading: HeaderCandidate) -> bool:
        return layout.match(reading.fields, options.columns).keys() >= set(layout.required)

    fitting = filter(fits, readings(lines))
    if first := next(fitting, None):
        return first if first.names > 2 else next((r for r in fitting if r.displaces(first)), first)
    widest = max(readings(lines[:5]), key=lambda reading: len(reading.fields))
    separator, number, fields = widest
    published = MOVIELENS_HEADERS.get((layout, separator), "").split()
    if len(published) == len(fields) and fields[0].isdigit() and (layout != LOG or _is_rating(fields)):
        return HeaderCandidate(separator, number - 1, published)
    return widest


def _is_rating(fields: list[str]) -> bool:
    return fields[1].isdigit() and len(fields[2]) <= 3 and fields[3].isdigit() and len(fields[3]) >= 9


def _fields(line: str, separator: str) -> list[str]:
    line = line[:LONGEST_HEADER].replace(separator, UNIT_SEPARATOR).rstrip("\r\n")
    fields = next(csv.reader([line], delimiter=UNIT_SEPARATOR, skipinitialspace=True), [])
    return [field.replace(UNIT_SEPARATOR, separator).strip() for field in fields]
