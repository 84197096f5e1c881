"""The methods for small data, each beside its myopic form.

python benchmarks/planners.py --movielens ml-100k/u.data
python benchmarks/planners.py --env shop
"""

import argparse
import time
from collections.abc import Callable

from torch import Tensor

import rlrecsys
from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.core.progress import silent
from rlrecsys.core.seeding import derive_seed
from rlrecsys.data.dataset import Dataset, Part, load_dataset
from rlrecsys.data.options import DataOptions
from rlrecsys.envs.registry import make_world
from rlrecsys.evaluation.intervals import estimate
from rlrecsys.evaluation.ranking import HeldOut
from rlrecsys.evaluation.rollouts import REWARD, visit_totals
from rlrecsys.evaluation.true_world import RecommenderPolicy
from rlrecsys.inference.recommender import Recommender
from rlrecsys.recommenders.registry import method_class
from rlrecsys.recommenders.slate import popular_policy

TREES = {"regressor": "trees", "trees": 20, "steps": 20_000}
ROWS = [  # a method, its settings, and those that make it its own baseline
    ("ngram-q", {}, {"gamma": 0}),
    ("ngram-q", {"update": "sarsa"}, {"gamma": 0}),
    ("mdp", {}, {"boost": 1}),
    ("fqi", {}, {"gamma": 0}),
    ("fqi", TREES, {"gamma": 0}),
    ("dj-mc", {}, {"length": 1}),
]


def table(dataset: Dataset, score: Callable[[ShippedPolicy], Tensor], seed: int) -> None:
    """`score` gives a figure for each user."""
    log = dataset.sequences
    clicked = log.items[log.clicks & (dataset.parts == Part.TRAIN)[log.row_steps]]
    popular = popular_policy(clicked.bincount(minlength=len(dataset.encoder.items)))
    print(f"popular: {estimate(score(popular)):.3f}")
    print("| Method | Score | Baseline | Its score | Paired difference | CPU seconds to fit |")
    for algo, settings, myopic in ROWS:
        method, began = method_class(algo), time.process_time()
        policy = method.fit(dataset, Part.TRAIN, method.config_class(**settings), seed, silent)
        seconds = time.process_time() - began
        baseline = method.fit(dataset, Part.TRAIN, method.config_class(**settings | myopic), seed, silent)
        ours, theirs = score(policy), score(baseline)
        cells = f"{estimate(ours):.3f} | {myopic} | {estimate(theirs):.3f} | {estimate(ours - theirs):+.3f}"
        print(f"| {algo} {settings or ''} | {cells} | {seconds:.1f} |", flush=True)


def on_movielens(ratings: str, seed: int) -> None:
    print("HR@10 of each user's last rating")
    dataset = load_dataset(ratings, DataOptions(negative_below=0, split="last"))
    held_out = HeldOut.among(dataset.sequences, dataset.encoder, dataset.parts == Part.TEST)
    table(dataset, lambda policy: held_out.score(policy)["HR@10"], seed)


def in_world(env: str, visits: int, users: int, seed: int) -> None:
    print(f"Reward per visit in the true {env} (simulated), from a log of {visits:,} visits")
    world, dataset = make_world(env), load_dataset(rlrecsys.simulate(env, visits=visits, seed=seed))

    def rewards(policy) -> Tensor:
        return visit_totals(world, policy, users, derive_seed(seed, "truth"))[REWARD]

    for name, rule in world.rules().items():
        print(f"{name}: {estimate(rewards(rule)):.3f}")
    table(dataset, lambda policy: rewards(RecommenderPolicy(Recommender(policy, dataset.encoder))), seed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--movielens")
    parser.add_argument("--env")
    parser.add_argument("--visits", type=int, default=20_000)
    parser.add_argument("--users", type=int, default=3000, help="how many to score on")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.movielens:
        on_movielens(arguments.movielens, arguments.seed)
    if arguments.env:
        in_world(arguments.env, arguments.visits, arguments.users, arguments.seed)
