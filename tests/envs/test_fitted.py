import copy

import polars as pl
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

import rlrecsys
from rlrecsys.agents.agent import Layout
from rlrecsys.core.policy import RandomPolicy, varied_top
from rlrecsys.core.progress import silent
from rlrecsys.core.settings import nested
from rlrecsys.envs.gym_view import GymView
from rlrecsys.envs.learned.shortlisted import ShortlistWorld, WatchedWorld
from rlrecsys.evaluation.rollouts import play, visit_totals
from rlrecsys.models.chain import fitting as chain_fitting
from rlrecsys.models.user import fitting as user_fitting
from rlrecsys.recommenders.slate import RerankingPolicy
from rlrecsys.tasks.config import TrainConfig
from rlrecsys.tasks.slate import SlateTask
from rlrecsys.tasks.task import task_class
from tests.quick import SMALL_MODEL


def simulators_for(log, folder, **settings):
    return SlateTask(
        TrainConfig.parse(nested(SMALL_MODEL | settings, {"log": str(log)})), folder, silent
    ).simulators


@pytest.fixture(scope="module")
def simulators(shop_file, tmp_path_factory):
    settings = {"simulator.candidates": 8, "user_model.state": "lstm"}
    return simulators_for(shop_file, tmp_path_factory.mktemp("fitted"), **settings)


def test_the_slate_environment_passes_the_checker(simulators):
    check_env(GymView({"world": simulators.training}), skip_render_check=True)


@pytest.mark.usefixtures("ray_cluster")
def test_stock_ppo_learns_in_the_slate_environment(tmp_path):
    """Item 0 is always taken and the others never, so a good policy shows it."""
    rows = pl.DataFrame({"user": range(3000)}).with_columns(item=pl.col("user") % 3, impression="user")
    rows.with_columns(click=pl.col("item") == 0).write_csv(tmp_path / "log.csv")
    world = simulators_for(
        tmp_path / "log.csv",
        tmp_path,
        **{"simulator.candidates": 3, "user_model.updates": 200, "data.repeats": True},
    ).training
    config = (
        PPOConfig()
        .environment(GymView, env_config={"world": world})
        .env_runners(num_env_runners=0)
        .training(train_batch_size_per_learner=200, minibatch_size=100, num_epochs=8, lr=1e-2)
        .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[16]))
        .debugging(seed=0)
    )
    algorithm = config.build_algo()
    returns = [algorithm.train()["env_runners"]["episode_return_mean"] for _ in range(4)]
    algorithm.stop()
    assert returns[0] < 0.5
    assert returns[-1] > 0.65


def test_the_shipped_policy_sees_what_the_agent_saw_in_training(simulators):
    view = ShortlistWorld(
        WatchedWorld(simulators.held_out, simulators.model), simulators.model, simulators.training.retriever
    )
    policy = RerankingPolicy.around(simulators.model, algo="cascade-dqn", agent={}, layout=Layout.of(view))
    torch.nn.init.normal_(policy.agent.heads.output.weight, generator=torch.Generator().manual_seed(0))
    for stepped, shipped in zip(
        play(view, policy.agent, 40, 0), play(simulators.held_out, policy, 40, 0), strict=True
    ):
        assert stepped.response.items.equal(shipped.response.items)


def test_simulated_visits_are_about_as_long_as_logged_ones(simulators):
    logged = len(simulators.dataset.parts) / simulators.dataset.sequences.ends.sum().item()
    assert visit_totals(simulators.held_out, RandomPolicy(), 2000, 0)[
        "slates per visit"
    ].mean().item() == pytest.approx(logged, rel=0.3)


@pytest.mark.parametrize("task", ["slate", "chain"])
def test_the_held_out_simulator_is_fitted_to_other_users(task, tmp_path, monkeypatch):
    def spy(module, name, place):
        original = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a: met[-1].update(a[place].users.tolist()) or original(*a))

    rlrecsys.simulate({"world": "funnel", "items": 16}, log := tmp_path / "log.csv", visits=600)
    model = {"updates": 30} | ({"state": "lstm"} if task == "slate" else {})
    config = TrainConfig(log=str(log), task=task, user_model=model, simulator={"judge_slates": 100})
    simulators, met = task_class(task)(config).simulators, []
    spy(user_fitting, "replay", 1)
    spy(chain_fitting, "chain_losses", 2)
    for name in ("training", "held_out"):
        met.append(set())
        getattr(simulators, name)
    assert not met[0] & met[1]
    assert len(met[1]) / len(met[0] | met[1]) == pytest.approx(0.25, abs=0.05)


def test_building_the_training_world_leaves_the_model_as_it_is(shop_file, tmp_path):
    simulators = simulators_for(shop_file, tmp_path, **{"user_model.updates": 25})
    before = copy.deepcopy(simulators.model.state_dict())
    torch.testing.assert_close(simulators.training.model.state_dict(), before, rtol=0, atol=0)


def test_a_consumed_item_is_not_offered_again_without_repeats(shop_file, tmp_path):
    world = simulators_for(shop_file, tmp_path, **{"data.repeats": False, "user_model.updates": 5}).training
    consumed = torch.zeros((200, 40), dtype=torch.bool)
    for turn in play(world, RandomPolicy(), 200, 0):
        assert not consumed[turn.users[:, None], turn.response.items].any()
        consumed[turn.users[:, None], turn.response.items] |= turn.response.clicks
    assert consumed.sum() > 100


def test_a_second_opinion_only_ever_lowers_reward_and_staying(simulators):
    world = simulators.training
    cautious = ShortlistWorld(
        WatchedWorld(world.users, simulators.held_out.model, cautious=True), world.model, world.retriever
    )
    plain, lowered = (next(play(each, RandomPolicy(), 200, 0)).response for each in (world, cautious))
    assert lowered.clicks.equal(plain.clicks)
    for name in ("reward", "stay"):
        assert (getattr(lowered, name) <= getattr(plain, name)).all()
    assert lowered.reward.sum() < plain.reward.sum()


def test_a_short_list_holds_the_likeliest_items_and_then_several_groups():
    scores, groups = -torch.arange(40.0)[None], torch.arange(40) // 10
    found = varied_top(scores, scores != -12, groups, 12, first=torch.tensor([[0, 1, 2]]))
    assert found.tolist() == [[0, 1, 2, 10, 11, 20, 21, 30, 31, 3, 4, 5]]
