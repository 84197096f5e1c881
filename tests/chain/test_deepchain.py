from dataclasses import replace

import pytest
import torch

from rlrecsys.agents.agent import Layout, Transitions
from rlrecsys.agents.chain.deepchain import DeepChain, DeepChainConfig
from rlrecsys.agents.chain.networks import Dynamics
from rlrecsys.envs.registry import make_world
from rlrecsys.evaluation.rollouts import mean_reward
from rlrecsys.training.sampler import Sampler
from rlrecsys.training.trainer import read_snapshot, snapshot
from tests.quick import algorithm_for

CART_ONLY = {"world": "funnel", "items": 16, "topics": 2, "slate_sizes": [3, 2, 2], "click_reward": 0}


def untrained(env="funnel", **settings):
    world = make_world(env)
    torch.manual_seed(0)
    agent = DeepChain(DeepChainConfig(**settings), Layout.of(world), world.item_features)
    for weights in agent.parameters():
        weights.data += 0.05 * torch.randn_like(weights)
    return world, agent


def test_a_slates_value_is_the_mean_over_skip_click_and_leave():
    _, agent = untrained(gamma=0.9)
    agent.behaviour.slots.data.zero_(), agent.behaviour.rivalry.data.fill_(1)
    moves = torch.tensor([[[0.5, 0, 0, 0.5], [0, 1, 0, 0], [0, 0, 0, 1]]])
    dynamics = Dynamics(
        torch.tensor([[2.0, 1.0]]), torch.tensor([[1.0, 5.0]]), moves.log(), torch.zeros(1, 2)
    )
    values = torch.tensor([[[10.0, 0, 0], [0, 20, 0], [30, 30, 30]]])
    first_page, slate = torch.zeros(1, dtype=torch.long), torch.tensor([[0, 1, -1, -1]])
    skip, click, last_click = 0.9 * 0.5 * 10, 1 + 0.9 * 20, 5
    appraisal = agent.appraise(dynamics, values, first_page, slate, torch.ones(1))
    assert appraisal.value.item() == pytest.approx((skip + 2 * click + last_click) / 4)
    assert appraisal.marginal_values[0, 0] > 0 > appraisal.marginal_values[0, 1]


def test_steps_at_the_entrance_train_no_other_pages_actor_or_attention():
    world, agent = untrained()
    with torch.no_grad():
        sampler = Sampler(world, 64, torch.Generator().manual_seed(0))
        step = sampler.step(agent, 0)
        step.observation = replace(step.observation, recent=step.next_observation.recent)
        batch = agent.prepare(Transitions.stack([step]))[0]
    agent.loss(batch, None).mean().backward()
    assert [actor.heads.output.weight.grad is not None for actor in agent.actors] == [True, False, False]
    assert agent.critics[0].heads.reader.attention.grad.any(1).tolist() == [True, False, False]


@pytest.mark.usefixtures("ray_cluster")
@pytest.mark.parametrize(
    ("team", "actors", "critics"), [("shared", 5, 1), ("independent", 5, 5), ("single", 1, 1)]
)
def test_a_checkpoint_holds_so_many_actors_and_critics(team, actors, critics):
    algorithm = algorithm_for("deepchain", {"world": "portal", "items": 20}, team=team, steps=512)
    algorithm.train()
    names = read_snapshot(snapshot(algorithm))["learner_group"]["learner"]["rl_module"]["default_policy"]
    algorithm.stop()
    for part, count in {"actors": actors, "critics": critics}.items():
        assert len({name.split(".")[2] for name in names if name.startswith(f"agent.{part}.")}) == count


@pytest.mark.usefixtures("ray_cluster")
def test_with_no_reward_of_its_own_the_entrance_learns_the_way_to_the_cart():
    world, earned = make_world(CART_ONLY), {}
    for team in ("shared", "independent"):
        algorithm = algorithm_for(
            "deepchain",
            CART_ONLY,
            team=team,
            steps=16_000,
            users=256,
            fragment=2,
            lr=6e-3,
            batch_size=256,
            validations=1,
        )
        algorithm.train()
        earned[team] = mean_reward(world, algorithm.current_agent(), users=10_000, seed=0)
        algorithm.stop()
    assert earned["shared"] > 2 * mean_reward(world, world.rules()["true click-greedy"], users=10_000, seed=0)
    assert earned["shared"] > 2 * earned["independent"]
