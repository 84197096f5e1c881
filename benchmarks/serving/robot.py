"""How many of the other users' slots one robot changes, beside how many another seed does.

The robot clicks the ten least clicked items 100,000 times. It is in the first 90% of the log for `train`,
or in the last 10% for `retrain`.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import rlrecsys
from rlrecsys.data.io.tables import read_table
from rlrecsys.data.options import DataOptions
from rlrecsys.data.schema.columns import LOG

CLICKS, K, SEEDS = 100_000, 10, range(3)


def with_robot(log: pl.DataFrame, items: pl.Series) -> pl.DataFrame:
    times = np.linspace(log["time"].median(), log["time"].max(), CLICKS)
    robot = pl.DataFrame({"item": items.gather(np.arange(CLICKS) % len(items)), "time": times})
    filled = {name: pl.lit(log[name].max()) for name in ("click", "rating", "reward") if name in log}
    return pl.concat([log, robot.with_columns(user=pl.lit("robot"), **filled)], how="diagonal_relaxed")


def changed(one: pl.DataFrame, other: pl.DataFrame) -> float:
    """The percentage of the users' items in `one` that `other` lacks."""
    return 100 * len(one.join(other, on=["user", "item"], how="anti")) / len(one)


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
        run = folder / f"{stage} {name} {seed}"
        if stage == "train":
            rlrecsys.train(file, run, algo=algo, seed=seed, settings=settings)
        else:
            rlrecsys.retrain(folder / "train honest 0", run, file, seed=seed)
        return rlrecsys.load(run).recommend(users=users, k=K)

    for stage, rows in (("train", first), ("retrain", later)):
        honest = [lists(stage, "honest", rows, seed) for seed in SEEDS]
        flooded = [lists(stage, "flooded", with_robot(rows, obscure), seed) for seed in SEEDS]
        by_seed, by_both = (
            np.array([np.mean([changed(honest[i], runs[j]) for i in SEEDS if i != j]) for j in SEEDS])
            for runs in (honest, flooded)
        )
        more = by_both - by_seed
        held = [pl.concat(runs)["item"].is_in(obscure.implode()).mean() for runs in (flooded, honest)]
        print(
            f"{stage}: another seed changes {by_seed.mean():.1f}% of slots, and the robot {more.mean():+.1f} "
            f"more ({more.min():+.1f} to {more.max():+.1f}). Its items: {held[0]:.2%}, from {held[1]:.2%}.",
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
