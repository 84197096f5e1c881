"""Click rate on a new population against interactions with it: pre-trained, from scratch, and LinUCB.

Two populations share a shop's catalogue. One user model is fitted to each. The first retrieves and
pre-trains. The second stands in for the new users, and is met only by interacting with it.
"""

from functools import partial

import polars as pl
import torch

import rlrecsys
from rlrecsys.agents.nn.layers import at
from rlrecsys.agents.slate.ppo import PPOConfig, SlatePPO
from rlrecsys.core.local_ray import local_ray
from rlrecsys.core.policy import top_slates
from rlrecsys.core.seeding import generator_for
from rlrecsys.data.dataset import load_dataset
from rlrecsys.envs.learned.base import InitialStates
from rlrecsys.envs.learned.shortlisted import ShortlistWorld
from rlrecsys.envs.learned.slate import FittedWorld
from rlrecsys.evaluation.intervals import estimate
from rlrecsys.evaluation.rollouts import mean_reward, visit_totals
from rlrecsys.models.retrieval import Retriever
from rlrecsys.models.user.config import UserModelConfig
from rlrecsys.models.user.fitting import fit_user_model
from rlrecsys.training.algorithm import SlateAlgorithmConfig
from rlrecsys.training.job import TrainingJob
from rlrecsys.training.sampler import Sampler
from rlrecsys.training.trainer import train_agent

OLD, NEW = {"world": "shop"}, {"world": "shop", "temptation": 0.5, "boredom": 1.0, "taste": 2.5}
VISITS, USERS, REPORTS = 10_000, 128, (0, 2048, 8192, 32_768, 131_072)


class LinUCB:
    """One ridge regression of clicks on each candidate's features and its item's (Li et al. 2010)."""

    def __init__(self, world):
        self.world, self.moments, self.rewards = world, None, 0

    def features(self, seen):
        ones = torch.ones_like(seen.click_chances[..., None])
        return torch.cat([seen.candidate_features, self.world.item_features[seen.candidates], ones], 2)

    def act(self, seen, k, generator=None, optimism=0.0):
        features = self.features(seen)
        if self.moments is None:  # before any data, trust the old population's model
            return top_slates(seen.click_chances, seen.mask, k)
        solved = features @ torch.linalg.inv(self.moments + torch.eye(len(self.moments)))
        return top_slates(solved @ self.rewards + optimism * (solved * features).sum(2).sqrt(), seen.mask, k)

    def explore(self, seen, progress, generator):
        return self.act(seen, self.world.slate_size, optimism=0.5)

    def learn(self, step):
        shown = at(self.features(step.observation), step.slates.choices).flatten(0, 1)
        self.moments = shown.T @ shown + (0 if self.moments is None else self.moments)
        self.rewards = self.rewards + step.response.clicks.flatten().float() @ shown


def populations():
    logs = [rlrecsys.simulate(env, visits=VISITS, seed=seed) for seed, env in enumerate((OLD, NEW))]
    dataset = load_dataset(
        pl.concat(logs).with_columns(
            time=pl.col("user") % VISITS * 60 + pl.col("impression").rank("dense").over("user")
        )
    )
    is_new, newcomer = dataset.users.to_torch() >= VISITS, torch.tensor([0])
    initial_states = InitialStates.at(dataset, newcomer, 100, dataset.trained_items)
    old, new = (fit_user_model(dataset, UserModelConfig(), 0, users) for users in (~is_new, is_new))
    return (
        ShortlistWorld(FittedWorld(users, initial_states, 4, 60, True), old, Retriever(old, 40, 4))
        for users in (old, new)
    )


def report(name, interactions, world, policy):
    totals = visit_totals(world, policy, 2000, seed=1)
    clicks, slates = totals["clicks per visit"], totals["slates per visit"]
    rate = estimate(
        clicks.sum() / slates.sum() + (clicks - slates * clicks.sum() / slates.sum()) / slates.mean()
    )
    print(f"{name:14}{interactions:>8,}: click rate {rate:.3f}, clicks per visit {estimate(clicks):.2f}")


def adapt(name, world, weights):
    settings = PPOConfig(
        steps=REPORTS[-1], validations=REPORTS[-1] // REPORTS[1], users=USERS, batch_size=256, reuse=4
    )
    algorithm = (
        SlateAlgorithmConfig()
        .for_job(TrainingJob(world, lambda agent: 0.0, weights=weights), SlatePPO, settings)
        .build_algo()
    )
    for interactions in REPORTS:
        while algorithm.record.steps < interactions:
            algorithm.train()
        report(name, interactions, world, algorithm.current_agent())


if __name__ == "__main__":
    old, new = populations()
    with local_ray():
        validate = partial(mean_reward, old, users=1000, seed=0)
        pretrained = train_agent(
            TrainingJob(old, validate), SlatePPO, PPOConfig(steps=300_000, validations=3)
        ).best_weights
        adapt("pre-trained", new, pretrained)
        adapt("from scratch", new, None)
    with torch.no_grad():
        bandit, sampler, done = LinUCB(new), Sampler(new, USERS, generator_for(0, "bandit")), 0
        for interactions in REPORTS:
            for _ in range((interactions - done) // USERS):
                bandit.learn(sampler.step(bandit, 0))
            done = interactions
            report("LinUCB", interactions, new, bandit)
