"""Retraining beside a server, whenever enough feedback has come."""

import time
from collections.abc import Iterator
from pathlib import Path

from rlrecsys.bundle.storage import load
from rlrecsys.core.errors import InputError
from rlrecsys.evaluation.off_policy.answers import Criterion
from rlrecsys.serving.defaults import WAIT_MINUTES
from rlrecsys.serving.store.database import StoreError
from rlrecsys.serving.store.deployment import DeploymentState
from rlrecsys.serving.store.feedback_store import Store, now
from rlrecsys.serving.store.rows import MINUTE, settled_until
from rlrecsys.serving.store.schema import feedback
from rlrecsys.workflows.retrain import trained_until
from rlrecsys.workflows.rounds import Keeper, Round

POLL_SECONDS = 5


def keep_fresh(
    run: str | Path,
    *,
    store: str | Path | None = None,
    after_events: int = 10_000,
    after_minutes: float = 24 * 60,
    wait_minutes: float = WAIT_MINUTES,
    by: Criterion = "visit",
    trial: float | None = None,
    seed: int = 0,
) -> Iterator[Round]:
    """A round each time `after_events` reports are new, or `after_minutes` have passed and any is. Endless.

    `run` and `store` are those of the server, which this reaches through the store alone. A new model is
    judged off-policy, or with `trial` by serving that share of the users until the next round.
    """
    home = Path(run).expanduser().resolve()
    with Store(home, store) as opened:
        keeper = Keeper(opened, home, load(run).model, by, seed)
        deployment = keeper.site().deployment
        _check(run, deployment, trial)
        counted = max(trained_until(home / deployment.current.run), deployment.on_trial_since or 0)
        begun = settled_until(wait_minutes)
        while True:
            stop = settled_until(wait_minutes)
            if _is_due(opened, counted, stop, 1 if stop - begun >= after_minutes * MINUTE else after_events):
                finished = keeper.round(stop, trial)
                counted = begun = now() if finished.on_trial else stop + 1
                yield finished
            else:
                time.sleep(POLL_SECONDS)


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


def _is_due(store: Store, start: int, stop: int, events: int) -> bool:
    try:
        return store.count(feedback, start, stop) >= events
    except StoreError:  # it may be back by the next look
        return False
