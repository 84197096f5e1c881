"""Agents trained straight in a known world, with the same network and budget, and scored on the same users.

python benchmarks/chain_teams.py teams envs/funnel-small.yaml --steps 100000
python benchmarks/chain_teams.py layout envs/grid.yaml --steps 400000
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import rlrecsys
from rlrecsys.bundle.storage import load_bundle
from rlrecsys.core.local_ray import local_ray
from rlrecsys.envs.registry import make_world
from rlrecsys.envs.retrieved import retrieving
from rlrecsys.evaluation.intervals import estimate
from rlrecsys.evaluation.rollouts import REWARD, visit_totals

STUDIES = {
    "teams": {
        "shared": ("deepchain", {}),
        "independent": ("deepchain", {"team": "independent"}),
        "single": ("deepchain", {"team": "single"}),
        "model-free": ("deepchain", {"targets": "model-free"}),
    },
    "layout": {"deeppage": ("deeppage", {}), "ppo": ("ppo", {})},
}


def trained(env, algo, settings, seed):
    with TemporaryDirectory() as folder:
        rlrecsys.train(env=env, out=Path(folder) / "run", algo=algo, seed=seed, settings={"agent": settings})
        return load_bundle(Path(folder) / "run").policy.agent


def show(name, world, policies, users):
    """A policy for each seed. The interval is over all their users; each seed's mean follows."""
    totals = torch.stack(
        [visit_totals(world, policy, users, 1000 + n)[REWARD] for n, policy in enumerate(policies)]
    )
    print(
        f"{name:32}{estimate(totals.flatten()):.2f}  ",
        *(f"{mean:.2f}" for mean in totals.mean(1)),
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("env")
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--users", type=int, default=10_000, help="to score each seed on")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--only", nargs="+", help="of the study's rows")
    given = parser.parse_args()
    world = make_world(given.env)
    if hasattr(world, "optimum"):
        print(f"{'optimum, exactly':32}{world.optimum().values[0, :, -1].mean():.2f}")
    for name, rule in world.rules().items():
        show(name, world, [rule] * len(given.seeds), given.users)
    with local_ray():
        for name, (algo, settings) in STUDIES[given.study].items():
            if given.only and name not in given.only:
                continue
            budget = {"steps": given.steps, "validations": 2}
            agents = [trained(given.env, algo, settings | budget, seed) for seed in given.seeds]
            show(name, retrieving(world, 40), agents, given.users)
