"""MovieLens 100K with a tenth of the films new: python benchmarks/new_items.py ml-100k --seeds 0 1 2

The new films are in neither the log nor the catalogue of training. They are then added with their title, year
and genres, as serving adds items. Recall is the share of a user's new films among ten that are recommended.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from ratings import click_greedy, films, fit

from rlrecsys.data.dataset import Part, load_dataset
from rlrecsys.data.options import DataOptions
from rlrecsys.evaluation.intervals import estimate
from rlrecsys.inference.growth import with_items
from rlrecsys.inference.recommender import Recommender


def recall(slates: pl.DataFrame, truth: pl.DataFrame) -> pl.DataFrame:
    found = truth.join(slates, on=["user", "item"], how="left")
    return found.group_by("user").agg(hit=pl.col("rank").is_not_null().mean()).sort("user")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    arguments = parser.parse_args()
    names, catalogue = ["user", "item", "rating", "time"], films(arguments.folder)
    log = pl.read_csv(arguments.folder / "u.data", separator="\t", has_header=False, new_columns=names)
    log, found = log.cast({"item": pl.String}), defaultdict(list)
    for seed in arguments.seeds:
        new = catalogue.sample(fraction=0.1, seed=seed)
        old, truth = (log.join(new, on="item", how=how, maintain_order="left") for how in ("anti", "semi"))
        with TemporaryDirectory() as scratch:
            catalogue.join(new, on="item", how="anti").write_parquet(items := f"{scratch}/items.parquet")
            plain, joined = (
                load_dataset(old, DataOptions(negative_below=0, split="last", items=items, embeddings=on))
                for on in (False, True)
            )
        policies = {algo: fit(algo, plain, Part.ALL, seed) for algo in ("content", "mf")}
        policies["content, embeddings"] = fit("content", joined, Part.ALL, seed)
        policies["click-greedy"] = click_greedy(plain, seed)
        policies["click-greedy, embeddings"] = click_greedy(joined, seed)
        for name, policy in policies.items():
            recommender = with_items(Recommender(policy, plain.encoder, plain.table), new)
            among_new, among_all = (
                recall(recommender.recommend(candidates=offered), truth) for offered in (new["item"], None)
            )
            found[name].append(among_new.with_columns(among_all=among_all["hit"]))
            print(f"{name}, seed {seed}: {found[name][-1]['hit'].mean():.3f}", flush=True)
    print(f"Recall@10 among the new films, where chance is {10 / len(new):.3f}, and among all unseen films")
    for name, runs in found.items():
        users, *recalls = pl.concat(runs).cast(pl.Float64).to_torch().T
        print(f"| {name} |", " | ".join(f"{estimate(values, users):.3f}" for values in recalls), "|")
