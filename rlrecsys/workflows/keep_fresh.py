"""Retraining beside a server, whenever enough feedback has come."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from time import sleep

from rlrecsys.bundle.storage import load
from rlrecsys.core.errors import InputError
from rlrecsys.evaluation.off_policy.answers import Unit
from rlrecsys.evaluation.results import read_results
from rlrecsys.serving.defaults import WAIT_MINUTES
from rlrecsys.serving.store.clock import MINUTE, now
from rlrecsys.serving.store.database import StoreError
from rlrecsys.serving.store.deployment import DeploymentState
from rlrecsys.serving.store.feedback_store import Store
from rlrecsys.serving.store.location import Watermark
from rlrecsys.serving.store.membership import watermark_of
from rlrecsys.serving.store.schema import feedback
from rlrecsys.training.job import Resources
from rlrecsys.workflows.cluster import training_at
from rlrecsys.workflows.rounds import Keeper, Round

POLL_SECONDS = 5


def keep_fresh(
    run: str | Path,
    *,
    store: str | Path | None = None,
    after_events: int = 10_000,
    after_minutes: float = 24 * 60,
    wait_minutes: float = WAIT_MINUTES,
    by: Unit = "visit",
    horizon_days: float | None = None,
    trial: float | None = None,
    seed: int = 0,
    address: str | None = None,
) -> Iterator[Round]:
    """Retrain beside a server without end, as `retrain --watch` does, and yield a `Round` each time.

    A round has the `gate` that judged the new model, and the path of any run that was `swapped_in`.
    """
    home = Path(run).expanduser().resolve()
    with Store(home, store, "write") as opened:
        days = _horizon(home, by, horizon_days, trial)
        keeper = Keeper(opened, home, load(run).model, by, seed, wait_minutes, days)
        deployment = keeper.site().deployment
        _check(run, deployment, trial)
        counted = watermark_of(opened, home / deployment.current.run).steps
        begun = now() - wait_minutes * MINUTE
        while True:
            stop = None
            with suppress(StoreError):  # it may be back by the next look
                stop = _due(keeper, counted, begun, after_events, after_minutes)
            if stop is None:
                sleep(POLL_SECONDS)
            else:
                with training_at(address, Resources()):
                    finished = keeper.round(stop, trial)
                counted, begun = stop.steps, now() - wait_minutes * MINUTE
                yield finished


def _due(keeper: Keeper, counted: int, begun: float, events: int, minutes: float) -> Watermark | None:
    """How far the next round goes, if it is time for one. `counted` is a serial, and `begun` a time."""
    store, wait = keeper.store, keeper.wait_minutes
    deployment = store.site().deployment
    if deployment.on_trial_after is not None and deployment.on_trial_since is not None:
        counted, begun = max(counted, deployment.on_trial_after), deployment.on_trial_since
        wait += keeper.horizon_days * 24 * 60  # so that those who gave the feedback have had their period
        if keeper.horizon_days and abs(now() - begun) < wait * MINUTE:
            return None
    enough = 1 if abs(now() - begun) >= (minutes + wait) * MINUTE else events
    reports = store.count(feedback, counted, store.settled(wait).steps)
    return store.settled(keeper.wait_minutes) if reports >= enough else None


def _horizon(run: Path, by: Unit, days: float | None, trial: float | None) -> float:
    if by != "user":
        if days is not None:
            raise InputError("--horizon-days needs --by user.")
        return 0
    if trial is None:
        raise InputError("only an A/B test can be judged on reward per user: add --trial 0.5.")
    days = read_results(run).horizon_days if days is None else days
    if not days or not 0 < days <= 10_000:
        raise InputError("--by user needs a period above 0 days. Give one with --horizon-days.")
    return days


def _check(run: str | Path, deployment: DeploymentState, trial: float | None) -> None:
    if trial is not None:
        if not 0 < trial < 1:
            raise InputError("--trial is a share of the users, above 0 and below 1.")
    elif load(run).encoder.baskets:
        raise InputError(
            "a run on baskets has no off-policy estimate, so no round could show a new model to be "
            "better. Try each on some users with --trial 0.5."
        )
    elif not deployment.explore:
        raise InputError(
            "the server does not explore, so its log cannot show whether a new model is better. "
            "Restart it with --explore 0.1, or try each model on some users with --trial 0.5."
        )
