"""Which of several tables are the log, and which describe its items or its users."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from rlrecsys.core.errors import InputError
from rlrecsys.data.io.files import File, Files
from rlrecsys.data.io.sheets import Sheet
from rlrecsys.data.options import DataOptions
from rlrecsys.data.schema import values
from rlrecsys.data.schema.columns import CATALOGUE, LOG, USERS, find, plain
from rlrecsys.data.schema.events import usual_meaning

BESIDE = {"items": CATALOGUE, "users": USERS}
BEHAVIOUR = ("time", "click", "event", "session", "basket")


@dataclass(frozen=True)
class Folder:
    name: str
    log: list[File]
    orders: list[File] = field(default_factory=list)  # who placed each order, where `log` has its lines
    beside: dict[str, Files] = field(default_factory=dict)  # by the option that would name them
    unused: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, found: Files, options: DataOptions) -> Self:
        """Files whose names differ only in numbers are taken to be alike, and the first stands for all."""
        groups: dict[tuple[str, ...], list[File]] = {}
        for file in found.files:
            groups.setdefault((*_labels(file), file.place.suffix), []).append(file)
        if len(groups) == 1:
            return cls(found.name, found.files)
        kinds: dict[str, list[tuple[set[str], list[File]]]] = {}
        for files in groups.values():
            kind, header = _kind(files[0], options)
            kinds.setdefault(kind, []).append((set(map(plain, header)), files))
        joined = "orders" in kinds and "lines" in kinds and "log" not in kinds
        log, orders = kinds.pop("lines" if joined else "log", []), kinds.pop("orders") if joined else []
        if not log:
            return cls(found.name, found.files)
        for tables in kinds.values():  # a part of the log with a misnamed column is for the reader to refuse
            log += (alike := [each for each in tables if _resembles(each[0], log[0][0])])
            tables[:] = [each for each in tables if each not in alike]
        widest = {key: max(kinds[key], key=lambda each: len(each[0]))[1] for key in BESIDE if kinds.get(key)}
        widest = {key: _neighbours(files) for key, files in widest.items()}
        beside = {key: Files(files[0].name, files) for key, files in widest.items()}

        def files_of(tables: list[tuple[set[str], list[File]]]) -> list[File]:
            return sorted((file for _, files in tables for file in files), key=lambda file: file.name)

        used = {file.name for files in (files_of(log + orders), *widest.values()) for file in files}
        unused = [file.name for file in found.files if file.name not in used]
        return cls(found.name, files_of(log), files_of(orders), beside, unused)

    def sheets(self, options: DataOptions) -> Iterator[Sheet]:
        if self.orders:
            yield Sheet.of(self.name, self._lines_with_orders(options))
            return
        events = self._events() if "event" not in options.columns else {}
        for file in self.log:
            for sheet in file.sheets(LOG, options):
                if events and "event" not in LOG.match(sheet.frame.columns, options.columns):
                    sheet = replace(sheet, frame=sheet.frame.with_columns(event=pl.lit(events[file.name])))
                yield sheet

    def _events(self) -> dict[str, str]:
        """The event of each file, where the names of the files or of their folders tell several apart."""
        for labels in zip(*map(_labels, self.log), strict=True):
            shared = set.intersection(*(set(label.split("_")) for label in labels))
            own = {label: [word for word in label.split("_") if word not in shared] for label in labels}
            meanings = {usual_meaning(name) for words in own.values() for name in ("_".join(words), *words)}
            if meanings - {None, "ignore"}:
                names = (label if usual_meaning(label) else "_".join(own[label]) or label for label in labels)
                return {file.name: name for file, name in zip(self.log, names, strict=True)}
        return {}

    def _lines_with_orders(self, options: DataOptions) -> pl.DataFrame:
        orders, lines = (_by_basket(Files(self.name, files), options) for files in (self.orders, self.log))
        number, wait = (find(name, orders.columns) for name in ("order_number", "days_since_prior_order"))
        if number and wait:  # Instacart's time counts from each user's first order
            days = pl.col(wait).cast(pl.Float64, strict=False).fill_nan(0).fill_null(0).cum_sum()
            user = LOG.match(orders.columns, options.columns)["user"]
            orders = orders.sort(pl.col(number).cast(pl.Float64, strict=False), maintain_order=True)
            orders = orders.with_columns(time=days.over(user).cast(pl.Int32).cast(pl.Date))
        key = orders.columns[0]
        rows = orders.join(lines, left_on=key, right_on=lines.columns[0], maintain_order="left_right")
        if rows.is_empty():
            raise InputError(
                f"{self.name}: no {key} of the orders is in the files of products. Write ids alike."
            )
        return rows


def _neighbours(files: list[File]) -> list[File]:
    """Those beside the first, or in partitions. Another folder has another version of the table."""
    return [f for f in files if f.place.parent == files[0].place.parent or "=" in f.place.parent.name]


def _resembles(header: set[str], log: set[str]) -> bool:
    return (len(header) > 1 and header <= log) or (len(header) == len(log) > 2 and len(header - log) == 1)


def _by_basket(files: Files, options: DataOptions) -> pl.DataFrame:
    """All their rows, with the id of the order first and as text."""
    frames, first = [], None
    for frame in (sheet.frame for sheet in files.sheets(LOG, options)):
        key = LOG.match(frame.columns, options.columns)["basket"]
        first = first or key
        frames.append(frame.drop(key).insert_column(0, values.text(values.ids(frame[key])).alias(first)))
    return pl.concat(frames, how="diagonal_relaxed")


def _labels(file: File) -> tuple[str, str]:
    """The words of the file's name and of its folder's, less numbers, hashes and partitions."""
    names = file.place.name.partition(".")[0], re.sub(r".*=.*", "", file.place.parent.name)
    words = (re.findall(r"(?<![^\W_])([^\W\d_]+)\d*(?![^\W_])", name.lower()) for name in names)
    own, folder = ("_".join(each) for each in words)
    return own, folder


def _kind(file: File, options: DataOptions) -> tuple[str, list[str]]:
    """What the table is, and its header."""
    header, failure = [], None
    try:
        header = next(file.sheets(LOG, options)).frame.columns
    except InputError as error:  # a catalogue without a header may not read as a log
        failure = error
    match = LOG.match(header, options.columns)
    # A catalogue may name each item's seller or author, and under `--column user=` no log need name anyone.
    named = re.fullmatch(f"({CATALOGUE.usual_files})(s|ue)?", _labels(file)[0])
    doubtful = named or options.columns.get("user") == ""
    if LOG.fits(header, options.columns) and not (doubtful and match.keys().isdisjoint(BEHAVIOUR)):
        return "log", header
    if "basket" in match and match.keys() & {"user", "item"}:
        return "orders" if "user" in match else "lines", header
    for key, layout in BESIDE.items():
        frame = next(file.sheets(layout, options)).frame
        own = layout.match(frame.columns, options.columns).get(layout.required[0])
        keyed = own and (plain(own) != "id" or re.search(layout.usual_files, file.place.name.lower()))
        if own and keyed and not frame[own].drop_nulls().is_duplicated().any():
            return key, frame.columns
    if failure:
        raise failure
    return "log" if LOG.fits(header, options.columns) else "other", header
