"""Columns that are known by what they hold, and the questions to ask where one could reverse the result."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from shlex import quote

import polars as pl

from rlrecsys.core.errors import InputError
from rlrecsys.data.schema import numerals, values
from rlrecsys.data.schema.columns import find, plain, unnamed, words
from rlrecsys.data.schema.events import usual_meaning
from rlrecsys.data.schema.nested import holds_lists
from rlrecsys.data.schema.times import EARLIEST_DATE, pattern_of

TIME_WORDS = {"time", "timestamp", "tstamp", "ts", "datetime", "date", "dt", "at", "when", "epoch", "unix"}
MILLISECONDS = {"ms", "msec", "millis", "milliseconds", "timeframe"}
OTHER_MOMENTS = re.compile(
    "birth|dob|sign.?up|regist|join|since|release|publi|launch|expir|updated|modified|load|ingest|export|ship|"
    "deliver|first|last|previous|next|available"
)
USER_NAME = re.compile(
    r"(user|customer|cust|buyer|shopper|member|client|person|usr)(id|no|nr|key|code|hash|uuid|ref)?"
)
HARMLESS = words(
    "mobile desktop tablet device platform weekend holiday gender sex male female member subscriber premium "
    "logged new first reordered repeat promo promotion discount disc coupon sale organic online verified "
    "feature embedding lat latitude lon lng longitude temp temperature offset zone timezone tz hour day dow "
    "week month year id index step variant group bucket arm test train fold version part shard planted"
)
"""Words in the name of a column of flags or signed numbers that says nothing of what a row means."""
MOST_VALUES = 30
QUESTIONS = {  # and the columns that answer each
    "so its rows of 0 and of 1 would all count as clicks. If 1 is a click, give --column click={0}; if it is "
    "a negative, --column negative={0}; and if neither, --column click=.": ("click", "negative", "rating"),
    "but seems to say what each row is. If so, give --column event={0}; and if not, --column event=.": (
        "click",
        "event",
    ),
    "so its negative rows would count as clicks. If it is what a row is worth, give --column reward={0}; if "
    "only its sign matters, --column quantity={0}; and if neither, "
    "--column quantity=.": ("click", "reward", "rating", "quantity"),
}


def guessed(frame: pl.DataFrame, match: Mapping[str, str], chosen: Mapping[str, str]) -> dict[str, str]:
    """`match`, with the columns that their values give away."""
    match = dict(match)
    free = [column for column in frame.columns if column not in match.values() and not unnamed(column)]
    if "item" not in match and "reference" in free and "item" not in chosen:  # as trivago has it
        match["item"] = "reference"
    items = frame[match["item"]] if "item" in match else None
    if "shown" in match and not chosen.get("shown") and not holds_lists(frame[match["shown"]]):
        del match["shown"]  # such as a count of impressions
    lists = [
        match.get("impression"),
        *(find(name, free) for name in ("shown", "slate", "list", "candidates")),
    ]
    for column in filter(None, lists if "shown" not in match and "shown" not in chosen else ()):
        if holds_lists(frame[column], items):
            match = {ours: theirs for ours, theirs in match.items() if theirs != column} | {"shown": column}
            break
    kind, label = find("type", free), find("label", free) or find("labels", free)
    if kind and "event" not in {*match, *chosen} and any(map(usual_meaning, _few(frame[kind]) or ())):
        match["event"] = kind
    if label and "click" not in {*match, *chosen} and _are_flags(_few(frame[label]), signed=True):
        match["click"] = label
    return match


def time_columns(frame: pl.DataFrame, match: Mapping[str, str]) -> list[str]:
    """Those that may say when a row happened, where none has a usual name: the ones with a clock, if any."""
    free = [c for c in frame.columns if c not in match.values() and not OTHER_MOMENTS.search(c.lower())]
    precision = {column: _precision(frame[column]) for column in free}
    finest = max(precision.values(), default=0)
    if (
        finest < 2
        and "date" in match
        and (plain(match["date"]) == "date" or _precision(frame[match["date"]]))
    ):
        return [match["date"]]
    return [column for column in free if precision[column] == finest > 0]


def is_date(cells: pl.Series) -> bool:
    return _precision(cells) > 0


def _precision(cells: pl.Series) -> int:
    """2 for date-times, 1 for dates, and 0 for anything else."""
    cells = cells.head(values.FIRST_CELLS)
    cells = cells.explode() if cells.dtype == pl.List else cells
    if cells.dtype in (pl.Date, pl.Datetime):
        return 1 + (cells.dtype == pl.Datetime)
    first, named = str(values.without_blanks(cells).first(ignore_nulls=True)), words(cells.name)
    if not re.fullmatch(r"\d+(\.\d+)?", first):
        pattern = pattern_of(re.sub(r" [A-Z]{2,4}T$", "", first))
        return 0 if pattern is None else 1 + ("%M" in pattern)
    if not named & TIME_WORDS:
        return 0
    counter = named & MILLISECONDS and named <= {*TIME_WORDS, *MILLISECONDS, "event", "offset"}
    return 2 if float(first) > EARLIEST_DATE or counter else int(bool(re.fullmatch(r"(19|20)\d{6}", first)))


def refuse_unnamed_user(name: str, unused: Iterable[str]) -> None:
    """Sessions stand for users only where no column may name them."""
    for column in unused:
        if USER_NAME.fullmatch(plain(column)):
            remedy = f"Say so with --column user={quote(column)}, or that it does not with --column user=."
            raise InputError(f"{name}: column '{column}' may name the user. {remedy}")


@dataclass
class Doubts:
    """What the unused columns have held so far, in a log whose rows would all count as clicks."""

    seen: dict[str, set[str] | None] = field(default_factory=dict)  # None if they are many
    signed: dict[str, bool | None] = field(default_factory=dict)  # None if they are not numbers
    traits: dict[str, bool] = field(default_factory=dict)  # whether a flag stays the same for each user

    def note(self, frame: pl.DataFrame, unused: Iterable[str], user: str | None) -> None:
        for column in unused:
            cells = frame[column]
            if unnamed(column) or words(column) & HARMLESS or cells.dtype.is_nested() or not cells.count():
                continue
            if (seen := self.seen.setdefault(column, set())) is not None:
                few = _few(cells)
                self.seen[column] = None if few is None else seen | few
                if user and few and len(few) == 2 and column not in self.traits:
                    pairs, users = frame.select(user, column).n_unique(), frame[user].n_unique()
                    self.traits[column] = pairs == users <= len(frame) / 2
            if self.signed.setdefault(column, False) is False:
                self.signed[column] = numerals.below_zero(cells).any() if _are_numbers(cells) else None

    def ask(self, name: str, settled: set[str]) -> None:
        """`settled` are our names for the columns that were found or that `--column` spoke of."""
        for column, seen in self.seen.items():
            seen = seen if seen and len(seen) > 1 and not self.traits.get(column) else set()
            meanings = [meaning for value in seen if (meaning := usual_meaning(value))]
            applies = (
                _are_flags(seen),
                len(meanings) >= len(seen) / 3 and {"negative", "shown"}.intersection(meanings),
                self.signed.get(column),
            )
            for doubtful, (question, answers) in zip(applies, QUESTIONS.items(), strict=True):
                if doubtful and settled.isdisjoint(answers):
                    raise InputError(
                        f"{name}: column '{column}' is not used, {question.format(quote(column))}"
                    )


def is_flag(cells: pl.Series) -> bool:
    """Whether it holds 0 and 1, and nothing else."""
    few = _few(cells)
    return _are_flags(few) and len(few or ()) > 1


def _few(cells: pl.Series) -> set[str] | None:
    """The distinct values, or None if they are many."""
    cells = cells.explode() if cells.dtype == pl.List else cells
    if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary):
        return None
    if cells.head(values.FIRST_CELLS).n_unique() > MOST_VALUES or len(cells := cells.unique()) > MOST_VALUES:
        return None
    return set(values.labels(cells).drop_nulls())


def _are_flags(labels: set[str] | None, signed: bool = False) -> bool:
    return (
        labels is not None and bool(labels) and labels <= {*values.FLAGS, *(("-1", "-1.0") if signed else ())}
    )


def _are_numbers(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return cells.dtype.is_numeric()
    return values.without_blanks(cells.head(values.FIRST_CELLS)).str.contains(r"^\W*\d[\d\W]*$").all()
