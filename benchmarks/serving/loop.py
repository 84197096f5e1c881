"""Serve, gather, retrain and swap against a simulated shop, over HTTP, for several rounds."""

import argparse
from functools import partial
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
from rlrecsys.serving.http.messages import MAX_BULK
from rlrecsys.workflows.demo import SETTINGS

VISITS, TEST_USERS = [1000, 2000, 4000, 8000, 8000], 5000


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


def loop(folder, env, first_visits, visits, explore, trial, seed):
    world, run = make_world(env), folder / "run"
    rlrecsys.simulate(env, folder / "log.parquet", visits=first_visits, seed=seed)
    rlrecsys.train(folder / "log.parquet", run, seed=seed, settings=SETTINGS)
    rewards = true_rewards(world, run)
    print(
        f"seed {seed}, at the start: {estimate(rewards):.2f} with {rlrecsys.evaluate(run).algo}", flush=True
    )
    with rlrecsys_serve(run, "--explore", explore, "--explore-among", len(world.item_features)) as (port, _):
        watch = partial(rlrecsys.keep_fresh, run, after_events=1, wait_minutes=0, seed=seed)
        for number, count in enumerate(visits, 1):
            gather(port, world, count, derive_seed(seed, "round", number))
            share = trial if trial and number < len(visits) else None  # the last round only ends its A/B test
            outcome, before = next(watch(trial=share)), rewards
            if outcome.swapped_in:
                rewards = true_rewards(world, outcome.swapped_in)
            change = estimate(rewards - before)
            print(
                f"seed {seed}, round {number}: {estimate(rewards):.2f} ({change:+.2f}). {outcome}", flush=True
            )
            assert (
                post(port, "/admin/status", method="GET")[0] == 200
            )  # it answers once the models are loaded


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="shop")
    parser.add_argument("--first-visits", type=int, default=500, help="in the log of the first model")
    parser.add_argument("--visits", type=int, nargs="+", default=VISITS, help="whole thousands, by round")
    parser.add_argument("--explore", type=float, default=0.2)
    parser.add_argument("--trial", type=float, default=0.5, help="with 0, the off-policy gate decides")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    settings = vars(parser.parse_args())
    torch.set_num_threads(1)
    for seed in settings.pop("seeds"):
        with TemporaryDirectory() as folder:
            loop(Path(folder), **settings, seed=seed)
