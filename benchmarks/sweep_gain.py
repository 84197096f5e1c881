"""Does a sweep's winner beat the untuned agent on test, and how much training does ASHA save?

python benchmarks/sweep_gain.py [tune_configs/asha.yaml] [--seeds 3]
"""

import argparse
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import torch

import rlrecsys
from rlrecsys.core.local_ray import local_ray
from rlrecsys.core.settings import read_yaml
from rlrecsys.evaluation.intervals import Estimate, estimate
from rlrecsys.evaluation.results import Results


def on_test(results: Results, policy: str | None = None) -> Estimate:
    visits = results.comparisons["visits"]
    return visits.rows[policy or visits.baseline][visits.metrics[0]]


def share_saved(swept: Results) -> float:
    """A stopped trial is taken to have gone on as long as the finished ones did."""
    finished = [trial["trained_steps"] for trial in swept.trials if trial["status"] == "finished"]
    return 1 - fmean(trial["trained_steps"] for trial in swept.trials) / fmean(finished)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", nargs="?", default="tune_configs/asha.yaml", help="a sweep in an `env`")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    plan = read_yaml(arguments.config)
    algo, gains = plan["algo"], []
    torch.set_num_threads(1)  # as in a trial

    print("| Seed | Winner | Untuned | Best rule | Trials stopped | Steps saved |\n|---|---|---|---|---|---|")
    with TemporaryDirectory() as folder, local_ray():
        for seed in range(arguments.seeds):
            swept = rlrecsys.sweep(plan | {"seed": seed}, Path(folder, f"swept-{seed}"))
            untuned = rlrecsys.train(
                out=Path(folder, f"untuned-{seed}"), env=plan["env"], algo=algo, seed=seed,
                settings={"agent": plan["agent"]},
            )  # fmt: skip
            gains.append(on_test(swept, algo).mean - on_test(untuned, algo).mean)
            stopped = sum(trial["status"] == "stopped" for trial in swept.trials)
            print(
                f"| {seed} | {on_test(swept, algo):.2f} | {on_test(untuned, algo):.2f} "
                f"| {on_test(swept):.2f} | {stopped} of {len(swept.trials)} | {share_saved(swept):.0%} |",
                flush=True,
            )
    print(f"\nWinner minus untuned, over seeds: {estimate(torch.tensor(gains)):+.2f} (simulated).")


if __name__ == "__main__":
    main()
