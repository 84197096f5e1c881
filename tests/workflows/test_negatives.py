"""Negatives from the log to the lists, and a frame in place of a file."""

import json

import polars as pl
import pytest
from typer.testing import CliRunner

import rlrecsys
from rlrecsys.cli import app
from rlrecsys.data.options import without_password
from tests.data.logs import likes
from tests.quick import quick_settings

BAD = 999
DISLIKES = pl.select(
    user=pl.int_range(50), item=BAD, time=1_700_000_030 + 7_000 * pl.int_range(50), event=pl.lit("dislike")
)
LOG = pl.concat([likes().with_columns(event=pl.lit("like")), DISLIKES], how="vertical_relaxed")


@pytest.mark.parametrize("algo", ["popular", "click-greedy", "ease", "item-knn", "mdp", "rlrbm"])
def test_what_most_dislike_is_in_nobodys_list(tmp_path, algo):
    results = rlrecsys.train(LOG, tmp_path / "run", algo=algo, settings=quick_settings(algo, learning=False))
    assert (results.data["clicks"], results.data["negatives"]) == (300, 50)
    run = rlrecsys.load(tmp_path / "run")
    lists = run.recommend(users=[*range(60), "new"], k=31)
    assert BAD not in lists["item"]
    assert lists.group_by("user").len()["len"].min() == 25

    history = pl.DataFrame(
        {"user": "ann", "item": [100, 101.0], "event": ["like", "thumbs_down"]}, strict=False
    )
    assert set(run.recommend(history, k=31, exclude=["102.0"])["item"]) == set(range(103, 130))


def test_train_says_what_it_understood_before_it_fits(tmp_path, monkeypatch):
    def stop(*given):
        raise SystemExit(7)

    LOG.with_columns(pl.col("event").replace("dislike", "meh")).write_csv(tmp_path / "log.csv")
    monkeypatch.setattr("rlrecsys.workflows.train.solve", stop)
    arguments = [
        "train",
        str(tmp_path / "log.csv"),
        "--event",
        "meh=negative",
        "--out",
        str(tmp_path / "run"),
    ]
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 7
    assert "meh: 50 rows, negative" in result.stdout


def test_a_run_records_neither_a_frame_nor_a_password(tmp_path):
    rlrecsys.train(
        LOG.to_pandas(), tmp_path / "run", algo="popular", settings=quick_settings("popular", learning=False)
    )
    assert json.loads((tmp_path / "run" / "config.json").read_text())["log"] == "the table"
    assert (
        without_password("postgresql://ann:p@ss@db/shop?password=x")
        == "postgresql://ann:***@db/shop?password=***"
    )
