"""How a finished run does on a later log, alone or against a rival."""

from pathlib import Path

import numpy as np
import polars as pl
import torch

from rlrecsys.agents.baskets.frequency import PersonalFrequency
from rlrecsys.agents.policies import baselines_beside
from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.bundle.recommender import Recommender
from rlrecsys.core.errors import InputError
from rlrecsys.core.observation import NO_ITEM
from rlrecsys.data.tables import Source
from rlrecsys.evaluation.later_log import LaterLog
from rlrecsys.evaluation.off_policy.answers import LOGGING, Criterion, Gate, OffPolicy
from rlrecsys.evaluation.off_policy.gate import gate
from rlrecsys.evaluation.off_policy.logs import NO_PROPENSITIES
from rlrecsys.evaluation.off_policy.summary import summarise
from rlrecsys.evaluation.results import Comparison, Results
from rlrecsys.evaluation.seen import read_seen


def later_results(
    run: str | Path,
    algo: str,
    log: Source,
    against: str | Path | None,
    by: Criterion,
    estimate_propensities: bool,
) -> Results:
    runs = [run] if against is None or against == LOGGING else [run, against]
    later = [LaterLog.read(each, log) for each in runs]
    own, scored = later[0], np.logical_and.reduce([each.fresh for each in later])
    counts = {
        "rows": len(scored),
        "rows_seen_in_training": int((~scored).sum()),
        "rows_of_unknown_items": int((own.items[scored] == NO_ITEM).sum()),
    }
    left_out = "Of {:,} rows, training saw {:,}, which are left out, and {:,} are of unknown items.".format(
        *counts.values()
    )
    ranking = _ranking(run, algo, own, scored)
    off_policy, decision = _off_policy(later, against, by, estimate_propensities)
    if ranking is None and not off_policy.impressions and against is None:
        raise InputError(f"no click is left to score. {left_out} Give a later log, or drop --log.")
    decided = [decision.sentence(algo)] if decision else []
    ranked = [ranking.judge(algo)] if ranking else []
    return Results(
        algo=algo,
        verdict=" ".join([*decided, *ranked, left_out]),
        comparisons={"ranking": ranking} if ranking else {},
        data=counts,
        off_policy=off_policy,
        gate=decision,
    )


def _ranking(run: str | Path, algo: str, later: LaterLog, scored: np.ndarray) -> Comparison | None:
    if not scored.any() or not len((held_out := later.held_out(scored)).steps):
        return None
    baselines = baselines_of(run, later.shipped)
    baseline = next(name for name in baselines if name != algo)
    return held_out.compare({algo: later.shipped.policy} | baselines, baseline)


def _off_policy(
    later: list[LaterLog], against: str | Path | None, by: Criterion, estimate: bool
) -> tuple[OffPolicy, Gate | None]:
    scored = np.logical_and.reduce([each.fresh_whatever_the_item for each in later])
    baskets = later[0].shipped.encoder.baskets
    log = later[0].bandit_log(scored, estimate) if scored.any() and not baskets else None
    if log is None:
        reason = NO_PROPENSITIES if scored.any() else "no row is left that training cannot have seen"
        reason = "a run on baskets reads purchases, and not the lists that were shown" if baskets else reason
        return OffPolicy(reason=reason), None if against is None else Gate.undecided(reason, str(against), by)
    policy, *rivals = (each.assess(log) for each in later)
    decision = None if against is None else gate(policy, rivals[0] if rivals else None, str(against), by)
    return summarise(policy, log.clicks), decision


def baselines_of(run: str | Path, shipped: Recommender) -> dict[str, ShippedPolicy]:
    """The baselines that a run can rebuild, strongest first."""
    totals = read_seen(Path(run), ["item", "clicks"]).group_by("item").agg(pl.col("clicks").sum())
    clicks = torch.zeros(len(shipped.encoder.items))
    clicks[shipped.encoder.item_numbers(totals["item"])] = totals["clicks"].cast(pl.Float32).to_torch()
    personal = {"frequency": PersonalFrequency.of(clicks)} if shipped.encoder.baskets else {}
    return personal | baselines_beside(getattr(shipped.policy, "model", None), clicks)
