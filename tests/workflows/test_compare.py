import polars as pl
import pytest
from typer.testing import CliRunner

import rlrecsys
from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.cli import app
from rlrecsys.recommenders.next_item.policy import NextItemRanker
from tests.baskets.shops import SMALL_GROCER
from tests.next_item.logs import rings
from tests.quick import SMALL_AGENT, SMALL_MODEL


@pytest.fixture
def log(tmp_path):
    """Every third user ends by going back to their first item."""
    walks = rings()
    back = walks.filter(pl.col("user") % 3 == 0).group_by("user").first()
    pl.concat([walks, back.with_columns(pl.col("time") + 600)]).write_csv(tmp_path / "log.csv")
    return tmp_path / "log.csv"


def test_the_leaderboard_has_every_method_in_order_with_repeats_apart(log, tmp_path):
    options = ["--algo", "mf,sequential-rules", "-k", "1", "-k", "5", "--split", "last"]
    printed = CliRunner().invoke(app, ["compare", str(log), "--out", str(tmp_path / "run"), *options])
    assert "paired gain" in printed.output
    tables = rlrecsys.evaluate(tmp_path / "run").comparisons
    board, details = tables["ranking"], tables["details"].rows
    assert set(board.rows) == {"mf", "sequential-rules", "session-knn", "click-greedy", "popular", "random"}
    assert sorted(board.rows, key=lambda name: -board.rows[name]["NDCG@1"].mean) == list(board.rows)
    assert {"MRR@5", "recall@1"} <= set(board.metrics)
    assert board.gains["popular"].below_zero
    greedy = details["click-greedy"]
    assert greedy["new"].mean > 0.9 > 0.1 > greedy["repeated"].mean
    assert greedy["coverage"].mean > 0.9 > 0.3 > details["popular"]["coverage"].mean
    assert greedy["fit, s"].mean > details["popular"]["fit, s"].mean
    assert "Leaderboard" in (tmp_path / "run" / "report.html").read_text()


def test_the_winner_is_the_run_and_a_method_that_refuses_the_log_is_named(log, tmp_path, monkeypatch):
    monkeypatch.setattr(NextItemRanker, "act", ShippedPolicy.act)
    settings = {"data.split": "last", "agent.user-knn.similarity": "pearson", "agent.decay": 0.0}
    algo = ["mf", "sequential-rules", "user-knn"]
    results = rlrecsys.compare(log, tmp_path / "run", algo=algo, settings=settings)
    assert results.verdict.startswith("sequential-rules wins on validation")
    assert "Left out user-knn: pearson compares ratings" in results.verdict
    assert rlrecsys.load(tmp_path / "run").policy.config.decay == 0


@pytest.mark.parametrize(("algo", "message"), [("eas,mf", "did you mean 'ease'"), ("mf,r4ba", "is not for")])
def test_a_bad_list_is_refused_before_anything_is_fitted(algo, message, tmp_path):
    with pytest.raises(rlrecsys.InputError, match=message):
        rlrecsys.compare("absent.csv", tmp_path / "run", algo=algo)


def test_baskets(tmp_path):
    rlrecsys.simulate(SMALL_GROCER, tmp_path / "log.csv", visits=600)
    results = rlrecsys.compare(tmp_path / "log.csv", tmp_path / "run", algo="tifu-knn,frequency")
    assert set(results.comparisons["ranking"].rows) == {"tifu-knn", "frequency", "popular", "random"}


@pytest.mark.usefixtures("ray_cluster")
def test_an_agent_beside_a_fitted_method_on_a_log_with_impressions(tmp_path):
    rlrecsys.simulate({"world": "shop", "items": 20, "horizon": 5}, tmp_path / "log.csv", visits=200)
    settings = SMALL_MODEL | {"agent.ppo": SMALL_AGENT}
    results = rlrecsys.compare(tmp_path / "log.csv", tmp_path / "run", algo="mf,ppo", settings=settings)
    assert set(results.comparisons["ranking"].rows) == {"ppo", "mf", "click-greedy", "popular", "random"}
    assert results.algo == rlrecsys.load(tmp_path / "run").policy.spec.algo
