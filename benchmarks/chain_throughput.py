"""Steps a CPU second on a chain: this project's path beside stock RLlib's multi-agent PPO, in one run.

Both have the small funnel, a 64-64 policy and a 64-64 critic for each page, the clipped PPO loss, and one
update for each 1,600 steps. Sampling is also timed alone. DeepChain has its own networks.
"""

import time

import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from throughput import MINIBATCH, SmallPPO
from torch import nn

from rlrecsys.agents.chain.deepchain import DeepChain, DeepChainConfig
from rlrecsys.agents.slate.on_policy import OnPolicyConfig
from rlrecsys.core.local_ray import local_ray
from rlrecsys.envs.registry import make_world
from rlrecsys.evaluation.intervals import estimate
from rlrecsys.training.algorithm import SlateAlgorithmConfig
from rlrecsys.training.job import TrainingJob
from rlrecsys.training.multi_agent_view import ChainView

WORLD = make_world("envs/funnel-small.yaml")
SEEDS, SECONDS = 3, 2


def by_page(functions, observation):
    """Each user's row from the function of that user's page."""
    pages, order = observation.pages.flatten().sort()
    flat = observation.map(lambda tensor: tensor.flatten(0, observation.pages.dim() - 1))
    parts = order.split(pages.bincount(minlength=len(functions)).tolist())
    rows = torch.cat([function(flat[part]) for function, part in zip(functions, parts, strict=True)])
    return rows[order.argsort()].unflatten(0, observation.pages.shape)


class PagePPO(SmallPPO):
    def __init__(self, config, layout, item_features):
        super().__init__(config, layout, item_features)
        del self.policy
        self.members = nn.ModuleList(SmallPPO(config, layout, item_features) for _ in layout.page_sizes)
        self.critic.forward = lambda seen: by_page([member.critic for member in self.members], seen)

    def logits(self, observation):
        return by_page([member.logits for member in self.members], observation)


def stock(seed):
    algorithm = (
        PPOConfig()
        .environment(ChainView, env_config={"world": WORLD}, disable_env_checking=True)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=64)
        .multi_agent(policies=set(WORLD.pages), policy_mapping_fn=lambda page, *_, **__: page)
        .training(train_batch_size_per_learner=MINIBATCH, minibatch_size=MINIBATCH, num_epochs=1)
        .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[64, 64], vf_share_layers=False))
        .debugging(seed=seed)
        .build_algo()
    )
    return algorithm, lambda: sum(map(len, algorithm.env_runner.sample(num_timesteps=MINIBATCH)))


def ours(seed, method, settings):
    algorithm = (
        SlateAlgorithmConfig()
        .for_job(TrainingJob(WORLD, lambda agent: 0.0), method, settings, seed)
        .build_algo()
    )
    return algorithm, lambda: len(algorithm._sample()["done"])


ENDLESS = {"steps": 12_800_000, "validations": 1000}
CONTENDERS = {
    "stock multi-agent PPO, 64 environments": stock,
    "rlrecsys, the same networks": lambda seed: ours(
        seed, PagePPO, OnPolicyConfig(users=MINIBATCH, fragment=8, batch_size=MINIBATCH, **ENDLESS)
    ),
    "rlrecsys, deepchain": lambda seed: ours(seed, DeepChain, DeepChainConfig(**ENDLESS)),
}


def rate(work):
    work()
    steps, began = 0, time.process_time()
    while time.process_time() - began < SECONDS:
        steps += work()
    return steps / (time.process_time() - began)


def rates(algorithm, sample):
    totals = [0]

    def train():
        totals.append(algorithm.train()["env_runners"]["num_env_steps_sampled_lifetime"])
        return totals[-1] - totals[-2]

    measured = [rate(train), rate(sample)]
    algorithm.stop()
    return measured


if __name__ == "__main__":
    torch.set_num_threads(1)
    with local_ray():
        table = torch.tensor(
            [[rates(*build(seed)) for build in CONTENDERS.values()] for seed in range(SEEDS)]
        )
    for what, columns in zip(("training", "sampling"), table.permute(2, 1, 0), strict=True):
        for name, column in zip(CONTENDERS, columns, strict=True):
            print(
                f"{what}: {name:42}{estimate(column):,.0f} steps/s, {estimate(column / columns[0]):.1f} times"
            )
