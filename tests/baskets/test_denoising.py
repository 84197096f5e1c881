import copy
import math
import shutil
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode

import rlrecsys
from rlrecsys.agents.agent import Layout
from rlrecsys.agents.basket.hrl4ba import HRL4Ba, HRL4BaConfig
from rlrecsys.core.observation import NO_ITEM
from rlrecsys.core.settings import read_yaml
from rlrecsys.recommenders.basket.denoised import DenoisedPolicy
from rlrecsys.tasks import basket
from rlrecsys.tasks.config import TrainConfig
from rlrecsys.training.turn_taking import HIGH, LOW, DenoisingView
from rlrecsys.workflows.sweep_config import SweepConfig
from tests.baskets.shops import SMALL_GROCER
from tests.serving.sites import Site

pytestmark = pytest.mark.usefixtures("ray_cluster")
GROCER = SMALL_GROCER | {
    "topics": 6,
    "topic_size": 20,
    "basket_size": 2,
    "errand_size": 4,
    "errand_chance": 0.4,
    "horizon": 5,
}
AGENT = {"base": "r4ba-paper", "recommender": {"width": 16, "updates": 100, "lr": 0.02}, "inspected": 20}


@pytest.fixture(scope="module", autouse=True)
def _few_customers():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(basket, "PLANTED_BASKETS", 5000)
        yield


@pytest.fixture(scope="module")
def problem():
    return basket.PlantedBasketTask(TrainConfig(env=GROCER, agent=AGENT))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("grocer") / "run"
    settings = {"steps": 10_000, "users": 128, "batch_size": 64, "validations": 1, "lr": 0.02}
    rlrecsys.train(env=GROCER, out=out, algo="hrl4ba", settings={"agent": AGENT | settings})
    return out


def agent_in(world, bias=0.0, **settings):
    agent = HRL4Ba(HRL4BaConfig(**AGENT | settings), Layout.of(world), world.item_features)
    for level in (agent.high, agent.low):
        torch.nn.init.constant_(level.actor.bias, bias)
    return agent


def test_the_agents_find_planted_noise_and_beat_their_recommender(run):
    tables = rlrecsys.evaluate(run).comparisons
    assert tables["denoising"].gains["hrl4ba"].above_zero
    agents, chance = tables["masks"].rows.values()
    assert agents["precision"].low > chance["precision"].high + 0.2
    assert agents["recall"].low > chance["recall"].high


def test_keeping_everything_earns_nothing_and_changes_no_list(problem):
    world, generator = problem.world, torch.Generator()
    state, agent = world.start(50, generator), agent_in(world)
    response = world.step(state, agent.act(world.observe(state), 1).choices, generator)[1]
    assert response.rewards.abs().max() < 1e-6
    lists = problem.test.decision_points.slates
    assert lists(DenoisedPolicy.around(problem.base, agent), 45).equal(lists(problem.base, 45))
    assert problem.select(DenoisedPolicy.around(problem.base, agent))[0] == "r4ba-paper"


@pytest.mark.parametrize("levels", ["both", "high", "low", "none"])
def test_each_ablation_masks_what_it_may(levels, problem):
    world, generator = problem.world, torch.Generator().manual_seed(0)
    state, agent = world.start(200, generator), agent_in(world, levels=levels)
    slates, present = agent.explore(world.observe(state), 0, generator), state.purchases.present.repeat(1, 8)
    flagged, masked = slates.scores > 0, slates.choices != NO_ITEM
    assert not (masked & ~flagged).any()
    assert not (flagged & ~present).any()
    assert masked.any() == (levels != "none")
    assert masked.equal(flagged) == (levels in ("high", "none"))
    assert flagged.equal(present) == (levels == "low")


def test_raising_every_target_alike_does_not_pay(problem, monkeypatch):
    world, generator = problem.world, torch.Generator()
    state = world.start(1, generator)
    monkeypatch.setattr(type(state), "shifts", lambda *given: torch.ones(1, 8))
    response = world.step(state, torch.zeros((1, world.slate_size), dtype=torch.long), generator)[1]
    assert response.rewards[0, 0] == pytest.approx(math.log(2 / (1 + math.exp(-1))), abs=1e-6)
    assert response.reward < 0


@pytest.mark.parametrize(("size", "flag", "low_turns"), [(3, 0, 0), (1, 1, 1), (3, 1, 3)])
@pytest.mark.parametrize("cut_after", [None, 1, 2])
def test_each_agent_is_paid_once_at_the_end_even_across_a_cut(
    size, flag, low_turns, cut_after, problem, monkeypatch
):
    """One basket, and a reward of 1."""
    world = copy.deepcopy(problem.world)
    world.pool.purchases.items[:], world.pool.purchases.ages[:] = NO_ITEM, 0
    world.pool.purchases.items[:, :size], world.reward_scale = 1, math.log(2)
    monkeypatch.setattr(type(world.pool), "shifts", lambda *given: torch.tensor([[50.0] * 4 + [-50.0] * 4]))
    env = DenoisingView({"world": world})
    chunks = [MultiAgentEpisode(agent_to_module_mapping_fn=lambda agent, episode: agent)]
    seen, _ = env.reset(seed=0)
    chunks[0].add_env_reset(observations=seen)
    for turn in range(1, low_turns + 2):
        actions = {HIGH: flag} if HIGH in seen else {LOW: 1}
        seen, rewards, ends, cuts, _ = env.step(actions)
        chunks[-1].add_env_step(seen, actions, rewards, terminateds=ends, truncateds=cuts)
        if turn == cut_after and not ends["__all__"]:
            chunks.append(chunks[-1].cut(len_lookback_buffer=1))
    assert ends["__all__"]

    def paid(agent):
        parts = [chunk.agent_episodes[agent] for chunk in chunks if agent in chunk.agent_episodes]
        return [reward for part in parts for reward in part.get_rewards()]

    assert paid(HIGH) == pytest.approx([1])
    assert paid(LOW) == pytest.approx([0, 0, 1][3 - low_turns :])


def test_stock_ppo_trains_both_agents_in_the_turn_taking_view(problem):
    config = (
        PPOConfig()
        .environment(DenoisingView, env_config={"world": problem.world})
        .multi_agent(policies={HIGH, LOW}, policy_mapping_fn=lambda agent, episode, **_: agent)
        .env_runners(num_env_runners=0)
        .training(train_batch_size_per_learner=300, minibatch_size=100, num_epochs=2, lr=1e-2, gamma=1)
        .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[16]))
        .debugging(seed=0)
    )
    algorithm = config.build_algo()
    before = copy.deepcopy(algorithm.get_weights())
    result, after = algorithm.train(), algorithm.get_weights()
    algorithm.stop()
    for agent in (HIGH, LOW):
        assert math.isfinite(result["learners"][agent]["total_loss"])
        assert any((before[agent][name] != weights).any() for name, weights in after[agent].items())


def test_masks_are_explained_alike_in_python_and_over_http(run, tmp_path):
    log = rlrecsys.simulate(GROCER, visits=100, seed=1)
    explained = rlrecsys.load(run).recommend(log, 5, explain=True)
    user = explained.sort(pl.col("masked").list.len())["user"][-1]
    own, expected = log.filter(user=user), explained.filter(user=user)
    assert set() < set(expected["masked"].explode().drop_nulls()) <= set(own["item"])

    baskets = own.group_by("basket", maintain_order=True).agg(pl.col("item").reverse())["item"].to_list()
    reply = Site(shutil.copytree(run, tmp_path / "run")).ask(history=baskets, k=5, explain=True)
    assert [(slot["item"], set(slot["masked"])) for slot in reply["items"]] == [
        (item, set(masked)) for item, masked in expected.select("item", "masked").rows()
    ]


def test_a_days_feedback_becomes_one_basket(run, tmp_path, monkeypatch):
    site = Site(shutil.copytree(run, tmp_path / "run"))
    monkeypatch.setattr("rlrecsys.data.sessions.baskets.DAY", 1e10)  # so that midnight cannot pass
    for item in (11, 12, 25):
        site.tell(user="new", item=item, event="purchase")
    site.tell(user="new", item=45, event="view")
    scores = [
        [slot["score"] for slot in site.ask(**asked)["items"]]
        for asked in ({"user": "new"}, {"history": [[11, 12, 25]]}, {"history": [11, 12, 25]})
    ]
    assert scores[0] == pytest.approx(scores[1], rel=1e-4)
    assert scores[0] != pytest.approx(scores[2], rel=1e-4)


def test_a_later_log_is_scored_and_learned_from(run, tmp_path):
    later = rlrecsys.simulate(GROCER, visits=1000, seed=3).with_columns(pl.col("time") + timedelta(days=99))
    ranking = rlrecsys.evaluate(run, later).comparisons["ranking"]
    assert ranking.baseline == "frequency"
    assert ranking.rows["hrl4ba"]["recall@10"].low > ranking.rows["popular"]["recall@10"].high

    rlrecsys.retrain(run, tmp_path / "next", later.with_columns(pl.col("item").replace(1, 999)))
    newcomer = rlrecsys.load(tmp_path / "next").recommend(later, 10, candidates=[2, 999]).filter(item=999)
    assert (newcomer["score"] > 1e-3).any()


def test_the_sweeps_file_is_valid_and_the_recommender_cannot_be_searched():
    values = read_yaml(Path(__file__).parents[2] / "tune_configs/hrl4ba.yaml")
    assert SweepConfig.parse(values).settled_task == "basket"
    with pytest.raises(rlrecsys.InputError, match="share one"):
        SweepConfig.parse(values | {"search": {"inspected": [8, 16]}})
    with pytest.raises(rlrecsys.InputError, match="did you mean 'updates'"):
        SweepConfig.parse(values | {"agent": {"recommender": {"update": 1}}})
