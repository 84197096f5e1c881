"""A new run that goes on from an old one, with later rows, their new users and their new items."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from rlrecsys.bundle.growth import grown_encoder, grown_policy, item_features
from rlrecsys.bundle.recommender import Recommender, load
from rlrecsys.bundle.storage import save_bundle, save_histories
from rlrecsys.core.errors import InputError
from rlrecsys.data.continued import continued_dataset, prepared_later
from rlrecsys.data.dataset import Part
from rlrecsys.data.tables import Source
from rlrecsys.evaluation.results import Results, read_results
from rlrecsys.evaluation.seen import read_seen, save_seen, unseen
from rlrecsys.serving.defaults import WAIT_MINUTES
from rlrecsys.serving.models import catalogue_of
from rlrecsys.serving.rows import as_log, settled_until
from rlrecsys.serving.store import Store, now
from rlrecsys.workflows.runs import CONFIG, drafting


def retrain(
    run: str | Path,
    out: str | Path,
    log: Source | None = None,
    *,
    items: Source | None = None,
    store: str | Path | None = None,
    wait_minutes: float = WAIT_MINUTES,
    seed: int = 0,
) -> Results:
    """Go on from `run` with `log`, or without one from the model in service with the feedback in its store.

    Rows that the model has learned from are left out. `items` is a catalogue with the new items.
    """
    catalogues = [] if items is None else [items]
    if log is not None:
        return continue_run(Path(run).expanduser(), out, log, catalogues, seed)
    load(run)  # so that what is no run is not reported as a missing store
    with Store(run, store) as opened:
        site = opened.site()
        current = Path(run).expanduser() / site.lineup.current.run
        log = as_log(opened, load(current).encoder, trained_until(current), settled_until(wait_minutes))
    if log.is_empty():
        raise InputError(
            f"the store has nothing new that is over {wait_minutes:g} minutes old (--wait-minutes)."
        )
    return continue_run(current, out, log, [*catalogues, catalogue_of(site.added)], seed)


def continue_run(run: Path, out: str | Path, log: Source, catalogues: Sequence[Source], seed: int) -> Results:
    """The histories that `run` kept are learned from again, so that the new rows do not push them out."""
    old, seen = load(run), read_seen(run)
    rows = _new_rows(old, seen, log)
    encoder, known = old.encoder, len(old.encoder.items)
    for catalogue in (*catalogues, rows.select("item").unique(maintain_order=True)):
        encoder = grown_encoder(encoder, catalogue)
    later = prepared_later(encoder, rows, old.model)
    if not later["click"].any():
        raise InputError(f"no click is new to {run}, so there is nothing to learn from.")

    config = json.loads((run / CONFIG).read_bytes()) if (run / CONFIG).exists() else {}
    config |= {"retrained_from": old.model, "seed": seed}
    with drafting(out, config, resume=False) as draft:
        features = item_features(encoder, np.arange(len(encoder.items)))
        dataset = continued_dataset(encoder, old.known.rows, later, features, known)
        policy = grown_policy(old.policy, len(encoder.items), features).updated(dataset, Part.TEST, seed)
        met = pl.concat([seen.rename({"clicks": "click"}), later], how="diagonal_relaxed")
        algo = read_results(run).algo
        save_bundle(draft.folder, policy, encoder, algo=algo)
        save_histories(draft.folder, dataset, policy.memory)
        save_seen(draft.folder, met, rows)
        counts = {
            "new_rows": len(rows),
            "new_users": len(dataset.users) - len(old.known.users),
            "new_items": len(encoder.items) - known,
        }
        learned = "{:,} rows, with {:,} new users and {:,} new items".format(*counts.values())
        verdict = (
            f"{old.model} was retrained on {learned}. It has not been scored: use evaluate --log --against."
        )
        results = Results(algo=algo, verdict=verdict, comparisons={}, data=counts)
        draft.finish(config, results)
    return results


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
    return rows
