"""Consequences of each method's definition that can be checked exactly."""

from itertools import combinations

import pytest
import torch

from rlrecsys.agents.agent import Layout, Transitions
from rlrecsys.agents.slate.on_policy import discounted_sums
from rlrecsys.agents.slate.reinforce import top_k_losses
from rlrecsys.agents.slate.slateq import OPTIMISERS, ItemValues, exact
from rlrecsys.envs.registry import make_world
from rlrecsys.envs.retrieved import retrieving
from rlrecsys.recommenders.registry import AGENTS
from rlrecsys.training.sampler import Sampler


def scrambled(algo, slate_size=3, **settings):
    """An agent with random weights, and a batch of its own steps."""
    world = retrieving(make_world({"world": "shop", "items": 9, "slate_size": slate_size}), 9)
    torch.manual_seed(0)
    agent = AGENTS[algo](AGENTS[algo].config_class(**settings), Layout.of(world), world.item_features)
    agent.requires_grad_(False)
    for weights in agent.parameters():
        weights.normal_(std=0.2)
    return agent, Sampler(world, 50, torch.Generator().manual_seed(0)).step(agent, 0)


def single_item_values(agent, seen):
    return torch.stack([agent.slate_values(seen, torch.full((50, 1), item)) for item in range(9)], 1)


@pytest.mark.parametrize(("slates", "value"), [("top-k", 0.65), ("greedy", 0.65), ("exact", 2 / 3)])
def test_only_exact_slateq_leaves_out_the_tempting_item(slates, value):
    values = ItemValues(torch.tensor([[2.0, 1, 1]]), torch.tensor([[0.8, 1, 1]]), torch.zeros(1))
    best = OPTIMISERS[slates](values, torch.ones((1, 3), dtype=torch.bool), 2)
    assert values.slate_gains(best.choices).item() == pytest.approx(value)


def test_exact_slateq_equals_enumeration():
    appeal, gains = torch.randn((2, 300, 7), generator=torch.Generator().manual_seed(0))
    values = ItemValues(appeal.exp(), gains, torch.zeros(300))
    every = [values.slate_gains(torch.tensor(slate).expand(300, -1)) for slate in combinations(range(7), 3)]
    found = values.slate_gains(exact(values, torch.ones((300, 7), dtype=torch.bool), 3).choices)
    torch.testing.assert_close(found[:, 0], torch.cat(every, 1).amax(1))


def test_sarsa_learns_from_the_slate_that_came_next():
    agent, step = scrambled("slateq", update="sarsa")
    later = step.map(lambda tensor: tensor.flip(0))
    targets = agent.prepare(Transitions.stack([step, later])).targets
    assert targets[0, ~step.done].equal(later.slates.choices[~step.done])


def test_slate_mdp_with_one_slot_is_dqn():
    agent, step = scrambled("slate-mdp", slate_size=1)
    assert (
        agent.act(step.observation, 1)
        .choices[:, 0]
        .equal(single_item_values(agent, step.observation).argmax(1))
    )


def test_wolpertinger_runs_from_the_nearest_item_to_the_best():
    found = []
    for neighbours in (1, 4, 9):
        agent, step = scrambled("wolpertinger", slate_size=1, neighbours=neighbours)
        seen, values = step.observation, single_item_values(agent, step.observation)
        found.append(agent.act(seen, 1).choices)
    points = agent.points(seen)
    assert found[0][:, 0].equal(torch.cdist(agent.propose(seen, points), points)[:, 0].argmin(1))
    assert found[2][:, 0].equal(values.argmax(1))
    assert (values.gather(1, torch.cat(found, 1)).diff() >= 0).all()


def test_dueling_ignores_a_constant_added_to_the_advantages():
    agent, step = scrambled("cascade-dqn", dueling=True)
    before = agent.loss(step, agent)
    agent.value.bias += 5
    torch.testing.assert_close(agent.loss(step, agent), before, atol=1e-3, rtol=1e-3)


def test_with_identical_networks_double_q_learning_is_plain():
    (double, step), (plain, _) = (scrambled("cascade-dqn", double=each) for each in (True, False))
    torch.testing.assert_close(double.loss(step, double), plain.loss(step, plain))


def test_ppo_recomputes_the_propensities_that_it_sampled_with():
    agent, step = scrambled("ppo")
    choices = step.slates.choices
    chances = agent.slot_log_chances(step.observation, choices).gather(2, choices[..., None])[..., 0].exp()
    torch.testing.assert_close(chances, step.slates.propensities)


def test_advantages_do_not_cross_a_cut():
    assert discounted_sums(torch.tensor([1.0, 2, 4, 8]), torch.tensor([0.5, 0, 0.5, 0.5])).tolist() == [
        2,
        2,
        8,
        8,
    ]


@pytest.mark.parametrize(("k", "optimum"), [(1, [1, 0]), (2, [10 / 19, 9 / 19])])
def test_the_top_k_correction_spreads_the_policy_whatever_was_logged(k, optimum):
    rewards, logits = torch.tensor([10.0, 9] + [1] * 8), torch.zeros(10, requires_grad=True)
    logging = torch.arange(1.0, 11) / 55
    optimiser = torch.optim.Adam([logits], 0.05)
    for _ in range(1500):
        optimiser.zero_grad()
        (logging * top_k_losses(logits.log_softmax(0), logging, rewards, k, cap=1e9)).sum().backward()
        optimiser.step()
    assert logits.softmax(0)[:2].tolist() == pytest.approx(optimum, abs=0.01)
