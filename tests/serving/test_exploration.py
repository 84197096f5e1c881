import polars as pl
import pytest
import torch

from rlrecsys.agents.shipped import PolicySpec, ShippedPolicy
from rlrecsys.core.observation import NO_ITEM, Observation
from rlrecsys.recommenders.slate import popular_policy
from rlrecsys.serving.live_policy import Exploring

DRAWS = 100_000


def draw(policy, allowed, k, among):
    observation = Observation(torch.tensor(allowed).expand(DRAWS, -1), torch.zeros(DRAWS, 0))
    return Exploring(policy, 0.4, among).recommend(observation, k, torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    "policy",
    [popular_policy(torch.arange(6.0)), ShippedPolicy(PolicySpec(algo="random", items=6))],
    ids=["greedy", "random"],
)
def test_logged_propensities_are_the_frequencies_of_slates(policy):
    slates = draw(policy, [True, True, True, True, False, True], k=2, among=4)
    logged = pl.DataFrame({"slate": slates.choices.numpy(), "chance": slates.propensities.prod(1).numpy()})
    kinds = logged.group_by("slate").agg(
        pl.col("chance").mean(), seen=pl.len() / DRAWS, spread=pl.std("chance")
    )
    assert kinds["chance"].sum() == pytest.approx(1, abs=1e-4)
    assert kinds["seen"].to_list() == pytest.approx(kinds["chance"].to_list(), abs=0.005)
    assert kinds["spread"].max() < 1e-6
    assert not (slates.choices == 4).any()


def test_slots_beyond_the_allowed_items_stay_empty():
    slates = draw(popular_policy(torch.arange(3.0)), [True, False, True], k=3, among=5)
    assert slates.choices.unique(dim=0).tolist() == [[0, 2, NO_ITEM], [2, 0, NO_ITEM]]
    assert slates.propensities.unique().tolist() == pytest.approx([0, 0.2, 0.8, 1])
