"""Agents in the arcade, beside its rules, on reward, true regret and coverage.

python benchmarks/arcade.py --seeds 0 1 2 --set agent.steps=240000 agent.users=256 agent.batch_size=256

Regret is the expected reward of the best list for the true taste, less that of the list shown, were no play
to fail. The best list is found by local search, so the true regret can only be larger.
"""

import argparse
import time
from dataclasses import replace
from tempfile import TemporaryDirectory

import torch
from torch import Tensor
from torch.distributions import Binomial

import rlrecsys
from rlrecsys.bundle.storage import load_bundle
from rlrecsys.cli.options import overrides
from rlrecsys.core.local_ray import local_ray
from rlrecsys.core.policy import Policy, RandomPolicy, top_slates
from rlrecsys.core.seeding import generator_for
from rlrecsys.envs.registry import make_world
from rlrecsys.envs.retrieved import RetrievedWorld, retrieving
from rlrecsys.envs.synthetic.arcade import Arcade, Player
from rlrecsys.evaluation.intervals import estimate

USERS, POOL = 300, 20


def expected_reward(world: Arcade, taste: Tensor, items: Tensor) -> Tensor:
    """Of lists [B, L, K]. Of n clicks in a window, a slot gets a binomial share."""
    reward, cap = world.config.reward, world.config.cap
    appeal, minutes = world.appeal_and_minutes(taste[:, None], items)
    dwell = appeal.exp() / (1 + appeal.exp().sum(2, keepdim=True)) * minutes / cap * -(-cap / minutes).expm1()
    counts = torch.arange(reward.window + 1.0)
    totals = Binomial(reward.window, logits=appeal.logsumexp(2, keepdim=True)).log_prob(counts).exp()
    ways = (counts[:, None] + 1).lgamma() - (counts + 1).lgamma() - (counts[:, None] - counts + 1).lgamma()
    table = ways.exp() * torch.special.entr((counts / counts[:, None].clamp(min=1)).clamp(max=1))  # [n, own]
    share = appeal.softmax(2).double()[..., None]
    given_total = ((share / (1 - share)) ** counts @ table.T.double()) * (1 - share) ** counts
    entropy = (given_total.sum(2) * totals).sum(2) / torch.tensor(items.shape[2]).log()
    return reward.dwell * dwell.sum(2) + reward.evenness * entropy.float()


def best_reward(world: Arcade, state: Player) -> Tensor:
    """Each slot in turn takes the best of the likeliest and longest plays, or swaps with another slot."""
    every = torch.arange(world.config.items)[:, None]
    appeal, minutes = (each[..., 0] for each in world.appeal_and_minutes(state.taste[:, None], every[None]))
    pool = top_slates(appeal + 0.5 * minutes.log(), world.observe(state).mask, POOL).choices
    best = pool[:, : world.slate_size]
    for slot in 2 * list(range(world.slate_size)):
        lists = best[:, None].where(best[:, None] != pool[..., None], best[:, None, slot, None])
        lists[..., slot] = pool
        values, places = expected_reward(world, state.taste, lists).max(1)
        best = lists[torch.arange(len(best)), places]
    return values


@torch.no_grad()
def measure(seen: RetrievedWorld, policy: Policy, is_agent: bool) -> Tensor:
    """Each user's mean reward and regret a list, and the catalogue's coverage [3, U]."""
    world, draws, luck = seen.world, generator_for(0, "benchmark"), generator_for(0, "policy")
    state, totals, shown = seen.start(USERS, draws), torch.zeros((2, USERS)), []
    for _ in range(world.horizon):
        inner, view = state.inner, state.view
        if not is_agent:
            state = replace(state, view=(view := world.observe(inner)))
        choices = policy.act(view, world.slate_size, luck).choices
        shown.append(view.items_at(choices))
        regret = best_reward(world, inner) - expected_reward(world, inner.taste, shown[-1][:, None])[:, 0]
        state, response = seen.step(state, choices, draws)
        totals += torch.stack([response.reward, regret]) / world.horizon
    return torch.cat([totals, torch.full((1, USERS), len(torch.cat(shown).unique()) / world.config.items)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="envs/arcade.yaml")
    parser.add_argument("--algos", nargs="+", default=["listwise-ddpg"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    world = make_world(arguments.env)
    seen, settings = retrieving(world, world.config.items), overrides(arguments.set)
    rules = world.rules() | {"random": RandomPolicy()}
    rows = {name: measure(seen, rule, is_agent=False) for name, rule in rules.items()}
    with local_ray(), TemporaryDirectory() as folder:
        for algo in arguments.algos:
            runs = []
            for seed in arguments.seeds:
                run, began = f"{folder}/{algo}-{seed}", time.process_time()
                rlrecsys.train(env=arguments.env, out=run, algo=algo, seed=seed, settings=settings)
                spent = time.process_time() - began
                runs.append(measure(seen, load_bundle(run).policy, is_agent=True))
                print(f"{algo}, seed {seed}: {runs[-1][0].mean():.2f} in {spent:.0f} CPU s", flush=True)
            rows[algo] = torch.stack(runs).mean(0)
    print("Reward, less click-greedy's, less popular's, true regret, coverage")
    for name, (reward, regret, coverage) in rows.items():
        gains = (f"{estimate(reward - rows[rival][0]):+.1f}" for rival in ("click-greedy", "popular"))
        cells = f"{estimate(reward):.1f}", *gains, f"{estimate(regret):.1f}", f"{coverage[0]:.0%}"
        print(f"| {name} |", " | ".join(cells), "|")
