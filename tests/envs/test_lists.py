"""The list reward, the arcade, the nearest-history simulator, and the agent that was made for them."""

from dataclasses import replace

import polars as pl
import pytest
import torch
from torch.nn.functional import cosine_similarity

import rlrecsys
from rlrecsys.core.observation import NO_ITEM, History
from rlrecsys.core.policy import RandomPolicy
from rlrecsys.envs.learned.list_reward import ListReward, Window, evenness
from rlrecsys.envs.learned.nearest_history import NearestConfig, Patterns, unit_pairs
from rlrecsys.envs.registry import make_world
from rlrecsys.envs.world import Response
from rlrecsys.evaluation.rollouts import play
from tests.agents.test_methods import scrambled
from tests.data.logs import load
from tests.envs.test_fitted import simulators_for


def generator():
    return torch.Generator().manual_seed(0)


def test_evenness():
    clicks = torch.tensor([[2, 2, 2, 2], [1, 1, 0, 0], [0, 1, 0, 0], [0, 0, 0, 0], [3, 0, 0, 0]])
    assert evenness(clicks, torch.tensor([4, 4, 4, 4, 1])).tolist() == pytest.approx([1, 0.5, 0, 0, 0])


def gathered(looks, **weights):
    """Each look is a slot and the minutes played there, `fails` or `leaves`; or None, for no click."""
    world, script = make_world({"world": "arcade", "arriving": 0}), iter(looks)

    def look(state, items, generator):
        slot, outcome = next(script) or (-1, 0)
        tried, minutes = torch.arange(4)[None] == slot, 0.0 if isinstance(outcome, str) else outcome
        failed, left = tried & (outcome == "fails"), torch.tensor([outcome == "leaves"])
        return state, Response.observed(items.where(~failed, NO_ITEM), tried & ~failed, tried * minutes, left)

    window = Window(ListReward(window=len(looks), **weights), cap=10)
    return window.gather(world, look, world.start(1, generator()), torch.arange(4)[None], generator())[1]


def test_a_window_is_paid_for_time_and_evenness():
    looks = [(0, 5.0), None, (1, 30.0), None]
    response = gathered(looks)
    assert response.reward.item() == pytest.approx(50 * (0.5 + 1) / 4 + 50 * 0.5)
    assert response.rewards.sum() == pytest.approx(response.reward.item())
    assert gathered(looks, dwell=0, evenness=0, objective=1).reward.item() == pytest.approx(
        (5 + 0.9 * 30) / 4
    )


def test_a_failure_costs_nothing_and_nothing_counts_after_leaving():
    response = gathered([(0, 10.0), (3, "fails"), (1, 10.0), (2, 10.0)])
    assert response.reward.item() == pytest.approx(100)
    assert response.items.tolist() == [[0, 1, 2, NO_ITEM]]
    response = gathered([(0, 10.0), (0, "leaves"), (1, 10.0)])
    assert (response.reward.item(), response.left.item()) == (25, True)


def test_in_the_arcade_items_arrive_tastes_drift_and_broken_items_go():
    world, draws = make_world({"world": "arcade", "broken": 0.5}), generator()
    state = first = world.start(200, draws)
    for _ in range(world.horizon):
        choices = world.rules()["click-greedy"].act(world.observe(state), 4).choices
        state, response = world.step(state, choices, draws)
        assert not (response.clicks & state.broken.gather(1, choices)).any()
    mask = world.observe(state).mask
    assert 0.6 < world.observe(first).mask.float().mean() < 0.8
    assert mask.equal(~state.failed)
    assert state.failed.any()
    assert not (state.failed & ~state.broken).any()
    assert 0.3 < cosine_similarity(first.taste, state.taste).mean() < 0.8


def test_grouped_chances_are_the_sums_of_each_records_cosines():
    draws = generator()
    embeddings = torch.rand((9, 3), generator=draws)
    states, lists = torch.randint(9, (41, 4), generator=draws).split(2, 1)
    clicks = torch.rand((40, 2), generator=draws) < 0.4
    answers = History(lists[1:], clicks, clicks.float(), lists[1:], clicks[:, 0])
    patterns = Patterns.of(unit_pairs(embeddings, states[1:], lists[1:]), answers)

    by_state, by_list = (
        cosine_similarity(x[:1], x[1:]) for x in (embeddings[y].flatten(1) for y in (states, lists))
    )
    sums = (patterns.clicks[:, None] == clicks).all(2).float() @ (0.2 * by_state + 0.8 * by_list)
    asked = unit_pairs(embeddings, states[:1], lists[:1], (0.2, 0.8))
    assert patterns.chances(asked)[0].tolist() == pytest.approx((sums / sums.sum()).tolist(), abs=1e-6)
    assert patterns.chances(-asked)[0].tolist() == pytest.approx((patterns.counts / 40).tolist())


def test_a_logged_state_is_the_users_own_earlier_clicks():
    rows = "u a 1 1 / u b 1 0 / v b 2 0 / v c 2 1 / v a 3 0 / v b 3 0"
    dataset = load(f"user item impression click / {rows}", held_out=0)
    patterns = Patterns.logged(dataset.sequences, dataset.parts == 0, torch.eye(3), 2, NearestConfig(last=2))
    states = {
        tuple(row.clicks.tolist()): row.pairs[:6].tolist() for row in map(patterns.__getitem__, range(3))
    }
    c = dataset.encoder.item_numbers(["c"]).item()
    assert states == {
        (True, False): [0] * 6,
        (False, True): [0] * 6,
        (False, False): torch.eye(6)[c].tolist(),
    }


def test_a_log_gives_the_nearest_history_simulator_with_the_list_reward(tmp_path):
    settings = {"simulator.users": "nearest-history", "simulator.reward": "list", "user_model.updates": 20}
    rlrecsys.simulate({"world": "shop", "items": 40, "horizon": 4}, log := tmp_path / "log.csv", visits=300)
    simulators = simulators_for(log, tmp_path, **settings)
    for world in (simulators.training, simulators.held_out):
        rewards = next(play(world, RandomPolicy(), 300, seed=0)).response.reward
        assert rewards.min() >= 0
        assert 5 < rewards.mean() < rewards.max() <= 100

    users = simulators.training.users
    users.patterns = replace(users.patterns, clicks=torch.ones_like(users.patterns.clicks))
    assert next(play(users, RandomPolicy(), 5, seed=0)).response.clicks.all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"users": "nearest-history"}, "needs a log of lists"),
        ({"list_reward": {"window": 3}}, "simulator.reward=list"),
        ({"reward": "list", "cautious": True}, "cautious"),
    ],
)
def test_simulator_settings_that_cannot_work_are_refused(settings, message, tmp_path):
    pl.DataFrame({"user": 1, "item": range(50)}).write_csv(tmp_path / "log.csv")
    with pytest.raises(rlrecsys.InputError, match=message):
        rlrecsys.train(tmp_path / "log.csv", tmp_path / "run", settings={"simulator": settings})


def test_each_slot_takes_the_best_item_that_is_left():
    agent, batch = scrambled("listwise-ddpg")[-2:]
    scores, choices = agent.slot_scores(batch.observation), agent.act(batch.observation, 3).choices
    for user_scores, slate in zip(scores, choices.tolist(), strict=True):
        for slot, choice in enumerate(slate):
            assert choice == max(set(range(9)) - set(slate[:slot]), key=user_scores[slot].__getitem__)
