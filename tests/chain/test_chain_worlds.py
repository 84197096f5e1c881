from itertools import permutations

import pytest
import torch

import rlrecsys
from rlrecsys.core.policy import RandomPolicy
from rlrecsys.envs.registry import make_world
from rlrecsys.evaluation.intervals import estimate
from rlrecsys.evaluation.rollouts import REWARD, mean_reward, play, visit_totals

SMALL = {"world": "funnel", "items": 6, "topics": 2, "slate_sizes": [3, 2, 1]}


def test_no_slate_beats_the_funnels_optimum_and_one_attains_it():
    world = make_world(SMALL)
    best = world.optimum()
    for page, size in enumerate(world.pages.values()):
        slates = torch.tensor(list(permutations(range(6), size)))
        odds = (world.appeal[page][..., slates] - 0.3 * torch.arange(size)).exp()
        earned = (odds * best.worths[page][..., slates]).sum(3) + best.if_skipped[page, ..., None]
        assert (earned / (1 + odds.sum(3))).amax(2) == pytest.approx(best.values[page], rel=1e-3)


def test_the_optimal_rule_earns_the_optimum_and_myopia_far_less():
    world = make_world("funnel")
    clicks, rewards, optimal = (visit_totals(world, rule, 6000, 0)[REWARD] for rule in world.rules().values())
    assert estimate(optimal).low < world.optimum().values[0, :, -1].mean() < estimate(optimal).high
    assert max(clicks.mean(), rewards.mean()) < 0.75 * optimal.mean()


def test_a_log_names_its_pages_and_each_has_its_own_size_and_stock():
    world, log = make_world("portal"), rlrecsys.simulate("portal", visits=200)
    assert dict(log.group_by("impression", "page").len().select("page", "len").unique().rows()) == world.pages
    assert world.stock[log["page"].str.tail(1).cast(int).to_torch() - 1, log["item"].to_torch()].all()


@pytest.mark.parametrize(("name", "logged"), [("portal", 5), ("shop", 0)])
def test_a_history_holds_the_pages_and_no_inner_state(name, logged):
    class Watcher(RandomPolicy):
        memory = 10

        def act(self, observation, k, generator=None):
            seen.append(observation.history.context)
            return super().act(observation, k, generator)

    seen = []
    list(play(make_world(name), Watcher(), 50, seed=0))
    if logged:
        assert seen[2].shape[1:] == (2, logged)
        assert (seen[2].sum(2) == 1).all()
    else:
        assert seen[2] is None


def test_on_the_grid_place_and_neighbours_matter():
    world = make_world("grid")
    alike, paired = world.click_chances(
        torch.zeros(2, 6), torch.tensor([[0, 6, 2, 4, 4, 2], [0, 1, 2, 4, 4, 2]])
    )
    assert alike[0] < 0.5 < paired[0]
    assert paired[1] < paired[0]
    greedy, searched = (mean_reward(world, rule, users=300, seed=0) for rule in world.rules().values())
    assert searched > 1.5 * greedy
