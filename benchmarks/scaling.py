"""What an agent's iteration costs and sends, and from that an estimate for many runners or learners.

python benchmarks/scaling.py [--algo ppo] [--seeds 3] [--iterations 5]
"""

import argparse
import time
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

import rlrecsys
from rlrecsys.core.local_ray import local_ray
from rlrecsys.core.progress import silent
from rlrecsys.evaluation.intervals import estimate
from rlrecsys.recommenders.registry import AGENTS
from rlrecsys.tasks.config import TrainConfig
from rlrecsys.training.algorithm import SlateAlgorithmConfig
from rlrecsys.training.job import TrainingJob
from rlrecsys.training.replay import passes
from rlrecsys.workflows.train import prepare

LINK, LATENCY = 10e9 / 8, 1e-4
"""Assumed: bytes a second on a 10 Gbit/s network, and the seconds that one message takes."""


def fitted_job(folder: Path, algo: str) -> TrainingJob:
    rlrecsys.simulate("shop", log := folder / "log.parquet", visits=4000)
    settings = {"log": str(log), "algo": algo, "user_model": {"updates": 50}}  # its fit does not affect speed
    return prepare(TrainConfig.parse(settings), folder, silent).training_job()


def size(tensors: Iterable[Any]) -> int:
    return sum(tensor.nbytes for tensor in tensors)


def measure(job: TrainingJob, algo: str, seed: int, iterations: int) -> dict[str, float]:
    """For one iteration in one process, which samples once and learns from that. Validation is left out."""
    method = AGENTS[algo]
    config = SlateAlgorithmConfig().for_job(job, method, method.config_class(), seed)
    algorithm, sampler = config.build_algo(), config.sampler("cpu", "benchmark")
    algorithm.training_step()  # warms up
    agent, sampling, learning = algorithm.current_agent(), 0.0, 0.0
    for _ in range(iterations):
        begun = time.process_time()
        fresh = sampler.fragment(agent, 0)
        sampled, rows = time.process_time(), config.rows_each(len(fresh["done"]))
        config.update(algorithm.learner_group, passes(fresh, rows, torch.Generator()), 0)
        sampling, learning = sampling + sampled - begun, learning + time.process_time() - sampled
    algorithm.stop()
    return {
        "steps": len(fresh["done"]),
        "updates": rows // config.share,
        "CPU ms sampling": 1e3 * sampling / iterations,
        "CPU ms learning": 1e3 * learning / iterations,
        "MB of samples": size(fresh.values()) / 1e6,
        "MB of gradients": size(agent.parameters()) / 1e6,
    }


def speed_ups(cost: dict[str, float], workers: int) -> tuple[float, float]:
    """Beside one process: of runners that feed one learner, and of learners whose batch grows with them."""
    sampling, learning = cost["CPU ms sampling"] / 1e3, cost["CPU ms learning"] / 1e3
    with_runners = sampling + workers * (learning + 1e6 * cost["MB of samples"] / LINK)
    ring = 2 * (workers - 1) * (LATENCY + 1e6 * cost["MB of gradients"] / workers / LINK)
    with_learners = sampling + learning + cost["updates"] * ring
    return tuple(workers * (sampling + learning) / seconds for seconds in (with_runners, with_learners))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algo", default="ppo")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--iterations", type=int, default=5)
    given = parser.parse_args()
    torch.set_num_threads(1)  # as in each of Ray's workers
    with TemporaryDirectory() as folder, local_ray(num_cpus=1):
        job = fitted_job(Path(folder), given.algo)
        runs = [measure(job, given.algo, seed, given.iterations) for seed in range(given.seeds)]
    costs = {name: estimate(torch.tensor([run[name] for run in runs])) for name in runs[0]}
    print(*(f"{name}: {cost:,.3f}" for name, cost in costs.items()), sep="\n")
    print("\nAn ESTIMATE of the speed-up:\n\n| Workers | As runners | As learners |\n|---|---|---|")
    for workers in (2, 4, 16, 64):
        gains = speed_ups({name: cost.mean for name, cost in costs.items()}, workers)
        print(f"| {workers} | {gains[0]:.1f} | {gains[1]:.1f} |")


if __name__ == "__main__":
    main()
