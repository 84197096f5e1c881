"""Serve, gather, retrain and swap against a simulated shop, over HTTP, for several rounds."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from servers import post, rlrecsys_serve

import rlrecsys
from rlrecsys.core.seeding import derive_seed, generator_for
from rlrecsys.envs.registry import make_world
from rlrecsys.evaluation.intervals import estimate
from rlrecsys.evaluation.rollouts import REWARD, visit_totals
from rlrecsys.evaluation.true_world import RecommenderPolicy
from rlrecsys.serving.messages import MAX_BULK

SHOP = {"world": "shop", "slate_size": 2, "taste": 3}
FIRST_VISITS, TEST_USERS = 20, 3000


def in_bulk(port, path, field, bodies):
    for first in range(0, len(bodies), MAX_BULK):
        status, reply = post(port, path, {field: bodies[first : first + MAX_BULK]})
        assert status == 200, status
        yield from next(iter(reply.values()))


def gather(port, world, visits, seed):
    """Visitors arrive in waves, as a site's do, and report every list that they see."""
    generator = generator_for(seed, "visitors")
    for wave in range(visits // 1000):
        state, users = world.start(1000, generator), torch.arange(1000)
        for _ in range(world.horizon):
            requests = [{"user": f"{seed}-{wave}-{user}", "k": world.slate_size} for user in users.tolist()]
            replies = list(in_bulk(port, "/recommend/bulk", "requests", requests))
            choices = torch.tensor([[slot["item"] for slot in reply["items"]] for reply in replies])
            state, response = world.step(state, choices, generator)
            reports = [{"impression": reply["impression"]} for reply in replies]
            for row, slot in response.clicks.nonzero().tolist():
                reports[row] |= {
                    "item": int(choices[row, slot]),
                    "reward": float(response.rewards[row, slot]),
                }
            assert not any(each["duplicate"] for each in in_bulk(port, "/feedback/bulk", "feedback", reports))
            state, users = state[~response.left], users[~response.left]
            if not len(users):
                break


def true_rewards(world, run):
    return visit_totals(world, RecommenderPolicy(rlrecsys.load(run)), TEST_USERS, seed=0)[REWARD]


def loop(folder, algo, rounds, visits, gate, bait, items, disappointment, seed):
    shop = SHOP | {"bait_share": bait, "items": items, "disappointment": disappointment}
    world, run = make_world(shop), folder / "run"
    rlrecsys.simulate(shop, folder / "log.parquet", visits=FIRST_VISITS, seed=seed)
    rlrecsys.train(folder / "log.parquet", run, algo=algo, seed=seed)
    first = rewards = true_rewards(world, run)
    print(f"seed {seed}, round 0: {estimate(first):.2f} a visit", flush=True)
    with rlrecsys_serve(run, "--explore", 0.5) as (port, _):
        watch = rlrecsys.keep_fresh(run, after_events=1, wait_minutes=0, by=gate, seed=seed)
        for number in range(1, rounds + 1):
            gather(port, world, visits, derive_seed(seed, "round", number))
            if gate == "none":
                new, outcome = folder / str(number), "Swapped by hand."
                rlrecsys.retrain(run, new, wait_minutes=0, seed=seed)
                assert post(port, "/admin/swap", {"run": str(new)})[0] == 200
            else:
                outcome = next(watch)
                new = outcome.swapped_in
            rewards = rewards if new is None else true_rewards(world, new)
            gain = estimate(rewards - first)
            print(
                f"seed {seed}, round {number}: {estimate(rewards):.2f} ({gain:+.2f}). {outcome}", flush=True
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algo", default="click-greedy")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--visits", type=int, default=5000, help="in each round")
    parser.add_argument("--gate", choices=["visit", "impression", "none"], default="impression")
    parser.add_argument("--bait", type=float, default=0, help="the share of tempting but poor items")
    parser.add_argument("--items", type=int, default=16)
    parser.add_argument("--disappointment", type=float, default=0, help="how far poor items drive users off")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    settings = vars(parser.parse_args())
    torch.set_num_threads(1)
    for seed in settings.pop("seeds"):
        with TemporaryDirectory() as folder:
            loop(Path(folder), **settings, seed=seed)
