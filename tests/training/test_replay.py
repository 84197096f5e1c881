import pytest
import torch

from rlrecsys.agents.agent import ReplayConfig
from rlrecsys.training.replay import ROWS, WEIGHTS, ReplayBuffer


def test_replay_keeps_the_latest_steps():
    replay = ReplayBuffer(ReplayConfig(capacity=5))
    for first in (0, 3, 6):
        replay.add({"done": torch.arange(first, first + 3)})
    assert set(replay.sample(200, 0, torch.Generator())["done"].tolist()) == {4, 5, 6, 7, 8}


def test_full_correction_undoes_the_priorities():
    replay = ReplayBuffer(ReplayConfig(capacity=4, prioritised=True))
    replay.add({"done": torch.arange(3)})
    replay.reprioritise(torch.arange(3), torch.tensor([0.01, 1.0, 100.0]))
    replay.add({"done": torch.arange(1)})
    batch = replay.sample(20_000, 1, torch.Generator().manual_seed(0))
    counts, weights = batch[ROWS].bincount(), batch[ROWS].bincount(batch[WEIGHTS])
    assert (counts[2] / counts[1]).item() == pytest.approx(10**0.6, rel=0.01)
    assert counts[3].item() == pytest.approx(counts[2].item(), abs=3)
    assert (weights / weights.sum()).tolist() == pytest.approx([0.25] * 4, abs=0.005)


def test_each_stratum_gets_its_exact_share():
    replay = ReplayBuffer(ReplayConfig(capacity=1000, stratified=True))
    strata = torch.tensor([0] * 7 + [1] * 2 + [2])
    users = strata.repeat(100)
    replay.add({"done": users, "observation.context": torch.eye(3)[users]})
    for seed in range(5):
        assert replay.sample(10, 0, torch.Generator().manual_seed(seed))["done"].bincount().tolist() == [
            7,
            2,
            1,
        ]
