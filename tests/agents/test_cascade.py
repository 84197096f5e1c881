from itertools import combinations

import pytest
import torch

from rlrecsys.agents.agent import Layout
from rlrecsys.agents.nn.slots import fill_slots
from rlrecsys.agents.slate.cascade import CascadeDQN
from rlrecsys.envs.registry import make_world


@pytest.mark.parametrize("seed", range(5))
def test_exact_heads_find_the_best_of_all_subsets(seed):
    draws = torch.rand(20, generator=torch.Generator().manual_seed(seed)).tolist()
    values = dict(zip(map(frozenset, combinations(range(6), 3)), draws, strict=True))
    prefix = set()

    def best_completions(slot, last):
        prefix.update(last[0].tolist())
        return torch.tensor([[max(v for s, v in values.items() if prefix | {a} <= s) for a in range(6)]])

    slate = fill_slots(best_completions, torch.ones((1, 6), dtype=torch.bool), 3).choices[0]
    assert frozenset(slate.tolist()) == max(values, key=values.get)


@torch.no_grad()
def test_each_slot_maximises_the_head_that_the_loss_trains():
    world = make_world({"world": "shop", "items": 9})
    torch.manual_seed(0)
    agent = CascadeDQN(CascadeDQN.config_class(), Layout.of(world), world.item_features)
    torch.nn.init.normal_(agent.heads.output.weight)
    seen = world.observe(world.start(50, torch.Generator().manual_seed(0)))
    slates = agent.act(seen, 4).choices
    for slot in range(4):
        tried = [torch.cat([slates[:, :slot], torch.full((50, 1), item)], 1) for item in range(9)]
        values = torch.stack([agent.prefix_values(seen, slate)[:, slot] for slate in tried], 1)
        assert values.scatter(1, slates[:, :slot], -1e9).argmax(1).equal(slates[:, slot])
