"""Do the items that an explanation names matter? python benchmarks/faithfulness.py RUN [--users 300]

For each user's best item, the named past items are left out and the policy is asked again. The rivals leave
out as many of the latest items, and as many at random. What is left out still counts as consumed.
"""

import argparse
import time
from dataclasses import replace

import torch
from scipy.stats import binomtest

import rlrecsys
from rlrecsys.core.observation import NO_ITEM
from rlrecsys.core.policy import top_slates
from rlrecsys.inference.explanations import REASONS
from rlrecsys.inference.occlusion import drivers, left_out
from rlrecsys.recommenders.histories import latest_items


def share(events: torch.Tensor) -> str:
    low, high = binomtest(int(events.sum()), len(events)).proportion_ci(method="wilson")
    return f"{events.float().mean():.0%} ({low:.0%} to {high:.0%})"


@torch.inference_mode()
def main(run: str, count: int) -> None:
    recommender, generator = rlrecsys.load(run), torch.Generator().manual_seed(0)
    policy, users = recommender.policy, recommender.known.users.shuffle(seed=0).head(count)
    seen = recommender.recall(users).at().observation(policy.memory)
    items, began = policy.act(seen, 10).choices, time.process_time()
    named = drivers(policy, seen, items, REASONS).items[:, 0]
    print(f"{1000 * (time.process_time() - began) / len(users):.0f} CPU ms to explain a list of 10")

    past = latest_items(seen.history, policy.memory)
    drawn = top_slates(torch.rand(past.shape, generator=generator), past != NO_ITEM, REASONS).choices
    removals = {"named": named, "latest": past[:, :REASONS], "random": past.gather(1, drawn.clamp(min=0))}
    print("| Left out | No longer first | Out of the top 10 |\n|---|---|---|")
    for name, removed in removals.items():
        history = left_out(seen.history, removed.where(named != NO_ITEM, NO_ITEM))
        kept = policy.act(replace(seen, history=history), 10).choices == items[:, :1]
        print(f"| {name} | {share(~kept[:, 0])} | {share(~kept.any(1))} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--users", type=int, default=300)
    arguments = parser.parse_args()
    main(arguments.run, arguments.users)
