"""MovieLens 100K: the classics, RLRBM, and the sequence models. Every unseen film is ranked.

python benchmarks/ratings.py ml-100k classics rbm sequences --protocol last --seeds 0 1 2

`last` holds out each user's last rating, with equal times in file order. `stream` fits to the first 90% of
ratings, predicts each of the next 5% from all before it, and validates on the last 5%.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

import polars as pl
import torch
from gru import fit_gru

from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.core.progress import silent
from rlrecsys.data.dataset import Dataset, Part, load_dataset
from rlrecsys.data.options import DataOptions
from rlrecsys.evaluation.intervals import estimate
from rlrecsys.evaluation.ranking import HeldOut
from rlrecsys.models.user.config import UserModelConfig
from rlrecsys.models.user.fitting import fit_user_model
from rlrecsys.recommenders.classic.base import logged_ratings
from rlrecsys.recommenders.classic.hybrid import Kind
from rlrecsys.recommenders.registry import method_class
from rlrecsys.recommenders.slate import ClickGreedyPolicy, popular_policy

Rows = Iterator[tuple[str, ShippedPolicy]]
CLASSICS = [
    ("ease", {"ridge": 500}),
    ("item-knn", {"neighbours": 100}),
    ("ease", {}),
    ("item-knn", {}),
    ("item-knn", {"similarity": "adjusted-cosine", "jaccard": True}),
    ("item-knn", {"similarity": "pearson", "jaccard": True}),
    ("user-knn", {}),
    ("user-knn", {"similarity": "pearson"}),
    ("user-knn", {"similarity": "pearson", "rank_by": "rating", "neighbours": 40}),
    ("mf", {}),
    ("content", {}),
    *(("hybrid", {"kind": kind}) for kind in get_args(Kind)),
]


def films(folder: Path) -> pl.DataFrame:
    """Titles, years and genres, from GroupLens's `u.item` or RecBole's `ml-100k.item`."""
    if (path := folder / "ml-100k.item").exists():
        table = pl.read_csv(path, separator="\t", quote_char=None, infer_schema=False)
        table.columns = ["item", "title", "year", "genres"]
        return table.with_columns(pl.col("genres").str.replace_all(" ", "|"))
    table = pl.read_csv(
        folder / "u.item", separator="|", has_header=False, encoding="latin1", quote_char=None
    )
    table = table.rename(
        dict(zip(table.columns, ["item", "title", "released", "video", "url"], strict=False))
    )
    return table.drop("video", "url").cast({"item": pl.String})


def fit(algo: str, dataset: Dataset, upto: Part, seed: int, **settings: object) -> ShippedPolicy:
    method = method_class(algo)
    return method.fit(dataset, upto, method.config_class.parse(settings), seed, silent)


def click_greedy(dataset: Dataset, seed: int) -> ClickGreedyPolicy:
    return ClickGreedyPolicy.around(fit_user_model(dataset, UserModelConfig(), seed))


def classics(dataset: Dataset, upto: Part, seed: int, first: bool) -> Rows:
    if first:
        clicks = logged_ratings(dataset, dataset.parts <= upto, "clicks").sum(0)
        yield "popular", popular_policy(torch.from_numpy(clicks))
        for algo, settings in CLASSICS:
            name = " ".join([algo, *(f"{key}={value}" for key, value in settings.items())])
            yield name, fit(algo, dataset, upto, seed, **settings)


def rbm(dataset: Dataset, upto: Part, seed: int, first: bool) -> Rows:
    """All start from one pre-trained machine. Other values of K than the default get the first seed only."""
    machine = fit("rlrbm", dataset, Part.TRAIN, seed, tuning="none")
    yield "rbm", machine if upto == Part.TRAIN else machine.updated(dataset, upto, seed)
    tunings = {"supervised": {"tuning": "supervised"}}
    tunings |= {f"rlrbm k={k}": {"tuning": "rl", "k": k} for k in ((5, 10, 25) if first else (10,))}
    for name, settings in tunings.items():
        policy = machine.copy(**settings).tuned(dataset, seed, silent)
        yield name, policy if upto == Part.TRAIN else policy.refit(dataset, upto, seed, silent)


def sequences(dataset: Dataset, upto: Part, seed: int, first: bool) -> Rows:
    """Neither network reads the catalogue, or learns from the validation rows."""
    dataset = replace(dataset, item_features=dataset.item_features[:, :0])
    if first:
        yield "gru", fit_gru(dataset, seed)
        yield "ease ridge=500", fit("ease", dataset, upto, seed, ridge=500)
    yield "user model", click_greedy(dataset, seed)


def metrics(policy: ShippedPolicy, test: HeldOut) -> torch.Tensor:
    """HR@10, HR@25 and 1 / rank for each step [3, S]."""
    ranked = test.decision_points.slates(policy, len(test.encoder.items))
    ranks = 1 + (ranked == test.sequences.items[test.steps, None]).int().argmax(1)
    return torch.stack([ranks <= 10, ranks <= 25, 1 / ranks])


def split(folder: Path, protocol: str) -> tuple[Dataset, Part]:
    with TemporaryDirectory() as scratch:
        films(folder).write_parquet(items := f"{scratch}/items.parquet")
        options = DataOptions(
            negative_below=0, split="last" if protocol == "last" else "time", held_out=0.05, items=items
        )
        dataset = load_dataset(folder / "u.data", options)
    if protocol == "last":
        return dataset, Part.VALIDATION
    swapped = torch.tensor([Part.TRAIN, Part.TEST, Part.VALIDATION])[dataset.parts]
    return replace(dataset, parts=swapped), Part.TRAIN


if __name__ == "__main__":
    groups = {group.__name__: group for group in (classics, rbm, sequences)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("groups", nargs="+", choices=groups)
    parser.add_argument("--protocol", choices=["last", "stream"], default="last")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    arguments = parser.parse_args()
    dataset, upto = split(arguments.folder, arguments.protocol)
    test = HeldOut.among(dataset.sequences, dataset.encoder, dataset.parts == Part.TEST)
    users, runs = dataset.sequences.step_users[test.steps], defaultdict(list)
    for group, seed in ((group, seed) for group in arguments.groups for seed in arguments.seeds):
        began = time.process_time()
        for name, policy in groups[group](dataset, upto, seed, seed == arguments.seeds[0]):
            spent = time.process_time() - began
            runs[name].append(metrics(policy, test))
            print(f"{name}, seed {seed}: HR@10 {runs[name][-1][0].mean():.4f}, {spent:.0f} CPU s", flush=True)
            began = time.process_time()

    rivals = [name for name in ("ease ridge=500", "rbm", "gru") if name in runs]
    print(f"{len(users)} steps of {len(users.unique())} users. HR@10, HR@25, ARHR, then HR@10 less", rivals)
    for name, seeds in runs.items():
        means = torch.stack(seeds).mean(0)
        gains = [means[0] - torch.stack(runs[rival][: len(seeds)]).mean(0)[0] for rival in rivals]
        cells = [f"{estimate(values, users):.3f}" for values in means]
        print(f"| {name} |", " | ".join(cells + [f"{estimate(gain, users):+.3f}" for gain in gains]), "|")
