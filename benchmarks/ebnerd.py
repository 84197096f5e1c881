"""EB-NeRD as a chain of front and article pages: python benchmarks/ebnerd.py behaviors.parquet RUN

The data is Ekstra Bladet's (Kruse et al. 2024), from recsys.eb.dk. This shows that such a log trains and
answers for each page. It measures nothing.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

import rlrecsys


def as_log(behaviours: pl.DataFrame) -> pl.DataFrame:
    """The order of the articles in view is shuffled, so there is no position."""
    return behaviours.explode("article_ids_inview").select(
        user="user_id",
        session="session_id",
        time="impression_time",
        impression="impression_id",
        page=pl.when(pl.col("article_id").is_null()).then(pl.lit("front")).otherwise(pl.lit("article")),
        item="article_ids_inview",
        click=pl.col("article_ids_clicked").list.contains(pl.col("article_ids_inview")),
    )


if __name__ == "__main__":
    log, run = as_log(pl.read_parquet(sys.argv[1])), sys.argv[2]
    with TemporaryDirectory() as folder:
        log.write_parquet(Path(folder) / "log.parquet")
        settings = {"agent.steps": 30_000, "simulator.judge_slates": 4000}
        print(rlrecsys.train(Path(folder) / "log.parquet", run, algo="deepchain", settings=settings).verdict)
    policy = rlrecsys.load(run)
    for page, size in policy.policy.spec.pages.items():
        print(page, policy.recommend(k=size, users=log["user"][:1], page=page)["item"].to_list())
