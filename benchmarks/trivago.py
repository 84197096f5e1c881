"""The user model on trivago's shown lists: python benchmarks/trivago.py trivago_val_100k.parquet

The file is in the layout of the RecSys Challenge 2019. A clickout is a list with one click, and any other
action on an item counts as consuming it outside a list.
"""

import sys

import polars as pl

from rlrecsys.cli.printing import show_comparison
from rlrecsys.data.dataset import load_dataset
from rlrecsys.evaluation.fidelity import fidelity
from rlrecsys.models.user.config import UserModelConfig
from rlrecsys.models.user.fitting import fit_user_model


def as_log(actions: pl.DataFrame) -> pl.DataFrame:
    actions = actions.rename(
        {"user_id": "user", "session_id": "session", "timestamp": "time"}
    ).with_row_index("row")
    lists = (
        actions.filter(action_type="clickout item")
        .with_columns(item=pl.col("impressions").str.split("|"), impression="row")
        .explode("item")
        .with_columns(
            position=pl.int_range(pl.len()).over("row"), click=pl.col("item") == pl.col("reference")
        )
    )
    others = (
        actions.filter(pl.col("action_type").str.contains("item"), pl.col("action_type") != "clickout item")
        .filter(
            pl.col("reference").ne_missing(pl.col("reference").shift())
            | (pl.col("session") != pl.col("session").shift())
        )
        .with_columns(item="reference", click=True)
    )
    log = pl.concat([lists, others], how="diagonal").sort("row", maintain_order=True)
    return log.select("user", "session", "time", "impression", "position", "item", "click")


if __name__ == "__main__":
    log = as_log(pl.read_parquet(sys.argv[1]))
    for name, rows in {"Lists alone": log.drop_nulls("impression"), "With other actions": log}.items():
        dataset = load_dataset(rows)
        for seed in range(3):
            print(f"\n{name}, seed {seed}")
            show_comparison(fidelity(fit_user_model(dataset, UserModelConfig(), seed), dataset)["choices"])
