"""A new run that goes on from an old one, with later rows, their new users and their new items."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.bundle.storage import load
from rlrecsys.core.errors import InputError
from rlrecsys.core.progress import Progress, silent
from rlrecsys.data.continued import continued_dataset, lately_active, prepared_later, split_again
from rlrecsys.data.dataset import Dataset, Part
from rlrecsys.data.io.tables import NamedRows, Source
from rlrecsys.evaluation.cold_start import with_cold_start_of
from rlrecsys.evaluation.results import Results, read_results
from rlrecsys.evaluation.seen import read_seen, save_seen, unseen
from rlrecsys.inference.growth import grown_encoder, grown_policy, item_features
from rlrecsys.inference.recommender import Recommender
from rlrecsys.recommenders.slate import ClickGreedyPolicy
from rlrecsys.serving.defaults import WAIT_MINUTES
from rlrecsys.serving.models import catalogue_of
from rlrecsys.serving.store.feedback_store import Store, now
from rlrecsys.serving.store.rows import as_log, settled_until
from rlrecsys.tasks.config import TrainConfig
from rlrecsys.tasks.slate import SlateTask
from rlrecsys.tasks.task import save_run
from rlrecsys.workflows.runs import CONFIG, Draft, drafting
from rlrecsys.workflows.train import solve

MAX_NEW_ROWS = 25_000_000
FEWEST_HELD_OUT_CLICKS = 200
"""Among the new rows. With fewer, a new agent could be neither fitted to them nor checked on them."""


def retrain(
    run: str | Path,
    out: str | Path,
    log: Source | None = None,
    *,
    items: Source | None = None,
    store: str | Path | None = None,
    wait_minutes: float = WAIT_MINUTES,
    seed: int = 0,
    progress: Progress = silent,
) -> Results:
    """Go on from `run` with `log`, or without one from the model in service with the feedback in its store.

    Rows that the model has learned from are left out. `items` is a catalogue with the new items.
    """
    catalogues = [] if items is None else [items]
    if log is not None:
        return continue_run(Path(run).expanduser(), out, log, catalogues, seed, progress)
    load(run)  # so that what is no run is not reported as a missing store
    with Store(run, store) as opened:
        site = opened.site()
        current = Path(run).expanduser() / site.deployment.current.run
        log = as_log(opened, load(current).encoder, trained_until(current), settled_until(wait_minutes))
    if log.is_empty():
        raise InputError(
            f"the store has nothing new that is over {wait_minutes:g} minutes old (--wait-minutes)."
        )
    return continue_run(current, out, NamedRows(log), [*catalogues, catalogue_of(site.added)], seed, progress)


def continue_run(
    run: Path,
    out: str | Path,
    log: Source,
    catalogues: Sequence[Source],
    seed: int,
    progress: Progress = silent,
    insist: bool = False,
) -> Results:
    """The histories that `run` kept are learned from again, so that the new rows do not push them out.

    With `insist`, a new agent ships whatever it earns in the held-out simulator: real users are to decide.
    """
    old, seen = load(run), read_seen(run)
    rows = _new_rows(old, seen, log)
    encoder, known = old.encoder, len(old.encoder.items)
    for catalogue in (*catalogues, rows.select("item").unique(maintain_order=True)):
        encoder = grown_encoder(encoder, catalogue)
    later = prepared_later(encoder, rows, old.model)
    if not later["click"].any():
        raise InputError(f"no click is new to {run}, so there is nothing to learn from.")

    record = json.loads((run / CONFIG).read_bytes()) if (run / CONFIG).exists() else {}
    record |= {"retrained_from": old.model, "seed": seed}
    with drafting(out, record, resume=False) as draft:
        features = item_features(encoder, np.arange(len(encoder.items)))
        histories = lately_active(old.known.rows, rows["user"], encoder.conventions.options.max_rows)
        remembered = histories["user"].n_unique()
        dataset = continued_dataset(encoder, histories, later, features, known)
        policy = grown_policy(old.policy, len(encoder.items), dataset.item_features)
        counts = {
            "new_rows": len(rows),
            "new_users": len(dataset.users) - remembered,
            "new_items": len(encoder.items) - known,
        }
        learned = "{} was retrained on {:,} rows, with {:,} new users and {:,} new items.".format(
            old.model, *counts.values()
        )
        if forgotten := len(old.known.users) - remembered:
            learned += (
                f" The histories of {forgotten:,} idle users were past data.max_rows, and are left out."
            )
        if (results := _with_a_new_agent(policy, record, dataset, draft, progress, insist)) is None:
            results = _updated(policy, read_results(run).algo, dataset, seed, draft)
        results.verdict, results.data = f"{learned} {results.verdict}", results.data | counts
        met = pl.concat([seen.rename({"clicks": "click"}), later], how="diagonal_relaxed")
        save_seen(draft.folder, met, rows)  # the dataset has only what the histories kept
        draft.finish(record, results)
    return results


def _with_a_new_agent(
    policy: ShippedPolicy,
    record: dict[str, Any],
    dataset: Dataset,
    draft: Draft,
    progress: Progress,
    insist: bool,
) -> Results | None:
    """All that `train` does for slates, from the present user model. None without a held-out simulator."""
    if not isinstance(policy, ClickGreedyPolicy) or "log" not in record:
        return None
    as_trained = {key: record[key] for key in TrainConfig.model_fields.keys() & record.keys() - {"resources"}}
    config, dataset = TrainConfig.parse(as_trained), split_again(dataset)
    held_out_clicks = (dataset.clicks(Part.ALL) - dataset.clicks(Part.TRAIN)).sum()
    if not (config.agent_name and dataset.has_impressions and held_out_clicks >= FEWEST_HELD_OUT_CLICKS):
        return None
    config = config.model_copy(update={"algo": config.agent_name}) if insist else config
    problem = SlateTask(config, draft.models, progress, dataset)
    problem.simulators.start = policy.model
    return solve(problem, config, draft, progress) if problem.simulators.held_out_users.any() else None


def _updated(policy: ShippedPolicy, algo: str, dataset: Dataset, seed: int, draft: Draft) -> Results:
    updated = with_cold_start_of(policy, policy.updated(dataset, Part.NEW, seed), dataset)
    save_run(draft.folder, updated, algo, dataset)
    return Results(algo=algo, verdict="It has not been scored: use evaluate --log --against.", comparisons={})


def trained_until(run: Path) -> int:
    """The time in the store after the last row that `run` learned from."""
    seen = read_seen(run)
    latest = round(seen.select(pl.col("time").max()).item() * 1e6) + 1 if "time" in seen else 0
    return latest if latest < now() else 0


def _new_rows(old: Recommender, seen: pl.DataFrame, log: Source) -> pl.DataFrame:
    rows = old.encoder.read(log)
    if "time" in seen or "time" not in rows:  # a log with times cannot be the one without
        rows = rows.filter(pl.Series(unseen(rows, seen)))
    if rows.is_empty():
        raise InputError(f"{old.model} has learned from every row of this log already.")
    if len(rows) > MAX_NEW_ROWS:
        raise InputError(
            f"{len(rows):,} rows are new, and retraining takes {MAX_NEW_ROWS:,} at once. "
            "Retrain on them in parts, oldest first, or run train on them."
        )
    return rows
