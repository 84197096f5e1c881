"""Sweeps whose trials each fit a whole method."""

import json

import pytest

import rlrecsys
from rlrecsys.bundle.storage import load_bundle
from tests.next_item.logs import rings
from tests.quick import SMALL_AGENT
from tests.sweeps.small import ROOT

pytestmark = pytest.mark.usefixtures("ray_cluster")


@pytest.fixture
def log(tmp_path):
    rings().write_csv(tmp_path / "log.csv")
    return {"log": str(tmp_path / "log.csv"), "data": {"split": "last"}, "parallel": 1}


def test_a_fitted_method_ships_with_its_best_settings(log, tmp_path):
    """With one factor, it cannot even tell the two groups apart."""
    plan = log | {"algo": "mf", "search": {"factors": [1, 8]}, "trials": 4}
    results = rlrecsys.sweep(plan, tmp_path / "run")
    assert results.trials[0]["validation"] > results.trials[-1]["validation"]
    assert load_bundle(tmp_path / "run").policy.config.factors == results.trials[0]["factors"] == 8
    assert json.loads((tmp_path / "run" / "config.json").read_text())["agent"]["factors"] == 8


def test_every_method_is_tried_and_a_winner_must_beat_the_baseline(log, tmp_path):
    plan = log | {"algo": ["mf", "user-knn"], "search": {"factors": [2, 4]}, "trials": 3}
    plan |= {"agent": {"user-knn": {"similarity": "pearson"}}}
    results = rlrecsys.sweep(plan, tmp_path / "run")
    assert results.trials[0]["algo"] == "mf"
    (refused,) = [trial for trial in results.trials if trial["trial"] == "trial-001"]
    assert (refused["algo"], refused["status"], refused["factors"]) == ("user-knn", "refused", None)
    assert results.algo == "click-greedy"


def test_the_rankers_settings_are_searched(log, tmp_path):
    with pytest.raises(rlrecsys.InputError, match="would do nothing on this log"):
        rlrecsys.sweep(log | {"algo": "click-greedy", "search": {"user_model.lr": [0.1]}}, tmp_path / "run")
    results = rlrecsys.sweep(log | {"search": {"ranker.width": [8, 16]}, "trials": 1}, tmp_path / "run")
    assert load_bundle(tmp_path / "run").policy.config.width == results.trials[0]["ranker.width"] == 16


def test_an_agent_ships_on_the_user_model_of_its_trial(tmp_path):
    plan = {
        "simulate": {"env": {"world": "shop", "items": 20, "horizon": 5}, "visits": 200},
        "algo": "ppo",
        "agent": SMALL_AGENT | {"steps": 512, "validations": 1},
        "user_model": {"updates": 5},
        "simulator": {"judge_slates": 200},
        "search": {"user_model.width": {"low": 8, "high": 12}},
        "trials": 2,
        "parallel": 1,
    }
    results = rlrecsys.sweep(plan, tmp_path / "run")
    assert [trial["status"] for trial in results.trials] == ["finished"] * 2
    assert load_bundle(tmp_path / "run").policy.spec.user_model.width == results.trials[0]["user_model.width"]


def test_the_example_file(tmp_path):
    small = {"simulate": {"env": {"world": "shop", "items": 20, "horizon": 5}, "visits": 200}, "trials": 4}
    settings = small | {"parallel": 1, "user_model.updates": 5, "simulator.judge_slates": 200}
    results = rlrecsys.sweep(ROOT / "tune_configs/methods.yaml", tmp_path / "run", settings=settings)
    assert {trial["algo"] for trial in results.trials} == {"ease", "item-knn", "sequential-rules"}
    assert all((trial["ridge"] is None) == (trial["algo"] != "ease") for trial in results.trials)


def test_several_agents_in_a_world(tmp_path):
    plan = {"env": "bait", "algo": ["ppo", "slateq"], "agent": SMALL_AGENT, "trials": 2, "parallel": 1}
    results = rlrecsys.sweep(plan, tmp_path / "run")
    assert {trial["algo"] for trial in results.trials} == {"ppo", "slateq"}
    assert results.algo == results.trials[0]["algo"]
