"""The default on the public next-item sets, beside its baselines. See docs/ranker.md.

python benchmarks/next_item.py beauty Beauty.txt --seeds 0 1 2
python benchmarks/next_item.py movielens ml-100k/u.data --peer PYTHON_WITH_RECTOOLS

Every test step that has a past is scored, by models that have learned from all the other steps. Beside the
peers, which cannot be brought up to date, no model learns from the validation steps.
"""

import argparse
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import torch
from next_item_data import load
from ratings import fit

from rlrecsys.data.dataset import Dataset, Part
from rlrecsys.evaluation.intervals import estimate
from rlrecsys.evaluation.ranking import HeldOut
from rlrecsys.models.basket.folds import with_a_past
from rlrecsys.tasks.config import TrainConfig
from rlrecsys.tasks.next_item import NextItemTask

DEFAULT, K = "click-greedy", 20
Lists = Iterator[tuple[str, torch.Tensor, float]]


def ours(dataset: Dataset, test: HeldOut, seed: int, updated: bool) -> Lists:
    """With the CPU seconds of fitting. The counting methods choose their settings on validation."""
    task = NextItemTask(TrainConfig(log="benchmark", seed=seed), dataset=dataset)
    fits = {DEFAULT: partial(task.contender, None)}
    fits |= {
        algo: partial(fit, algo, dataset, Part.TRAIN, seed) for algo in ("sequential-rules", "session-knn")
    }
    for name, fitted in fits.items():
        began = time.process_time()
        policy = task.as_tested(fitted()) if updated else fitted()
        seconds = time.process_time() - began
        yield name, test.decision_points.slates(policy, K), seconds


def peers(dataset: Dataset, test: HeldOut, python: str) -> Lists:
    log = dataset.sequences
    columns = {"user_id": log.step_users, "item_id": log.items, "time": log.times, "part": dataset.parts}
    with TemporaryDirectory() as folder:
        pl.DataFrame({name: values.numpy() for name, values in columns.items()}).write_csv(
            f"{folder}/log.csv"
        )
        for name in ("SASRec", "HSTU"):
            subprocess.run([python, Path(__file__).with_name("next_item_peer.py"), name, folder], check=True)
            found = np.load(f"{folder}/lists.npz")
            yield name, torch.from_numpy(found["lists"])[log.step_users[test.steps]], float(found["seconds"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", choices=["beauty", "lastfm", "movielens", "yoochoose"])
    parser.add_argument("path", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--peer", help="a Python with rectools[torch]; not for yoochoose")
    arguments = parser.parse_args()
    dataset = load(arguments.data, arguments.path)
    log, runs = dataset.sequences, defaultdict(list)
    test = HeldOut(log, dataset.encoder, with_a_past(log, dataset.parts == Part.TEST))
    test = replace(test, cutoffs=[K if arguments.data == "yoochoose" else 10])
    sources = [ours(dataset, test, seed, not arguments.peer) for seed in arguments.seeds]
    for source in sources + ([peers(dataset, test, arguments.peer)] if arguments.peer else []):
        for name, lists, seconds in source:
            scores = list(test.score_at(lists, test.cutoffs).values())[:3]
            runs[name].append((torch.stack(scores), seconds))
            print(name, *(f"{values.mean():.4f}" for values in scores), f"{seconds:.1f} s", flush=True)
    means = {name: torch.stack([scores for scores, _ in each]).mean(0) for name, each in runs.items()}
    users = log.step_users[test.steps]
    print(f"{len(users):,} steps\n| | NDCG | HR | MRR | The default's gain in NDCG | CPU seconds |")
    for name, scores in means.items():
        cells = [f"{estimate(values, users):.4f}" for values in (*scores, means[DEFAULT][0] - scores[0])]
        print(f"| {name} |", " | ".join(cells), f"| {np.mean([seconds for _, seconds in runs[name]]):.0f} |")
