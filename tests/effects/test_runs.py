import json
import re

import polars as pl
import pytest

import rlrecsys
from rlrecsys.envs.registry import make_world
from rlrecsys.evaluation.rollouts import mean_reward
from rlrecsys.evaluation.true_world import RecommenderPolicy
from tests.effects.worlds import MODEL, SMALL, WORLDS, log_of

pytestmark = pytest.mark.usefixtures("ray_cluster")
AGENT = {"steps": 24_000, "users": 256, "fragment": 4, "batch_size": 256, "validations": 1}
SETTINGS = {"user_model": MODEL, "agent": AGENT, "simulator.judge_slates": 3000}
GRIPPING = SMALL | {"days": 28, "leaving": -0.3, "quality": 1.0, "wear": 1.5}


def true_gain(env, run):
    world = make_world(env)
    greedy = mean_reward(world, world.rules()["informed click-greedy"], users=2000, seed=0)
    return mean_reward(world, RecommenderPolicy(rlrecsys.load(run)), users=600, seed=0) / greedy - 1


@pytest.mark.parametrize("name", ["unlocking", "retention"])
def test_the_gain_is_real_and_is_the_agents_own(name, tmp_path):
    results = rlrecsys.train(log_of(name), tmp_path / "run", settings=SETTINGS)
    rewards = {row: next(iter(each.values())) for row, each in results.comparisons["visits"].rows.items()}
    assert results.verdict.startswith("RL wins")
    assert rewards["ltv"].low > rewards["untrained ltv"].high
    assert results.horizon_days == pytest.approx(22 * (name == "retention"), abs=2)
    over_the_horizon = WORLDS[name] | {"days": round(results.horizon_days)}
    assert 0 < results.gain.low < true_gain(over_the_horizon, tmp_path / "run") < results.gain.high
    assert json.loads((tmp_path / "run/metrics.json").read_text())["gain"]["evidence"].startswith("Simulated")


def test_nothing_is_claimed_where_only_loyalty_differs(tmp_path):
    results = rlrecsys.train(log_of("loyalty"), tmp_path / "run", settings=SETTINGS)
    assert results.algo == "click-greedy"
    assert (results.gain.estimate, results.gain.low, results.gain.high) == (0, 0, 0)


def test_optimising_the_visit_alone_warns_of_the_returns_that_it_costs(tmp_path):
    log = rlrecsys.simulate(GRIPPING, visits=4000)
    results = rlrecsys.train(log, tmp_path / "run", horizon_days=0, settings=SETTINGS)
    assert results.verdict.startswith("RL wins")
    assert re.search(r"Warning: over \d+ days it loses", results.verdict)


def test_a_chain_is_trained_and_served_across_visits(tmp_path):
    log = log_of("retention").with_columns(page=pl.lit("home"))
    settings = SETTINGS | {"agent": {"steps": 16_000, "users": 256, "validations": 1}}
    results = rlrecsys.train(log, tmp_path / "run", task="chain", settings=settings)
    assert results.horizon_days == pytest.approx(22, abs=2)
    assert results.verdict.startswith("RL wins")
    assert true_gain(WORLDS["retention"], tmp_path / "run") > 0.2


@pytest.mark.parametrize(
    ("name", "days", "message"), [("quality", 7, "return visits"), ("retention", 90, "at most")]
)
def test_a_horizon_that_the_log_cannot_bear_is_refused(name, days, message, tmp_path):
    with pytest.raises(rlrecsys.InputError, match=message):
        rlrecsys.train(log_of(name), tmp_path / "run", horizon_days=days)
