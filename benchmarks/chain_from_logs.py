"""A chain from a log alone: simulate a log, run `train --task chain`, and score in the true world.

python benchmarks/chain_from_logs.py envs/funnel.yaml --seeds 0 1 2
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import rlrecsys
from rlrecsys.cli.options import overrides
from rlrecsys.core.policy import top_slates
from rlrecsys.core.seeding import derive_seed
from rlrecsys.envs.registry import describe_world, make_world
from rlrecsys.envs.rules import ScoreRule
from rlrecsys.envs.synthetic.funnel import Funnel
from rlrecsys.envs.synthetic.portal import TASTES, Portal
from rlrecsys.evaluation.rollouts import REWARD, compare_visits, mean_reward
from rlrecsys.evaluation.true_world import RecommenderPolicy
from rlrecsys.inference.recommender import Recommender
from rlrecsys.recommenders.chain import PageGreedyPolicy


class InferringTaste:
    """A portal's planner that knows all but the user's taste, and infers that by Bayes' rule."""

    memory = 100

    def __init__(self, world: Portal, planner: ScoreRule) -> None:
        self.world, self.planner = world, planner
        self.tastes = world.config.taste * torch.randn(
            512, TASTES, generator=torch.Generator().manual_seed(0)
        )
        self.matches = world.direction @ self.tastes.T

    def act(self, observation, k, generator=None):
        world, evidence = self.world, torch.zeros(len(observation), len(self.tastes))
        for age in range(observation.history.items.shape[1]):
            step = observation.history[:, age]
            pages, clicks = step.context.argmax(1), step.clicks[..., None]
            odds = (world.pull[pages[:, None], step.items][..., None] + self.matches[step.items]).exp()
            seen = (world.attention[pages] * step.shown)[..., None]
            if world.config.several_clicks:
                chances = seen * odds / (1 + odds)
                evidence += chances.where(clicks, 1 - chances).log().sum(1)
            else:
                evidence += (seen * odds).where(clicks, 1).log().sum(1) - (seen * odds).sum(1).log1p()
        context = observation.context.clone()
        context[:, -1 - TASTES : -1] = evidence.softmax(1) @ self.tastes
        return self.planner.act(replace(observation, context=context), k)


class InferringFavourite:
    """The funnel's optimal rule, averaged over what Bayes' rule says of the favourite topic."""

    memory = 100

    def __init__(self, world: Funnel) -> None:
        self.world, self.scores = world, world.optimum().scores

    def act(self, observation, k, generator=None):
        world, evidence = self.world, torch.zeros(len(observation), self.world.config.topics)
        focus = torch.full((len(observation),), world.config.topics)
        for age in range(observation.history.items.shape[1]):
            step = observation.history[:, age]
            appeal = world.appeal[step.context.argmax(1)[:, None], :, focus[:, None], step.items]
            odds = (appeal - world.config.position_bias * step.positions[..., None]).exp() * step.shown[
                ..., None
            ]
            evidence += odds.where(step.clicks[..., None], 1).log().sum(1) - odds.sum(1).log1p()
            focus = world.topic[(step.items * step.clicks).sum(1)].where(step.clicks.any(1), focus)
        scores = (evidence.softmax(1)[:, None] @ self.scores[observation.pages, :, focus])[:, 0]
        return top_slates(scores, observation.mask, k)


def run(env: dict, visits: int, noise: float, users: int, seed: int, settings: dict, folder: Path) -> None:
    rlrecsys.simulate(env, folder / "log.parquet", visits=visits, noise=noise, seed=seed)
    began = time.process_time()
    results = rlrecsys.train(
        folder / "log.parquet", folder / "run", task="chain", seed=seed, settings=settings
    )
    print(
        f"\n{env}, {visits:,} visits, seed {seed}: trained in {time.process_time() - began:.0f} CPU seconds"
    )
    print(results.verdict, "Validation:", [round(score, 2) for _, score in results.curve])

    world, shipped = make_world(env), rlrecsys.load(folder / "run")
    greedy = PageGreedyPolicy.around(
        shipped.policy.chain, shipped.policy.retriever, shipped.policy.spec.items
    )
    rules = world.rules()
    best = max(rules, key=lambda name: mean_reward(world, rules[name], users=users // 2, seed=1))
    policies = {
        "shipped": RecommenderPolicy(shipped, list(world.pages)),
        "click-greedy": RecommenderPolicy(Recommender(greedy, shipped.encoder), list(world.pages)),
        "logging": ScoreRule(world.click_scores, noise),
        best: rules[best],
    }
    if isinstance(world, Portal):
        policies["the same, inferring taste"] = InferringTaste(world, rules[best])
    elif isinstance(world, Funnel):
        policies["the same, inferring taste"] = InferringFavourite(world)
    truth = compare_visits(world, policies, "click-greedy", users, derive_seed(seed, "truth"), "")
    for name, row in truth.rows.items():
        share = truth.rows["shipped"][REWARD].mean / row[REWARD].mean
        print(f"{name:40}{row[REWARD]:.2f}   shipped is {share:.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env")
    parser.add_argument("--world", nargs="+", default=[], metavar="KEY=VALUE", help="laid over the file")
    parser.add_argument("--visits", type=int, default=30_000)
    parser.add_argument("--noise", type=float, default=1.0, help="of the logging policy")
    parser.add_argument("--users", type=int, default=6000, help="how many to score on")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    env = describe_world(given.env) | overrides(given.world)
    for seed in given.seeds:
        with TemporaryDirectory() as folder:
            run(env, given.visits, given.noise, given.users, seed, overrides(given.set), Path(folder))
