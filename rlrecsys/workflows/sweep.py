"""From a sweep's YAML file to a run that holds its best trial."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import polars as pl

from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.core.errors import InputError, TrainingError
from rlrecsys.core.local_ray import local_ray
from rlrecsys.core.location import Location
from rlrecsys.core.progress import Progress, silent
from rlrecsys.core.settings import nested, read_yaml
from rlrecsys.data.dataset import Dataset
from rlrecsys.evaluation.results import Results
from rlrecsys.recommenders.registry import AGENTS, BASELINES
from rlrecsys.tasks.config import TrainConfig
from rlrecsys.tasks.next_item import NextItemTask
from rlrecsys.tasks.simulation import simulate
from rlrecsys.tasks.slate import GREEDY
from rlrecsys.tasks.task import LogTask, Task, TrainedAgent
from rlrecsys.training.job import SharedJob
from rlrecsys.training.sweeps.ledger import Ledger
from rlrecsys.training.sweeps.search import Point
from rlrecsys.workflows.cluster import loader_for, training_at
from rlrecsys.workflows.runs import Draft, drafting, is_finished
from rlrecsys.workflows.sweep_config import SIMULATED_LOG, SweepConfig
from rlrecsys.workflows.train import finished_results, fit_on_cluster, prepare, task_on, trained_agent

if TYPE_CHECKING:  # Ray is slow to import
    from rlrecsys.training.sweeps.fits import FitStudy
    from rlrecsys.training.sweeps.trial import Study

SWEEP, TRIALS, TENSORBOARD = "sweep.json", "trials.csv", "tensorboard"
AGENT, MODELS = "agent.pt", "models"

Outcome = tuple[Results, dict[str, Any]]
"""With the winner's settings."""


def sweep(
    config: str | Path | Mapping[str, Any],
    out: str | Path = "run",
    *,
    address: str | None = None,
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    progress: Progress = silent,
) -> Results:
    """Run the trials of `config`, a YAML file or a dict, and write the best to `out`.

    `settings` override its keys.
    """
    source, values = ("", config) if isinstance(config, Mapping) else (str(config), read_yaml(config))
    plan = SweepConfig.parse(nested(settings or {}, values), source)
    if resume and is_finished(out):
        return finished_results(out, plan, plan.resolved(), SWEEP)

    from rlrecsys.training.cluster import require, require_shared, trial_shares

    with drafting(out, plan.resolved(), resume, _has_results) as draft, local_ray(address):
        require(trial_shares(plan.resources), "each trial")
        require_shared(draft.scratch)
        run = _in_one_world if plan.shares_a_world else _whole_fits
        with training_at(address, plan.resources):
            results, winner = run(_with_log(plan, draft.folder), draft, progress)

        pl.DataFrame(results.trials, infer_schema_length=None).write_csv(draft.folder / TRIALS)
        (draft.folder / SWEEP).write_text(json.dumps(plan.resolved(), indent=2), "utf-8")
        as_given = {key: value for key, value in plan.resolved().items() if key in TrainConfig.model_fields}
        draft.finish(as_given | winner, results)
    return results


def _has_results(scratch: Location) -> bool:
    entries = Ledger(scratch).entries.values()
    return any(entry.eligible or (entry.steps and entry.status != "diverged") for entry in entries)


def _with_log(plan: SweepConfig, folder: Path) -> SweepConfig:
    if plan.simulate is None:
        return plan
    simulate(out=folder / SIMULATED_LOG, seed=plan.seed, **plan.simulate.model_dump())
    return plan.model_copy(update={"log": str(folder / SIMULATED_LOG)})


def _among(plan: SweepConfig) -> set[str]:
    """Unless one method is named, the winner must beat the baseline to be shipped."""
    return {*plan.names} if plan.algo else {*plan.names, GREEDY}


def _in_one_world(plan: SweepConfig, draft: Draft, progress: Progress) -> Outcome:
    import ray

    from rlrecsys.training.sweeps.trial import Study

    (name,) = plan.names
    problem = prepare(plan.config_of(name), draft.models, progress, _among(plan), loader_for(draft))
    fit_on_cluster(problem, draft.models)
    job = SharedJob(ray.put(problem.training_job()))
    draft.keep_models()
    study = Study(job, AGENTS[name], plan.method_settings(), plan.seed, plan.resources, draft.scratch)
    ledger, best = _run(plan, study, draft, progress)
    winner = _agent_at(study.checkpoint(best), name)
    results = problem.finish(winner, draft.folder)
    return results.model_copy(update={"trials": ledger.table()}), {"agent": winner.settings}


def _whole_fits(plan: SweepConfig, draft: Draft, progress: Progress) -> Outcome:
    """One yardstick serves all trials, so a held-out simulator has the settings as given."""
    from rlrecsys.training.sweeps.fits import FitStudy

    first = plan.config_of(min(plan.names, key=BASELINES.__contains__))
    problem = prepare(first, draft.models, progress, _among(plan), loader_for(draft))
    dataset, score = None, None
    if isinstance(problem, LogTask):
        _refuse_unread(plan, problem)
        dataset, score = problem.dataset, problem.validation_score()
    attempt = partial(_attempt, plan, dataset, score)
    study = FitStudy(attempt, plan.fit_axes(), plan.starts(), plan.seed, plan.resources, draft.scratch)
    ledger, best = _run(plan, study, draft, progress)

    config, kept = plan.config_at(ledger.entries[best].point), draft.scratch / best
    with TemporaryDirectory(prefix="rlrecsys-") as scratch:
        trained = _agent_at(kept / AGENT, config.agent_name) if config.agent_name else None
        results = _task(plan, config, dataset, kept, Path(scratch), progress).finish(trained, draft.folder)
    trials = [row | dict.fromkeys(plan.unread(row)) for row in ledger.table()]
    winner = {key: config.resolved()[key] for key in ("algo", "agent", "user_model", "ranker")}
    return results.model_copy(update={"trials": trials}), winner


def _refuse_unread(plan: SweepConfig, problem: LogTask) -> None:
    unread = "ranker."
    if isinstance(problem, NextItemTask):
        unread = "user_model." if AGENTS.keys().isdisjoint(plan.names) else ""
    for key in plan.search:
        if unread and key.startswith(unread):
            models = "ranker.* on a log without impressions, and user_model.* on one with them"
            raise InputError(f"search: {key} would do nothing on this log. click-greedy reads {models}.")


def _attempt(
    plan: SweepConfig,
    dataset: Dataset | None,
    score: Callable[[ShippedPolicy], float] | None,
    point: Point,
    kept: Location,
) -> tuple[float, int]:
    """One trial. In a known world, which has no `dataset`, the agent's own validation is its score."""
    config = plan.config_at(point)
    with TemporaryDirectory(prefix="rlrecsys-") as scratch:
        problem = _task(plan, config, dataset, kept, Path(scratch), silent)
        keep_models = partial(Location.of(scratch).copy_files, kept / MODELS)
        trained = trained_agent(problem, config, kept / AGENT, keep_models, silent)
        curve = trained.curve if trained else [(0, 0.0)]
        if not (score and isinstance(problem, LogTask)):
            return max(value for _, value in curve), curve[-1][0]
        policy = problem.contender(trained)
        keep_models()
        return score(policy), curve[-1][0]


def _task(
    plan: SweepConfig,
    config: TrainConfig,
    dataset: Dataset | None,
    kept: Location,
    scratch: Path,
    progress: Progress,
) -> Task:
    """With the models that its trial has fitted so far."""
    (kept / MODELS).copy_files(Location.of(scratch))
    if dataset is None:
        return prepare(config, scratch, progress)
    return task_on(dataset, config, scratch, progress, _among(plan))


def _run(
    plan: SweepConfig, study: "Study | FitStudy", draft: Draft, progress: Progress
) -> tuple[Ledger, str]:
    """The record of all trials, and the name of the best."""
    from rlrecsys.training.sweeps.tuning import copy_tensorboard, run_trials

    ledger = run_trials(plan, study, progress)
    if (best := ledger.best()) is None:
        errors = [f"{name}: {entry.error}" for name, entry in ledger.entries.items() if entry.error]
        raise TrainingError(f"no trial succeeded. {errors[0] if errors else 'Allow more minutes.'}")
    copy_tensorboard(study, Location.of(draft.folder / TENSORBOARD))
    return ledger, best


def _agent_at(checkpoint: Location, name: str) -> TrainedAgent:
    from rlrecsys.training.trainer import read_snapshot

    state = read_snapshot(checkpoint.read())
    record, settings = state["record"], state["settings"].model_dump(mode="json")
    return TrainedAgent(name, settings, record.best_weights, record.curve)
