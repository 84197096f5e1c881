"""The layouts of public data sets that have no header."""

import re

import polars as pl
from pydantic import StrictInt, TypeAdapter, ValidationError

from rlrecsys.core.errors import InputError
from rlrecsys.data.schema.columns import CATALOGUE, LOG, USERS, TableLayout

_RATING = r"\d+ \d+ [\d.]{1,3} \d{9,}$", "user item rating time"
_GENRES = (
    "unknown action adventure animation children comedy crime documentary drama fantasy "
    "film_noir horror musical mystery romance sci_fi thriller war western"
)
HEADERS = [  # layout, separator, how a row begins, and its columns
    (LOG, "\t", *_RATING),  # MovieLens
    (LOG, "::", *_RATING),
    (CATALOGUE, "::", r"\d+ ", "item title genres"),
    (CATALOGUE, "|", r"\d+ ", f"item title release_date video_release_date url {_GENRES}"),
    (USERS, "::", r"\d+ ", "user gender age occupation_code zip_code"),
    (USERS, "|", r"\d+ ", "user age gender occupation zip_code"),
    (LOG, "\t", r"\d+ \w+ \d+[/-].*-[01]$", "impression user time history impressions"),  # MIND
    (
        CATALOGUE,
        "\t",
        r"N\d+ ",
        "item category subcategory title abstract url title_entities abstract_entities",
    ),
    (LOG, ",", r"\d+ \d{4}-\S+Z \d+ \w+$", "session time item category"),  # Yoochoose
    (LOG, ",", r"\d+ \d{4}-\S+Z \d+ \d+ \d+$", "session time item price quantity"),
    (LOG, ",", r"\d+ \d+ \d+ (pv|buy|cart|fav) \d+$", "user item category event time"),  # Taobao
    (LOG, ",", r"A\w+ \w{10} [1-5]\.0 \d{9,}$", "user item rating time"),  # Amazon reviews
    (LOG, ",", r"\w{10} A\w+ [1-5]\.0 \d{9,}$", "item user rating time"),
]
SEQUENCES = re.compile(rb"\d+( \d+)+ *\n")
KEYED = re.compile(rb'\s*\{\s*("[^"]*"\s*:\s*\[\s*\[|"\d+"\s*:\s*\[)')
"""JSON of the form `{user: [[item, ...], ...]}`, oldest basket first, or `{item: [attribute, ...]}`."""


def published_header(layout: TableLayout, separator: str, cells: list[str]) -> list[str] | None:
    """The columns of a file whose first row holds `cells`."""
    cells = cells if cells[-1:] != [""] else cells[:-1]  # a separator may end each row
    for *kind, start, header in HEADERS:
        if (
            kind == [layout, separator]
            and len(header.split()) == len(cells)
            and re.match(start, " ".join(cells))
        ):
            return header.split()
    return None


def has_sequences(block: bytes) -> bool:
    """Whether each line is a user and then their items in order. Lines of one length are a table."""
    lines = block.split(b"\n", 1000)[:1000] if SEQUENCES.match(block) else []
    return len({len(line.split()) for line in lines} - {0}) > 1


def sequences(block: bytes) -> pl.DataFrame:
    ids = pl.Series(block.decode().splitlines()).str.extract_all(r"\S+")
    return pl.DataFrame({"user": ids.list.first(), "item": ids.list.slice(1)})


def keyed_lists(name: str, content: bytes, layout: TableLayout) -> pl.DataFrame:
    """The JSON of `KEYED` as rows."""
    try:
        if layout == CATALOGUE:
            items = TypeAdapter(dict[str, list[StrictInt | str]]).validate_json(content)
            return pl.DataFrame({"item": list(items), "attributes": [[*map(str, a)] for a in items.values()]})
        users = TypeAdapter(dict[str, list[list[StrictInt | str]]]).validate_json(content)
    except ValidationError as error:
        first = error.errors()[0]
        place = f"{layout.required[0]} '{first['loc'][0]}'" if first["loc"] else first["msg"]
        expected = "a list of baskets, each a list of item ids" if layout == LOG else "a list of attributes"
        raise InputError(f"{name}: {place}: expected {expected}.") from None
    rows = [
        (user, number, str(item))
        for user, baskets in users.items()
        for number, basket in enumerate(baskets)
        for item in basket
    ]
    return pl.DataFrame(rows, {"user": pl.String, "basket": pl.Int64, "item": pl.String}, orient="row")
