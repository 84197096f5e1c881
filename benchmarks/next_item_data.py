"""The public next-item sets, as logs whose held-out steps are those of the published protocols."""

from dataclasses import replace
from pathlib import Path

import polars as pl
import torch

from rlrecsys.data.dataset import Dataset, Part, load_dataset
from rlrecsys.data.options import DataOptions


def sequences(path: Path) -> pl.DataFrame:
    """A line is a user and their items. Ids are hashed and users shuffled, as the file's order leaks."""
    lines = pl.Series(path.read_text().splitlines()).shuffle(seed=0).str.split(" ")
    rows = pl.DataFrame({"user": lines.list.first(), "item": lines.list.slice(1)}).explode("item")
    return rows.select(pl.all().hash(0).cast(pl.String))


def movielens(path: Path) -> pl.DataFrame:
    names = ["user", "item", "rating", "time"]
    return pl.read_csv(path, separator="\t", has_header=False, new_columns=names).drop("rating")


def yoochoose(folder: Path) -> Dataset:
    """The last tenth of the training sessions validates. Each test click but a session's first is scored."""
    train, test = (
        pl.read_csv(folder / name, separator="\t", new_columns=["user", "item", "time"])
        for name in ("train_full.txt", "test.txt")
    )
    dataset = load_dataset(pl.concat([train, test]), DataOptions(held_out=0))
    log = dataset.sequences
    tested = dataset.users.is_in(test["user"].implode()).to_torch()[log.step_users]
    began = log.times[log.step_offsets[log.step_users]]
    late = began > began[~tested].quantile(0.9)
    return replace(dataset, parts=torch.where(tested, Part.TEST, late.long()))


def load(name: str, path: Path) -> Dataset:
    if name == "yoochoose":
        return yoochoose(path)
    return load_dataset(
        movielens(path) if name == "movielens" else sequences(path), DataOptions(split="last")
    )
