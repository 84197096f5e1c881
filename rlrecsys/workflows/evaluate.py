"""A run's results, or its ranking on a later log."""

from pathlib import Path

import polars as pl
import torch

from rlrecsys.agents.policies import ShippedPolicy, baselines_beside
from rlrecsys.bundle.recommender import Recommender, load
from rlrecsys.core.errors import InputError
from rlrecsys.core.observation import NO_ITEM
from rlrecsys.data.tables import Source
from rlrecsys.evaluation.ranking import HeldOut
from rlrecsys.evaluation.results import Results
from rlrecsys.evaluation.seen import read_seen, unseen_rows
from rlrecsys.workflows.runs import read_results


def evaluate(run: str | Path, log: Source | None = None) -> Results:
    """Without `log`, what `train` measured before its final update. With it, the rows that training never saw."""
    results = read_results(run)
    if log is None:
        return results
    shipped = load(run)
    encoder, rows = shipped.encoder, shipped.encoder.read(log)
    fresh = unseen_rows(rows, read_seen(Path(run)))
    later = encoder.encode(fresh)
    sequences = shipped.recall(later.users).sequences.followed_by(later.sequences)
    steps_to_end = sequences.step_offsets[sequences.step_users + 1] - torch.arange(len(sequences.ends))
    held_out = HeldOut.among(
        sequences, encoder, steps_to_end <= later.sequences.step_offsets.diff()[sequences.step_users]
    )
    unknown = int((encoder.item_numbers(fresh["item"]) == NO_ITEM).sum())
    left_out = f"Of {len(rows):,} rows, training saw {len(rows) - len(fresh):,}, and {unknown:,} are of unknown items."
    if not len(held_out.steps):
        raise InputError(f"no click is left to score. {left_out} Give a later log, or drop --log.")

    baselines = baselines_of(run, shipped)
    baseline = next(name for name in baselines if name != results.algo)
    ranking = held_out.compare({results.algo: shipped.policy} | baselines, baseline)
    counts = {
        "rows": len(rows),
        "rows_seen_in_training": len(rows) - len(fresh),
        "rows_of_unknown_items": unknown,
    }
    verdict = f"{ranking.judge(results.algo)} {left_out} Those are left out."
    return Results(algo=results.algo, verdict=verdict, comparisons={"ranking": ranking}, data=counts)


def baselines_of(run: str | Path, shipped: Recommender) -> dict[str, ShippedPolicy]:
    """The baselines that a run can rebuild, strongest first."""
    totals = read_seen(Path(run)).group_by("item").agg(pl.col("clicks").sum())
    clicks = torch.zeros(len(shipped.encoder.items))
    clicks[shipped.encoder.item_numbers(totals["item"])] = totals["clicks"].cast(pl.Float32).to_torch()
    return baselines_beside(getattr(shipped.policy, "model", None), clicks)
