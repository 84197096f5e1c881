"""Training throughput with remote runners and learners, what they send, and where more would stop helping.

python benchmarks/scaling.py [--seeds 3] [--seconds 3]
"""

import argparse
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ray
import torch

import rlrecsys
from rlrecsys.core.local_ray import local_ray
from rlrecsys.core.progress import silent
from rlrecsys.evaluation.intervals import estimate
from rlrecsys.recommenders.registry import AGENTS
from rlrecsys.tasks.config import TrainConfig
from rlrecsys.training.algorithm import SlateAlgorithmConfig
from rlrecsys.training.job import Resources, SharedJob, TrainingJob
from rlrecsys.workflows.train import prepare

LAYOUTS = [(0, 0), (1, 0), (2, 0), (0, 1), (0, 2)]
"""Runners and learners. The first is the default: everything in one process."""
LINK = 10e9 / 8
"""Bytes a second into the driver, on a 10 Gbit/s network."""


def fitted_task(folder: Path) -> TrainingJob:
    rlrecsys.simulate("shop", log := folder / "log.parquet", visits=4000)
    config = TrainConfig.parse(
        {"log": str(log), "user_model": {"updates": 50}}
    )  # its fit does not affect speed
    return prepare(config, folder, silent).training_job()


def size(arrays: Mapping[str, Any]) -> int:
    return sum(array.nbytes for array in arrays.values())


def measure(job: TrainingJob, algo: str, seed: int, resources: Resources, seconds: float) -> dict[str, float]:
    """Means over iterations, each of which samples once and learns from it. Validation is left out."""
    method = AGENTS[algo]
    algorithm = (
        SlateAlgorithmConfig().for_job(job, method, method.config_class(), seed, resources).build_algo()
    )
    algorithm.training_step()  # warms up
    totals: Counter[str] = Counter()
    sample, for_learners = algorithm._sample, algorithm._for_learners

    def timed_sample() -> Any:
        begun = time.perf_counter()
        columns = sample()
        totals.update(sampling=time.perf_counter() - begun, steps=len(columns["done"]), samples=size(columns))
        return columns

    def weighed(columns: Any) -> Any:
        totals.update(batches=size(columns))
        return for_learners(columns)

    algorithm._sample, algorithm._for_learners = timed_sample, weighed
    begun, iterations = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - begun) < seconds:
        algorithm.training_step()
        iterations += 1
    totals.update(learning=elapsed - totals["sampling"])
    weights = size(algorithm._weights())
    algorithm.stop()
    means = {name: total / iterations for name, total in totals.items()}
    moved = resources.runners * weights + bool(resources.runners) * means["samples"]
    moved += bool(resources.learners) * (weights + means["batches"])
    return means | {"rate": totals["steps"] / elapsed, "weights": weights, "moved": moved}


def extrapolate(alone: dict[str, float]) -> None:
    """Runners sample side by side, but one process receives and learns from all that they send."""
    transfer = (alone["samples"] + alone["weights"]) / LINK
    serial = alone["learning"] + transfer
    print(
        f"\nFor each runner's {alone['steps']:,.0f} steps: {1e3 * alone['sampling']:.0f} ms to sample, "
        f"{1e3 * alone['learning']:.0f} ms to learn, {alone['samples'] / 1e6:.1f} MB of samples and "
        f"{alone['weights'] / 1e6:.2f} MB of weights ({1e3 * transfer:.0f} ms at 10 Gbit/s)."
    )
    print(
        "\nAn ESTIMATE, in steps/s:\n\n| Runners | One CPU learner | If learning were free |\n|---|---|---|"
    )
    for runners in (1, 2, 4, 16, 64):
        rates = (
            runners * alone["steps"] / (alone["sampling"] + runners * each) for each in (serial, transfer)
        )
        print(f"| {runners} | " + " | ".join(f"{rate:,.0f}" for rate in rates) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algo", default="ppo")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3)
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # as in each of Ray's workers

    means = {}
    with TemporaryDirectory() as folder, local_ray(num_cpus=2):
        job = SharedJob(ray.put(fitted_task(Path(folder))))
        print(
            "| Runners | Learners | Steps/s | Steps/iteration | MB moved/iteration |\n|---|---|---|---|---|"
        )
        for runners, learners in LAYOUTS:
            resources = Resources(runners=runners, learners=learners)
            runs = [
                measure(job, arguments.algo, seed, resources, arguments.seconds)
                for seed in range(arguments.seeds)
            ]
            mean = means[runners, learners] = {
                key: sum(run[key] for run in runs) / len(runs) for key in runs[0]
            }
            moved = f"{mean['steps']:,.0f} | {mean['moved'] / 1e6:.1f}"
            rate = estimate(torch.tensor([run["rate"] for run in runs]))
            print(
                f"| {runners} | {learners} | {rate:,.0f} | {moved} |",
                flush=True,
            )
    extrapolate(means[1, 0])


if __name__ == "__main__":
    main()
