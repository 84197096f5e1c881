"""Rows of a text file that hold no data: rules, repeated headers, and totals or notes below the table."""

import re
from dataclasses import replace

import polars as pl

from rlrecsys.core.errors import InputError
from rlrecsys.data.io.sheets import Sheet
from rlrecsys.data.options import DataOptions
from rlrecsys.data.schema.columns import plain, unnamed

TOTAL = re.compile(
    r"(?i)(grand |sub)?(totals?|sum|total (general|général)|totaal|totale|somme|summ[ae]|gesamt\w*|ergebnis"
    r"|итого|合计|总计|合計) ?:?"
)
RULE = re.compile(r"[-=+:]{2,}")
FOOTER_ROWS = 20


def without_headers(sheet: Sheet) -> Sheet:
    """Blank in place of a rule below the header, and of the header where files were joined end to end."""
    frame = sheet.frame
    named = [column for column in frame.columns if not unnamed(column)] or frame.columns
    cases = {spelt for name in named for spelt in (name, name.lower(), name.upper(), name.title())}
    again = frame[named[0]].is_in([*cases, f"\ufeff{named[0]}", f'\ufeff"{named[0]}"']).arg_true()
    if len(again) and len(named) > 1:  # so that an event called `click` starts no loop over all rows
        again = again.filter(frame[named[-1]][again].is_in(list(cases)))
    header, blank = list(map(plain, named)), []
    for row in again:
        cells = [plain(frame[row, column] or "") for column in named]
        if cells == header:
            blank.append(row)
        elif sorted(cells) == sorted(header):
            remedy = "Keep the files that were joined here apart, and name their folder."
            raise InputError(f"{sheet.name}: row {sheet.numbers[row]} is a header in another order. {remedy}")
    top = [cell for cell in frame.row(0) if cell] if len(frame) else []
    if top and all(map(RULE.fullmatch, top)):
        blank.append(0)
    if not blank:
        return sheet
    return replace(sheet, frame=frame.select(pl.when(~pl.row_index().is_in(blank)).then(pl.all())))


def without_footer(sheet: Sheet, options: DataOptions) -> Sheet:
    """`sheet` is the last of its file, and holds text. Since an id may be any text, the user decides."""
    frame, first = sheet.frame, None
    for row in reversed(range(len(frame) if options.footer != "keep" else 0)[-FOOTER_ROWS:]):
        filled = [(column, cell) for column, cell in frame.row(row, named=True).items() if cell]
        if filled:
            (column, label), *others = filled
            if not _is_footer(label, [cell for _, cell in others], frame[column][:row], frame.width):
                break
            first = row, label
    if first is None:
        return sheet
    row, label = first
    if options.footer == "skip":
        return Sheet(sheet.name, frame[:row], sheet.numbers[:row])
    raise InputError(
        f"{sheet.name}: row {sheet.numbers[row]}: '{label[:60]}' may be a total or a note below the table, "
        "or one of its rows. Say which with --set data.footer=skip or --set data.footer=keep."
    )


def _is_footer(label: str, others: list[str], above: pl.Series, width: int) -> bool:
    """A word for a total beside figures alone, or one cell that is unlike most above it."""
    if TOTAL.fullmatch(label):
        return not re.search(r"[^\W\d]{2}", " ".join(others)) and not (above == label).any()
    if others or width == 1 or not above.count():
        return False
    spaced = above.str.contains(" ", literal=True).sum() > above.count() / 2
    return not re.search(r"\w", label) or (" " in label and not spaced)
