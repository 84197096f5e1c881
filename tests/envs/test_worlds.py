from pathlib import Path

import gymnasium
import pytest
import torch
from gymnasium.utils.env_checker import check_env

from rlrecsys.core.errors import InputError
from rlrecsys.core.policy import RandomPolicy
from rlrecsys.envs.gym_view import GymView
from rlrecsys.envs.presets import PRESETS, gym_id
from rlrecsys.envs.registry import WORLDS, describe_world, make_world
from rlrecsys.evaluation.intervals import estimate
from rlrecsys.evaluation.rollouts import mean_reward, visit_totals

FILES = sorted((Path(__file__).parents[2] / "envs").glob("*.yaml"))


@pytest.fixture(autouse=True)
def _own_worlds(monkeypatch):
    monkeypatch.syspath_prepend(FILES[0].parent)


@pytest.mark.parametrize("name", WORLDS)
def test_the_gymnasium_view_passes_the_checker(name):
    check_env(GymView({"world": make_world(name)}), skip_render_check=True)


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_each_file_gives_a_seeded_world_whose_best_rule_beats_random(file):
    world = make_world(file)

    def rewards(policy, seed=0):
        return next(iter(visit_totals(world, policy, 100, seed).values()))

    random = rewards(RandomPolicy())
    assert random.equal(rewards(RandomPolicy()))
    assert not random.equal(rewards(RandomPolicy(), seed=1))
    assert any(estimate(rewards(rule) - random).above_zero for rule in world.rules().values())


def test_each_file_has_a_gymnasium_id():
    assert {file.stem: describe_world(file) for file in FILES} == PRESETS
    for name in PRESETS:
        env = gymnasium.make(gym_id(name))
        env.reset(seed=0)
        assert env.step(env.action_space.sample())[0] in env.observation_space


def test_keywords_of_gymnasium_are_settings_of_the_world():
    world = gymnasium.make("rlrecsys/ShopLarge-v0", items=30).unwrapped.world
    assert (len(world.item_features), world.slate_size) == (30, 6)
    with pytest.raises(InputError, match="did you mean 'items'"):
        gymnasium.make("rlrecsys/Shop-v0", item=30)


def test_the_bait_task_has_its_stated_returns():
    world = make_world("bait")
    returns = {name: mean_reward(world, rule, users=50, seed=0) for name, rule in world.rules().items()}
    assert returns == pytest.approx({"myopic": 1, "optimal": 3.4})


def test_planning_ahead_pays_in_the_shop_and_every_topic_has_fans():
    shop = make_world("shop")
    myopic, *others = (mean_reward(shop, rule, users=1000, seed=0) for rule in shop.rules().values())
    assert max(others) > 2 * myopic
    assert len(shop.start(1000, torch.Generator().manual_seed(0)).tastes.argmax(1).unique()) == 8


def test_the_time_limit_truncates_and_does_not_terminate():
    env = GymView({"world": make_world({"world": "shop", "horizon": 3, "leave_log_odds": -50})})
    env.reset(seed=0)
    assert [env.step(env.action_space.sample())[2:4] for _ in range(3)] == [(False, False)] * 2 + [
        (False, True)
    ]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("shopp", "did you mean 'shop'"),
        ({"world": "shop", "itmes": 3}, "did you mean 'items'"),
        ("no.yaml", "no.yaml"),
    ],
)
def test_a_bad_world_is_a_clear_error(env, message):
    with pytest.raises(InputError, match=message):
        make_world(env)


@pytest.mark.parametrize(
    ("name", "rule", "original"),
    [
        ("interest-evolution", "myopic", 166.0),
        ("interest-evolution", "true quality", 264.2),
        ("long-term-satisfaction", "most clickbait", 1131),
        ("sardine-singleitem-boredinf", "greedy", 50.6),
        ("sardine-singleitem-boredinf", "quota", 76.6),
        ("sardine-slatetopk-bored", "greedy", 139.1),
        ("sardine-slatetopk-boredinf", "quota", 263.5),
    ],
)
def test_ported_worlds_return_what_the_originals_do(name, rule, original):
    """The figures are means in RecSim 0.2.4 and SARDINE 1.0.8, the latter with its own catalogue."""
    world = make_world(FILES[0].with_name(f"{name}.yaml"))
    assert mean_reward(world, world.rules()[rule], users=200, seed=0) == pytest.approx(original, rel=0.06)
