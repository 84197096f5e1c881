"""Next-basket tables, with each user's last basket held out. See docs/baskets.md.

python benchmarks/baskets.py tafeng tafeng_merged.json --run baselines boosted r4ba r4ba-paper
python benchmarks/baskets.py journey FOLDER --run baselines boosted r4ba --levels both
python benchmarks/baskets.py planted envs/noisy-baskets.yaml --run r4ba r4ba-paper

Each method's lists are kept in --keep, and the table shows all that are there.
"""

import argparse
import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import torch
from basket_peer import boosted_lists

from rlrecsys.agents.basket.hrl4ba import HRL4Ba
from rlrecsys.core.local_ray import local_ray
from rlrecsys.core.observation import NO_ITEM
from rlrecsys.core.progress import silent
from rlrecsys.data.dataset import Part
from rlrecsys.envs.registry import describe_world
from rlrecsys.evaluation.intervals import estimate
from rlrecsys.evaluation.planted import compare_masks
from rlrecsys.evaluation.ranking import HeldOut
from rlrecsys.recommenders.basket.denoised import DenoisedPolicy
from rlrecsys.recommenders.registry import method_class
from rlrecsys.recommenders.slate import popular_policy
from rlrecsys.tasks.basket import BasketTask, PlantedBasketTask
from rlrecsys.tasks.config import TrainConfig
from rlrecsys.tasks.task import TrainedAgent

K, RECALL, SAMPLE = 10, "recall@10", 1000
LEVELS = {"both": "HRL4Ba", "high": "H4Ba", "low": "L4Ba"}
TIFU_SETTINGS = [  # as published for Ta-Feng, Dunnhumby and Instacart
    {},
    {"neighbours": 900, "group_decay": 0.6, "own_share": 0.2, "groups": 3},
    {"neighbours": 900, "own_share": 0.9, "groups": 3},
]
Lists = Iterator[tuple[str, torch.Tensor]]


def write_journey(folder: Path, out: Path) -> tuple[Path, Path]:
    """Day baskets, the last 50 of each household, and the items bought 17 times or more before the last."""
    day = pl.col("transaction_timestamp").dt.date()
    rows = pl.read_parquet(folder / "transactions.parquet").select(
        user="household_id", item="product_id", time=day
    )
    back, regular = (
        pl.col("time").rank("dense", descending=True).over("user"),
        pl.col("time").n_unique().over("user") >= 3,
    )
    rows = (
        rows.unique(maintain_order=True).with_columns(back=back).filter(pl.col("back") <= 50).filter(regular)
    )
    rows = rows.filter((pl.col("back") > 1).sum().over("item") >= 17).filter(regular).drop("back")
    items = pl.read_parquet(folder / "products.parquet").join(
        rows, left_on="product_id", right_on="item", how="semi"
    )
    rows.write_parquet(out / "log.parquet")
    items.write_parquet(out / "items.parquet")
    return out / "log.parquet", out / "items.parquet"


def problem_of(options: argparse.Namespace, base: str = "r4ba") -> BasketTask:
    common = {"task": "basket", "seed": options.seed, "agent": {"base": base}}
    if options.data == "planted":
        return PlantedBasketTask(TrainConfig(env=describe_world(options.path), **common))
    with TemporaryDirectory() as folder:
        log, items = (
            write_journey(options.path, Path(folder)) if options.data == "journey" else (options.path, None)
        )
        return BasketTask(
            TrainConfig(log=str(log), data={"split": "last", "items": items}, **common), None, silent
        )


def baselines(problem: BasketTask) -> Lists:
    dataset, seed, lists = problem.dataset, problem.config.seed, problem.test.decision_points.slates

    def fitted(name: str, upto: Part = Part.VALIDATION, **settings):
        method = method_class(name)
        return method.fit(dataset, upto, method.config_class(**settings), seed, silent)

    def on_validation(settings: dict) -> float:
        return float(problem.choosing.score(fitted("tifu-knn", Part.TRAIN, **settings))[RECALL].mean())

    yield "G-TopFreq", lists(popular_policy(dataset.clicks(Part.VALIDATION)), K)
    published = lists(fitted("frequency", ties="first"), K)
    yield "P-TopFreq", published.where(problem.test.had_before(published), NO_ITEM)
    yield "GP-TopFreq", published
    yield "frequency", lists(fitted("frequency"), K)
    yield "tifu-knn", lists(fitted("tifu-knn", **max(TIFU_SETTINGS, key=on_validation)), K)
    for name in ("fpmc", "dream"):
        yield name, lists(fitted(name, Part.TRAIN).updated(dataset, Part.VALIDATION, seed), K)


def ablations(problem: BasketTask, levels: list[str]) -> Lists:
    """As `train` does it: the agents learn beside the first fit, and are scored beside the updated one."""
    from rlrecsys.training.trainer import train_agent

    seed, test = problem.config.seed, problem.test
    base = problem.base.updated(problem.dataset, Part.VALIDATION, seed)
    yield base.name, test.decision_points.slates(base, K)
    if isinstance(problem, PlantedBasketTask):
        yield f"{base.name} + true masks", without_noise(problem).decision_points.slates(base, K)
    for level in levels:
        settings = problem.config.method_settings().model_copy(update={"levels": level})
        record = train_agent(problem.training_job(), HRL4Ba, settings, seed)
        agent = TrainedAgent(HRL4Ba.name, settings.model_dump(), record.best_weights, []).rebuilt(
            problem.world
        )
        name, policy = f"{base.name} + {LEVELS[level]}", DenoisedPolicy.around(base, agent)
        print(
            name,
            [round(score, 4) for _, score in record.curve],
            problem.select(DenoisedPolicy.around(problem.base, agent)),
        )
        yield name, test.decision_points.slates(policy, K)
        if isinstance(problem, PlantedBasketTask):
            for who, row in compare_masks(policy, test, problem.planted).rows.items():
                print(f"  {who}:", *(f"{metric} {value:.3f}" for metric, value in row.items()))
        if level == "both":
            vary_recalled(policy, test)


def without_noise(problem: PlantedBasketTask) -> HeldOut:
    """The test baskets' histories, less all that was planted."""
    test, kept = problem.test, ~problem.planted
    log = test.sequences
    rows = {name: getattr(log, name)[kept] for name in ("items", "clicks", "rewards", "positions")}
    offsets = torch.nn.functional.pad(kept.cumsum(0), (1, 0))[log.row_offsets]
    return replace(test, sequences=replace(log, **rows, row_offsets=offsets))


def vary_recalled(policy: DenoisedPolicy, test: HeldOut) -> None:
    sample = HeldOut(test.sequences, test.encoder, test.steps[:: -(-len(test.steps) // SAMPLE)])
    alone = sample.score(policy.base)[RECALL]
    for ratio in (1, 2, 3, 5, 10, 50):
        wider = DenoisedPolicy.around(policy.base, policy.agent, recalled=ratio * K)
        gain = estimate(sample.score(wider)[RECALL] - alone)
        ceiling = sample.score(policy.base, ratio * K)[f"recall@{ratio * K}"].mean()
        print(f"  M/K {ratio}: recall@M {ceiling:.3f}, gain {gain:+.4f}")


def show(test: HeldOut, kept: Path) -> None:
    scores = {file.stem: test.score_lists(torch.load(file)) for file in sorted(kept.glob("*.pt"))}
    print(f"{len(test.steps):,} users, {len(test.encoder.items):,} items")
    print(
        "| |", " | ".join([*next(iter(scores.values())), "NDCG over the whole basket", "beside", "gain"]), "|"
    )
    sizes = test.sequences.row_offsets.diff()[test.steps]
    ideals = (1 / torch.arange(2, max(K, int(sizes.max())) + 2).log2()).cumsum(0)
    for name, row in scores.items():
        rival = name.partition(" + ")[0] if " + " in name else "boosted"
        gain = f"{estimate(row[RECALL] - scores[rival][RECALL]):+.4f}" if rival in scores else ""
        whole = row[f"NDCG@{K}"] * ideals[sizes.clamp(max=K) - 1] / ideals[sizes - 1]
        others = [f"{values.mean():.4f}" for values in [*row.values(), whole][1:]]
        print("|", " | ".join([name, f"{estimate(row[RECALL]):.4f}", *others, rival, gain]), "|")


def run(part: str, options: argparse.Namespace) -> Lists:
    if part == "baselines":
        yield from baselines(problem_of(options))
    elif part == "boosted":
        yield part, boosted_lists(problem_of(options).dataset, K, options.seed)
    else:
        with local_ray() if options.levels else nullcontext():
            yield from ablations(problem_of(options, part), options.levels)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", choices=["tafeng", "journey", "planted"])
    parser.add_argument("path", type=Path)
    parser.add_argument(
        "--run", nargs="*", default=[], choices=["baselines", "boosted", "r4ba", "r4ba-paper"]
    )
    parser.add_argument("--levels", nargs="*", default=list(LEVELS), choices=LEVELS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, default=Path("basket-lists"))
    arguments = parser.parse_args()
    kept = arguments.keep / f"{arguments.data}-{arguments.seed}"
    kept.mkdir(parents=True, exist_ok=True)
    for asked in arguments.run:
        for method, lists in run(asked, arguments):
            torch.save(lists, kept / f"{method}.pt")
            print(f"{method}: done after {time.process_time():.0f} CPU seconds", flush=True)
    show(problem_of(arguments).test, kept)
