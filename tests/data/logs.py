"""Tiny logs, and steps in a form that a test can spell out."""

import polars as pl
import torch
from hypothesis import settings

from rlrecsys.data.dataset import load_dataset
from rlrecsys.data.options import DataOptions

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def cells(text: str) -> pl.DataFrame:
    """A table of text, written with spaces between cells, `/` between rows and `.` for a blank."""
    header, *rows = (row.split() for row in text.replace(" / ", "\n").strip().splitlines())
    rows = [[None if cell == "." else cell for cell in row] for row in rows]
    return pl.DataFrame(rows, schema=dict.fromkeys(header, pl.String), orient="row")


def load(log, **options):
    return load_dataset(cells(log) if isinstance(log, str) and " " in log else log, DataOptions(**options))


def spelt(sequences, items) -> list[str]:
    """Each user's steps: `[a B]` is a list in which b was clicked, `C` was consumed, `|` ends a visit."""
    users = [[] for _ in range(sequences.user_count)]
    for step, user in enumerate(sequences.step_users):
        rows = range(*sequences.row_offsets[step : step + 2])
        names = [str(items[int(sequences.items[row])]) for row in rows]
        text = " ".join(n.upper() if sequences.clicks[row] else n for row, n in zip(rows, names, strict=True))
        text = f"[{text}]" if sequences.positions[rows[0]] >= 0 else text
        users[user].append(text + (" |" if sequences.ends[step] else ""))
    return [" ".join(steps) for steps in users]


def steps_of(dataset) -> list[str]:
    return spelt(dataset.sequences, dataset.encoder.items)


def assert_same_sequences(first, second):
    for name in first.__dataclass_fields__:
        assert torch.equal(getattr(first, name), getattr(second, name)), name


def likes(users: int = 60) -> pl.DataFrame:
    """Each user takes five of 30 items, one a day."""
    row = pl.int_range(5 * users)
    user, day = row // 5, row % 5
    return pl.select(
        user=user, item=100 + (7 * user + day) % 30, time=1_700_000_000 + 86_400 * day + 60 * user
    )
