"""Path reasoning on MovieLens 100K, each user's last rating held out: python benchmarks/paths.py ml-100k

The folder holds RecBole's ml-100k.inter, .item, .kg and .link. Every returned path is checked in the graph.
"""

import argparse
import time

import torch

from rlrecsys.core.observation import NO_ITEM, Observation
from rlrecsys.core.progress import silent
from rlrecsys.data.dataset import Part, load_dataset
from rlrecsys.data.options import DataOptions
from rlrecsys.evaluation.ranking import HeldOut
from rlrecsys.recommenders.clicks import Clicks
from rlrecsys.recommenders.graph.base import GraphPolicy
from rlrecsys.recommenders.registry import method_class
from rlrecsys.recommenders.slate import popular_policy

LEARNING = {"pgpr": "walks", "meta-path": "rounds"}
"""The setting that turns each method's agent off."""


def checked_paths(policy: GraphPolicy, seen: Observation) -> str:
    graph, items = policy.graph, policy.act(seen, 10).choices
    edges = set(
        zip(graph.heads.tolist(), (graph.nodes + graph.relations).tolist(), graph.tails.tolist(), strict=True)
    )
    found = real = through_entities = 0
    for past, slate, paths in zip(policy.past(seen), items, policy.paths(seen, items)[0], strict=True):
        for item, padded in zip(slate, paths, strict=True):
            if path := padded[padded != NO_ITEM].tolist():
                steps = {tuple(path[start : start + 3]) for start in range(0, len(path) - 1, 2)}
                found += 1
                real += bool(path[0] in past and path[-1] == item and steps <= edges)
                through_entities += max(path[::2]) >= graph.items
    return f"{real:,} real of {found:,}, for {items.numel():,} items; {through_entities:,} by an entity"


def main(folder: str, algos: list[str], seeds: list[int]) -> None:
    dataset = load_dataset(
        f"{folder}/ml-100k.inter", DataOptions(negative_below=0, split="last", items=f"{folder}/ml-100k.item")
    )
    files = {"triples": f"{folder}/ml-100k.kg", "links": f"{folder}/ml-100k.link"}
    rows = {"item-knn": ("item-knn", {}, 0)}
    for algo in algos:
        rows |= {f"{algo}, seed {seed}": (algo, files, seed) for seed in seeds}
        rows[f"{algo}, neighbours=0"] = algo, files | {"neighbours": 0}, seeds[0]
        rows[f"{algo}, {LEARNING[algo]}=0"] = algo, files | {LEARNING[algo]: 0}, seeds[0]

    policies = {"popular": popular_policy(Clicks.among(dataset, dataset.parts == Part.TRAIN).counts)}
    seen, notes = Clicks.among(dataset, dataset.parts == Part.TEST).observation(50), {}
    for name, (algo, settings, seed) in rows.items():
        method, began = method_class(algo), time.process_time()
        policy = policies[name] = method.fit(
            dataset, Part.TRAIN, method.config_class(**settings), seed, silent
        ).eval()
        notes[name] = f"{time.process_time() - began:.0f} s"
        if isinstance(policy, GraphPolicy):
            with torch.no_grad():
                notes[name] += f" | {checked_paths(policy, seen)}"
    test = HeldOut.among(dataset.sequences, dataset.encoder, dataset.parts == Part.TEST)
    table = test.compare(policies, "item-knn")
    print("| Method | NDCG@10 | HR@10 | NDCG over item-knn | Fit (CPU) | Paths |\n|---|---|---|---|---|---|")
    for name, row in table.rows.items():
        gain = f"{table.gains[name]:+.3f}" if name in table.gains else ""
        print(f"| {name} | {row['NDCG@10']:.3f} | {row['HR@10']:.3f} | {gain} | {notes.get(name, '')} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--algos", nargs="+", choices=LEARNING, default=list(LEARNING))
    arguments = parser.parse_args()
    main(arguments.folder, arguments.algos, arguments.seeds)
