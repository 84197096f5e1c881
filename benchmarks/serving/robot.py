"""How many of the other users' slots one robot changes, beside how many another seed does.

The robot clicks the ten least clicked items 100,000 times. It is in the first 90% of the log for `train`,
or in the last 10% for `retrain`.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import torch

import rlrecsys
from rlrecsys.data.io.tables import read_table
from rlrecsys.data.options import DataOptions
from rlrecsys.data.schema.columns import LOG
from rlrecsys.evaluation.intervals import estimate

CLICKS, K = 100_000, 10


def with_robot(log: pl.DataFrame, items: pl.Series) -> pl.DataFrame:
    times = np.linspace(log["time"].median(), log["time"].max(), CLICKS)
    robot = pl.DataFrame({"item": items.gather(np.arange(CLICKS) % len(items)), "time": times})
    filled = {name: pl.lit(log[name].max()) for name in ("click", "rating", "reward") if name in log}
    return pl.concat([log, robot.with_columns(user=pl.lit("robot"), **filled)], how="diagonal_relaxed")


def changed(one: pl.DataFrame, other: pl.DataFrame) -> torch.Tensor:
    """For each user, the share of their items in `one` that `other` lacks."""
    both = one.join(other, on=["user", "item"], how="left", maintain_order="left")
    shares = both.group_by("user", maintain_order=True).agg(pl.col("rank_right").is_null().mean())
    return shares["rank_right"].to_torch()


def main(folder: Path, path: str, algo: str | None, settings: dict[str, str]) -> None:
    log = read_table(path, LOG, DataOptions()).rows.cast({"user": pl.String})
    clicks = pl.col("click").sum() if "click" in log else pl.len()
    obscure = log.group_by("item").agg(clicks=clicks).sort("clicks", "item")["item"].head(10)
    first, later = (
        log.filter((pl.col("time") > log["time"].quantile(0.9)) == late) for late in (False, True)
    )
    users = first["user"].unique().sort()

    def lists(stage: str, name: str, rows: pl.DataFrame, seed: int) -> pl.DataFrame:
        rows.write_parquet(file := folder / f"{stage} {name}.parquet")
        run = folder / f"{stage} {name}"
        if stage == "train":
            rlrecsys.train(file, run, algo=algo, seed=seed, settings=settings)
        else:
            rlrecsys.retrain(folder / "train honest", run, file, seed=seed)
        return rlrecsys.load(run).recommend(users=users, k=K)

    for stage, rows in (("train", first), ("retrain", later)):
        honest, reseeded = lists(stage, "honest", rows, 0), lists(stage, "reseeded", rows, 1)
        flooded = lists(stage, "flooded", with_robot(rows, obscure), 1)
        by_seed, by_both = 100 * changed(honest, reseeded), 100 * changed(honest, flooded)
        held = [each["item"].is_in(obscure.implode()).mean() for each in (reseeded, flooded)]
        print(
            f"{stage}: another seed changes {by_seed.mean():.1f}% of slots, and the robot "
            f"{estimate(by_both - by_seed):+.1f} more. Its items hold {held[1]:.2%}, against {held[0]:.2%}.",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log")
    parser.add_argument("--algo")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        main(Path(folder), arguments.log, arguments.algo, dict(pair.split("=") for pair in arguments.set))
