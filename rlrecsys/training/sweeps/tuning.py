"""Running a sweep's trials to the end, through crashes and restarts."""

import logging
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ray import tune

from rlrecsys.core.local_ray import environment
from rlrecsys.core.location import Location
from rlrecsys.core.progress import Progress
from rlrecsys.training.cluster import trial_shares, trials_to_come
from rlrecsys.training.sweeps.fits import Fit, FitStudy
from rlrecsys.training.sweeps.ledger import Ledger, TrialRecord
from rlrecsys.training.sweeps.schedulers import domain, scheduler_for, searcher_for
from rlrecsys.training.sweeps.search import Search
from rlrecsys.training.sweeps.trial import Study, Trial

ROUNDS = 2
"""Tune retries a trial that crashes while it runs, but not one that loses its node as it starts."""
RETRIES = 2
LOGS = "tune"


def run_trials(search: Search, study: Study | FitStudy, progress: Progress) -> Ledger:
    """Run every trial that the ledger in the study's folder does not have as settled."""
    ledger = Ledger(study.folder)
    deadline = search.minutes and time.monotonic() + 60 * search.minutes
    for _ in range(ROUNDS):
        seconds = deadline and deadline - time.monotonic()
        if ledger.unsettled(search.trials) and (seconds is None or seconds > 0):
            _run_round(search, study, Bookkeeper(ledger, search.trials, progress), seconds)
    for entry in ledger.entries.values():
        if entry.status == "running":  # time ran out, and Tune does not tell its callbacks
            entry.status = "stopped"
    return ledger


def copy_tensorboard(study: Study | FitStudy, destination: Location) -> None:
    logs = study.folder / LOGS
    logs.copy_files(destination, [name for name in logs.files() if "tfevents" in name])


class Bookkeeper(tune.Callback):
    def __init__(self, ledger: Ledger, trials: int, progress: Progress) -> None:
        self.ledger, self.trials, self.progress = ledger, trials, progress

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: Any, **info: Any) -> None:
        entry = self._entry(trial)
        entry.point, entry.scores = dict(trial.config), list(result["scores"])
        entry.steps, entry.seconds = result["timesteps_total"], entry.seconds + result["time_this_iter_s"]
        entry.nodes = list(dict.fromkeys([*entry.nodes, result["node"]]))
        entry.status = result.get("ending", "stopped") if result["done"] else "running"
        entry.error = result.get("error")
        self._save()

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        entry = self._entry(trial)
        entry.status, entry.error = "crashed", str(trial.get_error()).strip().splitlines()[-1]
        self._save()

    def _entry(self, trial: Any) -> TrialRecord:
        return self.ledger.entries.setdefault(str(trial), TrialRecord(point=trial.config))

    def _save(self) -> None:
        self.ledger.save()
        ended = self.trials - len(self.ledger.unsettled(self.trials))
        best = max((score for entry in self.ledger.entries.values() for score in entry.scores), default=0)
        note = f"{ended} of {self.trials} ended, best validation {best:.3f}"
        self.progress("trials", ended / self.trials, note)


def _run_round(
    search: Search, study: Study | FitStudy, bookkeeper: Bookkeeper, seconds: float | None
) -> None:
    ledger = bookkeeper.ledger
    names = ledger.unsettled(search.trials)
    unnamed = iter(names)
    space = {name: domain(axis) for name, axis in study.axes(search).items()}
    with _interruptible(), _quiet(), environment(TUNE_MAX_PENDING_TRIALS_PG=_most_waiting(search, study)):
        tune.run(
            tune.with_parameters(Trial if isinstance(study, Study) else Fit, study=study),
            name=LOGS,
            config={} if search.scheduler == "optuna" else space,
            num_samples=len(names),
            search_alg=searcher_for(search, study, ledger, names),
            scheduler=scheduler_for(search, study, ledger),
            time_budget_s=seconds,
            resources_per_trial=tune.PlacementGroupFactory(
                [share._asdict() for share in trial_shares(study.resources)]
            ),
            reuse_actors=True,
            max_failures=RETRIES,
            raise_on_failed_trial=False,
            checkpoint_config=tune.CheckpointConfig(num_to_keep=4),
            storage_path=study.folder.path,
            storage_filesystem=study.folder.system,
            trial_name_creator=lambda trial: next(unnamed),
            trial_dirname_creator=str,
            callbacks=[bookkeeper],
            verbose=0,
        )


def _most_waiting(search: Search, study: Study | FitStudy) -> str:
    """The autoscaler adds nodes only for trials that wait, and Tune lets just one of Optuna's wait.

    Those that wait are chosen blindly, so they are at most a third of the sweep.
    """
    if search.scheduler != "optuna" or search.parallel:
        return "auto"
    return str(max(1, min(trials_to_come(study.resources), search.trials // 3)))


@contextmanager
def _interruptible() -> Iterator[None]:
    """On Ctrl-C Tune frees the cluster and returns as if done. Only then does it hand the signal back."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.getsignal(signal.SIGINT)
    try:
        with environment(TUNE_DISABLE_SIGINT_HANDLER="0"):
            yield
    finally:
        during = signal.signal(signal.SIGINT, before)
    if during == before:
        raise KeyboardInterrupt


@contextmanager
def _quiet() -> Iterator[None]:
    """The ledger reports every failure, in one line rather than three tracebacks."""
    logger = logging.getLogger("ray.tune")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with environment(RAY_AIR_NEW_OUTPUT="0"):  # the newer output prints a banner whatever it is told
            yield
    finally:
        logger.setLevel(level)
