"""Training steps a second: this project's path beside stock RLlib PPO, on one thread, in one run.

All contenders have the same world (39 observed numbers) and one update for each 1,600 steps. All but the
cascade have a 64-64 policy, a 64-64 critic and the clipped PPO loss.
"""

import time

import gymnasium as gym
import numpy as np
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from torch import nn

from rlrecsys.agents.slate.cascade import CascadeDQN
from rlrecsys.agents.slate.on_policy import OnPolicyAgent, OnPolicyConfig
from rlrecsys.core.local_ray import local_ray
from rlrecsys.core.policy import sampled_slates, slot_log_probabilities, top_slates
from rlrecsys.envs.gym_view import GymView, flat_observations
from rlrecsys.envs.registry import make_world
from rlrecsys.evaluation.intervals import estimate
from rlrecsys.training.algorithm import SlateAlgorithmConfig
from rlrecsys.training.job import TrainingJob

WORLD = make_world({"world": "shop", "items": 22})
MINIBATCH, ROUND, SEEDS, SECONDS = 1600, 12_800, 3, 4


class SmallPPO(OnPolicyAgent):
    def __init__(self, config, layout, item_features):
        super().__init__(config, layout, item_features)
        inputs = layout.context_size + layout.candidates
        self.policy = nn.Sequential(
            nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, layout.candidates)
        )

    def logits(self, observation):
        return self.policy(flat_observations(observation, self.item_features))

    def act(self, observation, k, generator=None):
        return top_slates(self.logits(observation), observation.mask, k)

    def explore(self, observation, progress, generator):
        return sampled_slates(self.logits(observation), observation.mask, self.layout.slate_size, generator)

    def loss(self, batch, target):
        seen, advantages = batch.observation, batch.targets[:, :1]
        ratios = (
            slot_log_probabilities(self.logits(seen), seen.mask, batch.slates.choices).exp()
            / batch.slates.propensities
        )
        return self.critic_loss(batch) - torch.minimum(
            ratios * advantages, ratios.clamp(0.8, 1.2) * advantages
        ).mean(1)


class BatchedView(gym.vector.VectorEnv):
    """The best that stock RLlib can be given: all of its environments stepped as one batch."""

    def __init__(self, config):
        single, self.num_envs = GymView({"world": WORLD}), config["num_envs"]
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}
        self.single_observation_space, self.single_action_space = (
            single.observation_space,
            single.action_space,
        )
        self.observation_space = gym.vector.utils.batch_space(single.observation_space, self.num_envs)
        self.action_space = gym.vector.utils.batch_space(single.action_space, self.num_envs)
        self.generator = torch.Generator()

    def reset(self, *, seed=None, options=None):
        self.state, self.ended = (
            WORLD.start(self.num_envs, self.generator),
            torch.zeros(self.num_envs, dtype=bool),
        )
        return self.observe(), {}

    def step(self, actions):
        priorities = torch.tensor(np.asarray(actions))
        self.state, response = WORLD.step(
            self.state, priorities.topk(WORLD.slate_size).indices, self.generator
        )
        rows = self.ended.nonzero()[:, 0]
        self.state = self.state.with_rows(rows, WORLD.start(len(rows), self.generator))
        rewards, self.ended = response.reward * ~self.ended, response.left & ~self.ended
        return self.observe(), rewards.numpy(), self.ended.numpy(), np.zeros(self.num_envs, bool), {}

    def observe(self):
        return flat_observations(WORLD.observe(self.state), WORLD.item_features).numpy()


def stock(seed, batched):
    config = (
        PPOConfig()
        .environment(
            BatchedView if batched else GymView, env_config={"world": WORLD}, disable_env_checking=True
        )
        .env_runners(
            num_env_runners=0,
            num_envs_per_env_runner=64,
            gym_env_vectorize_mode="vector_entry_point" if batched else "sync",
        )
        .training(train_batch_size_per_learner=ROUND, minibatch_size=MINIBATCH, num_epochs=1)
        .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[64, 64], vf_share_layers=False))
        .debugging(seed=seed)
    )
    return config.build_algo()


def ours(seed, method, config_class):
    settings = config_class(
        steps=1000 * ROUND, validations=1000, users=MINIBATCH, fragment=8, batch_size=MINIBATCH
    )
    return (
        SlateAlgorithmConfig()
        .for_job(TrainingJob(WORLD, lambda agent: 0.0), method, settings, seed)
        .build_algo()
    )


CONTENDERS = {
    "stock PPO, 64 environments": lambda seed: stock(seed, batched=False),
    "stock PPO, 64 environments in one batch": lambda seed: stock(seed, batched=True),
    "rlrecsys, the same network": lambda seed: ours(seed, SmallPPO, OnPolicyConfig),
    "rlrecsys, cascade-dqn": lambda seed: ours(seed, CascadeDQN, CascadeDQN.config_class),
}


def steps_a_second(algorithm):
    def steps_after_a_round():
        return algorithm.train()["env_runners"]["num_env_steps_sampled_lifetime"]

    warm, began = steps_after_a_round(), time.perf_counter()
    while time.perf_counter() - began < SECONDS:
        steps = steps_after_a_round()
    rate = (steps - warm) / (time.perf_counter() - began)
    algorithm.stop()
    return rate


if __name__ == "__main__":
    torch.set_num_threads(1)
    with local_ray():
        rates = torch.tensor(
            [[steps_a_second(build(seed)) for build in CONTENDERS.values()] for seed in range(SEEDS)]
        )
    for name, rate in zip(CONTENDERS, rates.T, strict=True):
        ratios = (f"{estimate(rate / rates[:, rival]):.1f}" for rival in (0, 1))
        print(f"{name:42}{estimate(rate):,.0f} steps/s; times the two stock paths: {', '.join(ratios)}")
