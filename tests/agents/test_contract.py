"""What every registered method must do."""

import shutil
from copy import deepcopy
from functools import cache

import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

import rlrecsys
from rlrecsys.agents.agent import Layout, ReplayConfig, Transitions
from rlrecsys.bundle.storage import load_bundle, save_bundle
from rlrecsys.core.observation import NO_ITEM
from rlrecsys.data.dataset import Part, load_dataset
from rlrecsys.data.options import DataOptions
from rlrecsys.envs.registry import make_world
from rlrecsys.envs.retrieved import retrieving
from rlrecsys.evaluation.rollouts import mean_reward
from rlrecsys.inference.recommender import Recommender
from rlrecsys.recommenders.registry import AGENTS, BASELINES, methods
from rlrecsys.tasks import task as shipping
from rlrecsys.training.sampler import Sampler
from tests.baskets.shops import SMALL_GROCER
from tests.quick import SMALL_AGENT, SMALL_MODEL, quick_settings
from tests.serving.sites import Site

pytestmark = pytest.mark.usefixtures("ray_cluster")
every_method = pytest.mark.parametrize("algo", [*methods(), *BASELINES])
every_agent = pytest.mark.parametrize("algo", sorted(AGENTS.keys() - methods("basket").keys()))
LEARNING = {"steps": 40_000, "users": 128, "batch_size": 128, "validations": 4, "lr": 3e-3}
BRIEFER = {
    "dialogue": {"dialogues": 1024, "turns": 3},
    "pgpr": {"beam": (3, 2, 5), "actions": 10, "memory": 5, "width": 8},
    "fqi": {"rounds": 2},
    "rlrbm": {"epochs": 5},
}


def brief_settings(algo):
    """Enough to run every step of training. That a method learns is tested apart."""
    if algo in methods("basket"):
        return quick_settings(algo)
    agent = BRIEFER.get(algo, {})
    if algo in AGENTS:
        agent = SMALL_AGENT | {"steps": 1024, "validations": 1}
        agent |= {"capacity": 1024} if issubclass(AGENTS[algo].config_class, ReplayConfig) else {}
    return SMALL_MODEL | {"user_model.updates": 5, "simulator.judge_slates": 200, "agent": agent}


@pytest.fixture(scope="module")
def shop_file(tmp_path_factory):
    """With short visits, and two pages, which only a chain reads."""
    path = tmp_path_factory.mktemp("logs") / "pages.csv"
    log = rlrecsys.simulate({"world": "shop", "items": 40, "price_spread": 0.3, "horizon": 5}, visits=200)
    log.with_columns(page=pl.col("impression") % 2).write_csv(path)
    return path


@pytest.fixture(scope="module")
def log_for(shop_file, tmp_path_factory):
    rlrecsys.simulate(
        SMALL_GROCER, purchases := tmp_path_factory.mktemp("logs") / "purchases.csv", visits=300
    )
    return lambda algo: purchases if algo in methods("basket") else shop_file


@pytest.fixture(scope="module")
def trained(log_for, tmp_path_factory):
    """For a method: its run, the policy that training saved, and its weights before the last update."""
    ship = shipping.LogTask.ship

    @cache
    def train(algo, attempt=0, seed=0, log=None):
        run, saved, scored = tmp_path_factory.mktemp("contract") / "run", [], {}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(shipping, "save_bundle", lambda *a, **k: (saved.append(a[1]), save_bundle(*a, **k)))
            patch.setattr(
                shipping.LogTask, "ship", lambda *a: (scored.update(deepcopy(a[1].state_dict())), ship(*a))
            )
            rlrecsys.train(log or log_for(algo), run, algo=algo, seed=seed, settings=brief_settings(algo))
        return run, saved[0], scored

    return train


@cache
def with_other_test_rows(file):
    """The same steps, with other items, clicks, rewards and visits in the test part."""
    log = pl.read_csv(file, try_parse_dates=True)
    dataset = load_dataset(log, DataOptions(baskets="basket" in log))
    first = dataset.sequences.times[dataset.parts == Part.TEST].min().item()
    tested = pl.col("time").dt.epoch("s") >= first
    changes = {
        "item": pl.col("item").replace(log["item"].unique().sort(), log["item"].unique().sort().reverse())
    }
    if "click" in log:
        changes |= {"click": pl.col("position") > 1, "reward": 100, "session": -pl.col("user"), "page": 0}
    changed = log.with_columns(
        pl.when(tested).then(new).otherwise(name).cast(log[name].dtype).alias(name)
        for name, new in changes.items()
    )
    changed.write_csv(other := file.with_stem("other"))
    return other


@pytest.fixture
def history(log_for, algo):
    return pl.read_csv(log_for(algo)).filter(pl.col("user") < 30)


def train_on_bait(algo, folder, settings):
    """To a chain's method, it is a chain of one page."""
    task = AGENTS[algo].task
    return rlrecsys.train(env="bait", out=folder / "run", task=task, algo=algo, settings={"agent": settings})


@every_agent
def test_learns_the_known_optimum(algo, tmp_path):
    """Bait pays 1 and ends the visit. The optimum, 3.4, takes bait only on the last step."""
    results = train_on_bait(algo, tmp_path, LEARNING)
    assert results.curve[0][1] < 2.5
    shipped = load_bundle(tmp_path / "run").policy
    assert mean_reward(retrieving(make_world("bait"), 6), shipped, users=500, seed=9) > 2.95


@every_agent
def test_takes_the_bait_when_myopic(algo, tmp_path):
    settings = LEARNING | {"gamma": 0, "validations": 1, "steps": 10_000}
    results = train_on_bait(algo, tmp_path, settings)
    assert results.curve[-1][1] == pytest.approx(1)


@pytest.mark.parametrize(
    ("algo", "low", "high"), [("click-greedy", 0.95, 1), ("popular", 0.2, 0.6), ("random", 0.05, 0.4)]
)
def test_a_baseline_learns_what_it_should(algo, low, high, tmp_path):
    """Everyone walks through the catalogue in order, from one of the first items."""
    walks = pl.DataFrame({"user": range(300)}).join(pl.DataFrame({"step": range(12)}), how="cross")
    walks = walks.filter(pl.col("step") < 4 + pl.col("user") % 9)
    start = (pl.col("user") % 7) * (pl.col("user") % 8)
    walks.select("user", item=(start + pl.col("step")) % 50, time="step").write_csv(tmp_path / "log.csv")
    settings = {"data.split": "last", "user_model.updates": 100 if algo == "click-greedy" else 1}
    results = rlrecsys.train(tmp_path / "log.csv", tmp_path / "run", algo=algo, settings=settings)
    assert low <= results.comparisons["ranking"].rows[algo]["HR@10"].mean <= high


@every_method
def test_the_same_seed_gives_the_same_run(algo, trained):
    first, second = trained(algo)[0], trained(algo, attempt=1)[0]
    assert load_bundle(first).manifest.checksums == load_bundle(second).manifest.checksums
    assert rlrecsys.evaluate(first) == rlrecsys.evaluate(second)


@every_method
def test_test_rows_change_no_weight_before_the_last_update(algo, trained, log_for):
    runs = trained(algo), trained(algo, log=with_other_test_rows(log_for(algo)))
    torch.testing.assert_close(runs[0][2], runs[1][2], rtol=0, atol=0, equal_nan=True)
    first, second = (rlrecsys.evaluate(run) for run, *_ in runs)
    assert first.curve == second.curve
    assert first.comparisons["ranking"] != second.comparisons["ranking"]


def test_another_seed_gives_another_run(trained):
    assert (
        rlrecsys.evaluate(trained("cascade-dqn")[0]).curve
        != rlrecsys.evaluate(trained("cascade-dqn", seed=1)[0]).curve
    )


@every_method
def test_a_copied_bundle_answers_as_the_trained_policy(algo, trained, history, tmp_path):
    run, policy, _ = trained(algo)
    shutil.copytree(run / "bundle", tmp_path / "bundle")
    loaded = rlrecsys.load(tmp_path, seed=0)
    assert_frame_equal(
        loaded.recommend(history), Recommender(policy, loaded.encoder, seed=0).recommend(history)
    )


@every_method
@pytest.mark.parametrize("k", [1, 4, 25, 60])
def test_any_k_obeys_the_filters(algo, k, trained, history):
    allowed = set(map(str, range(3, 33)))
    slates = rlrecsys.load(trained(algo)[0]).recommend(history, k, candidates=range(33), exclude=[0, 1, 2])
    assert set(slates["item"].cast(str)) <= allowed
    for _, slate in slates.group_by("user"):
        assert slate["rank"].to_list() == list(range(1, min(k, len(allowed)) + 1))
        assert slate["item"].is_unique().all()
        assert slate["score"].is_sorted(descending=True)


@every_method
def test_unknown_users_and_items_get_full_slates(algo, trained):
    history = pl.DataFrame({"user": ["new", "new", "lost"], "item": ["3", "unheard of", "unheard of"]})
    slates = rlrecsys.load(trained(algo)[0]).recommend(history, 5, users=["new", "lost", "silent"])
    assert slates["user"].to_list() == [user for user in ("new", "lost", "silent") for _ in range(5)]


@every_method
def test_served_equals_trained(algo, trained, history, tmp_path):
    site, direct = Site(shutil.copytree(trained(algo)[0], tmp_path / "run")), rlrecsys.load(trained(algo)[0])
    for user in range(5):
        served, expected = site.slate(user=user, k=6), direct.recommend(history.filter(user=user), 6)["item"]
        assert len(set(served)) == 6
        assert algo == "random" or list(map(str, served)) == expected.cast(str).to_list()


@every_agent
def test_masks_hold_and_losses_stay_finite(algo):
    """One row allows a single candidate, and one allows none."""
    world, generator = make_world({"world": "shop", "items": 12}), torch.Generator().manual_seed(0)
    agent = AGENTS[algo](AGENTS[algo].config_class(), Layout.of(world), world.item_features)
    sampler = Sampler(world, 2000, generator)
    mask = torch.rand((2000, 12), generator=generator) < 0.5
    mask[0], mask[1] = torch.arange(12) == 7, False
    sampler.observation.mask = mask
    with torch.no_grad():
        best = agent.act(sampler.observation, 4).choices
        step = sampler.step(agent, 0.0)
        step.next_observation.mask = mask
        batch = agent.prepare(Transitions.stack([step]))[0]
    for choices in (best, step.slates.choices):
        filled = choices != NO_ITEM
        assert filled.sum(1).equal(mask.sum(1).clamp(max=4))
        assert mask.gather(1, choices.clamp(min=0))[filled].all()
        assert not (choices.sort(1).values.diff() == 0)[choices.sort(1).values[:, 1:] != NO_ITEM].any()
    agent.loss(batch, agent).mean().backward()
    assert all(weights.grad.isfinite().all() for weights in agent.parameters() if weights.grad is not None)


def test_a_run_on_inner_state_refuses_to_recommend(tmp_path):
    rlrecsys.train(env="bait", out=tmp_path / "run", settings=quick_settings(None))
    for refused in (rlrecsys.load, rlrecsys.serve):
        with pytest.raises(rlrecsys.InputError, match="inner state"):
            refused(tmp_path / "run")
