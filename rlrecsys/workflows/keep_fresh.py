"""Retraining beside a server, which swaps a model in only when the gate finds it better."""

import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import polars as pl

from rlrecsys.bundle.recommender import load
from rlrecsys.core.errors import InputError, RlrecsysError
from rlrecsys.evaluation.off_policy.answers import Criterion, Gate
from rlrecsys.evaluation.seen import read_seen
from rlrecsys.serving.database import feedback
from rlrecsys.serving.defaults import WAIT_MINUTES
from rlrecsys.serving.erasure import RETRAINED, erase_from_runs
from rlrecsys.serving.lineup import Entry, Lineup
from rlrecsys.serving.models import catalogue_of
from rlrecsys.serving.rows import MINUTE, as_log, settled_until
from rlrecsys.serving.store import Site, Store, StoreError, digest
from rlrecsys.workflows.evaluate import evaluate
from rlrecsys.workflows.retrain import continue_run, trained_until

HELD_OUT = 1 / 3
"""The latest share of the new rows, on which the gate judges. The next round learns from them."""
POLL_SECONDS = 5


@dataclass(frozen=True)
class Round:
    gate: Gate
    swapped_in: Path | None

    def __str__(self) -> str:
        outcome = f"Swapped in {self.swapped_in}" if self.swapped_in else "Kept the model in service"
        return f"{outcome} ({self.gate.verdict}). {self.gate.reason}"


def keep_fresh(
    run: str | Path,
    *,
    store: str | Path | None = None,
    after_events: int = 10_000,
    after_minutes: float = 24 * 60,
    wait_minutes: float = WAIT_MINUTES,
    by: Criterion = "visit",
    seed: int = 0,
) -> Iterator[Round]:
    """A round each time `after_events` reports are new, or `after_minutes` have passed and any is. Endless.

    `run` and `store` are those of the server, which this reaches through the store alone.
    """
    home = Path(run).expanduser().resolve()
    with Store(home, store) as opened:
        lineup = opened.site().lineup
        if lineup.started_with != (served := load(home)).model:
            raise InputError(f"{run}: is not the run that the server of {opened.name} was started with.")
        if served.encoder.baskets:
            raise InputError(
                "a run on baskets has no off-policy estimate, so no round could show a new model to be "
                "better. Retrain with --out and swap by hand."
            )
        if not lineup.explore:
            raise InputError(
                "the server does not explore, so its log cannot show whether a new model is better. "
                "Restart it with --explore 0.1, or retrain with --out and swap by hand."
            )
        counted, begun = trained_until(home / lineup.current.run), settled_until(wait_minutes)
        while True:
            stop = settled_until(wait_minutes)
            if _is_due(opened, counted, stop, 1 if stop - begun >= after_minutes * MINUTE else after_events):
                yield _round(opened, home, stop, by, seed)
                counted = begun = stop + 1
            else:
                time.sleep(POLL_SECONDS)


def _is_due(store: Store, start: int, stop: int, events: int) -> bool:
    try:
        return store.count(feedback, start, stop) >= events
    except StoreError:  # it may be back by the next look
        return False


def _round(store: Store, home: Path, stop: int, by: Criterion, seed: int) -> Round:
    candidate = home / RETRAINED / f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"
    try:
        site = store.site()
        gate = _trained_and_judged(store, site, home, candidate, stop, by, seed)
        if gate.verdict == "better":
            _erase_again(store.site().erased - site.erased, candidate)
            entry = Entry.of(load(candidate).model, candidate, home)
            store.change_lineup(lambda lineup: _swapped(lineup, site.lineup, entry))
            return Round(gate, candidate)
    except RlrecsysError as error:
        gate = Gate.undecided(str(error).rstrip("."), "the model in service", by)
    shutil.rmtree(candidate, ignore_errors=True)
    return Round(gate, None)


def _trained_and_judged(
    store: Store, site: Site, home: Path, candidate: Path, stop: int, by: Criterion, seed: int
) -> Gate:
    current = home / site.lineup.current.run
    log = as_log(store, load(current).encoder, trained_until(current), stop)
    if log.is_empty():
        raise InputError("the store has nothing that the model in service has not learned from.")
    held_out = log["time"] > log["time"][int((1 - HELD_OUT) * len(log))]
    continue_run(current, candidate, log.filter(~held_out), [catalogue_of(site.added)], seed)
    gate = evaluate(candidate, log.filter(held_out), against=current, by=by).gate
    assert gate is not None
    return gate


def _swapped(lineup: Lineup, before: Lineup, entry: Entry) -> Lineup:
    """What a person has set up is never undone."""
    if lineup.current != before.current:
        raise InputError("the model in service was changed while its successor trained.")
    if lineup.challenger is not None:
        raise InputError("a traffic split is under way, and a swap would end it.")
    return lineup.swapped(entry)


def _erase_again(digests: frozenset[str], candidate: Path) -> None:
    """Users who were erased while the candidate trained."""
    for user in read_seen(candidate)["user"].cast(pl.String).unique() if digests else ():
        if digest(user) in digests:
            erase_from_runs(user, candidate, [])
