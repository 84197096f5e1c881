"""`train` and `retrain` on a log without impressions."""

import polars as pl
import pytest

import rlrecsys
from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.bundle.storage import load_bundle
from rlrecsys.recommenders.next_item.policy import NextItemRanker
from rlrecsys.tasks import slate_simulators
from rlrecsys.training import trainer
from tests.next_item.logs import rings
from tests.quick import quick_settings


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    rings().write_csv(path := tmp_path_factory.mktemp("rings") / "log.csv")
    return path


@pytest.fixture(scope="module")
def default_run(log):
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(trainer, "train_agent")
        patch.delattr(slate_simulators, "fit_user_model")
        rlrecsys.train(log, run := log.with_name("run"), settings={"cutoffs": [5, 20], "data.split": "last"})
    return run


def test_the_default_is_the_ranker_and_no_agent(default_run):
    results = rlrecsys.evaluate(default_run)
    table = results.comparisons["ranking"]
    assert (results.algo, results.curve) == ("click-greedy", [])
    assert "No agent was trained" in results.verdict
    assert isinstance(load_bundle(default_run).policy, NextItemRanker)
    assert list(table.rows) == ["click-greedy", "sequential-rules", "session-knn", "popular", "random"]
    assert table.metrics == [f"{name}@{k}" for k in (5, 20) for name in ("NDCG", "HR", "MRR", "recall")]
    assert table.rows["click-greedy"]["MRR@5"].mean > 0.95


def test_a_ranker_that_is_behind_a_baseline_is_not_shipped(log, tmp_path, monkeypatch):
    monkeypatch.setattr(NextItemRanker, "act", ShippedPolicy.act)
    results = rlrecsys.train(log, tmp_path / "run", settings={"ranker.width": 2})
    assert results.algo == "sequential-rules"
    assert "sequential-rules beats click-greedy" in results.verdict


@pytest.mark.parametrize("users", [60, 400], ids=["catching up", "afresh"])
def test_retraining_learns_new_items(users, default_run, tmp_path):
    later = rings(users, first_user=1000).with_columns(pl.col("item") + 100)
    rlrecsys.retrain(default_run, tmp_path / "next", later)
    assert rlrecsys.evaluate(tmp_path / "next").algo == "click-greedy"
    history = pl.DataFrame({"user": ["old", "old", "new", "new"], "item": [3, 4, 103, 104]})
    slates = rlrecsys.load(tmp_path / "next").recommend(history, 1)
    assert dict(slates.select("user", "item").iter_rows()) == {"old": "5", "new": "105"}


@pytest.mark.usefixtures("ray_cluster")
def test_an_agent_stands_on_the_ranker(log, tmp_path):
    """Its user model has hardly been fitted, so only the ranker can know what comes next."""
    results = rlrecsys.train(
        log, tmp_path / "run", algo="ppo", settings=quick_settings("ppo", learning=False)
    )
    assert results.verdict.startswith("RL does not win")
    later = rings(10, first_user=1000).with_columns(pl.col("item") + 100)
    rlrecsys.retrain(tmp_path / "run", tmp_path / "next", later)
    for run in ("run", "next"):
        history = pl.DataFrame({"user": "new", "item": [3, 4]})
        slate = rlrecsys.load(tmp_path / run).recommend(history, 3, explain=True)
        assert slate["item"][0] == "5"
        assert slate["score"][0] > 0.5 > 0.2 > slate["score"][1]
