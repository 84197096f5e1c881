"""From a log alone: simulate a world's log, run the default `train`, and score in the true world.

python benchmarks/from_logs.py envs/shop-large.yaml --visits 40000 --seeds 0 1 2
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import rlrecsys
from rlrecsys.cli.options import overrides
from rlrecsys.cli.printing import show_comparison
from rlrecsys.core.seeding import derive_seed
from rlrecsys.envs.registry import make_world
from rlrecsys.evaluation.later_results import baselines_of
from rlrecsys.evaluation.rollouts import REWARD, compare_visits, mean_reward
from rlrecsys.evaluation.true_world import RecommenderPolicy
from rlrecsys.inference.recommender import Recommender


def run(env: str, visits: int, users: int, seed: int, settings: dict, folder: Path) -> None:
    rlrecsys.simulate(env, folder / "log.parquet", visits=visits, seed=seed)
    began = time.process_time()
    results = rlrecsys.train(folder / "log.parquet", folder / "run", seed=seed, settings=settings)
    print(f"\n{env}, {visits:,} visits, seed {seed}: trained in {time.process_time() - began:.0f} CPU s")
    print(results.verdict, "Validation:", [round(score, 2) for _, score in results.curve])
    print({name: share.span(".2f") for name, share in results.effects.items()})

    world, shipped = make_world(env), rlrecsys.load(folder / "run")
    greedy = Recommender(baselines_of(folder / "run", shipped)["click-greedy"], shipped.encoder)
    rules = world.rules()
    myopic, best = (
        next(iter(rules)),
        max(rules, key=lambda name: mean_reward(world, rules[name], users=users, seed=1)),
    )
    policies = {"shipped": RecommenderPolicy(shipped), "click-greedy": RecommenderPolicy(greedy)}
    policies |= {name: rules[name] for name in (myopic, best)}
    truth = compare_visits(
        world, policies, "click-greedy", users, derive_seed(seed, "truth"), "in the true world"
    )
    show_comparison(truth)
    ours, theirs, rule = (truth.rows[name][REWARD].mean for name in ("shipped", "click-greedy", best))
    print(
        truth.describe_gain("shipped"),
        f"{ours / theirs:.2f} × click-greedy, {ours / rule:.0%} of the best rule.",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env")
    parser.add_argument("--visits", type=int, default=40_000)
    parser.add_argument("--users", type=int, default=2000, help="how many to score on")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        with TemporaryDirectory() as folder:
            run(
                arguments.env, arguments.visits, arguments.users, seed, overrides(arguments.set), Path(folder)
            )
