from itertools import product

import torch

from rlrecsys.recommenders.registry import AGENTS
from rlrecsys.training.algorithm import SlateAlgorithmConfig
from rlrecsys.training.job import Resources
from rlrecsys.training.runner import BatchedEnvRunner
from tests.quick import SMALL_AGENT, task_in


def visitors(seed, worker, iterations):
    """The tastes of everyone whom one runner met in each iteration."""
    method = AGENTS["cascade-dqn"]
    settings = method.config_class(**SMALL_AGENT)
    config = SlateAlgorithmConfig().for_job(task_in("shop"), method, settings, seed, Resources())
    runner = BatchedEnvRunner(config=config, worker_index=worker)
    weights = {name: torch.zeros_like(torch.as_tensor(w)) for name, w in runner.module.get_state().items()}
    samples = (runner.sample(weights=weights, steps_done=0) for _ in range(iterations))
    return [set(map(tuple, sample["observation.context"][:, :8].tolist())) for sample in samples]


def test_no_two_users_runners_or_seeds_share_a_stream_and_a_rerun_repeats_them():
    met = [visitors(seed, worker, 1)[0] for seed, worker in product((0, 1), (1, 2))]
    assert min(map(len, met)) >= SMALL_AGENT["users"]
    assert len(set().union(*met)) == sum(map(len, met))
    first, second = visitors(0, 1, 2)
    assert first == met[0]
    assert second - first
