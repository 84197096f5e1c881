"""From a sweep's YAML file to a run that holds its best trial."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import polars as pl
from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator, model_validator

from rlrecsys.core.errors import TrainingError
from rlrecsys.core.local_ray import local_ray
from rlrecsys.core.location import Location
from rlrecsys.core.progress import Progress, silent
from rlrecsys.core.settings import Settings, nested, read_yaml
from rlrecsys.envs.registry import describe_world
from rlrecsys.evaluation.results import Results
from rlrecsys.recommenders.registry import AGENTS
from rlrecsys.tasks.config import TrainConfig
from rlrecsys.tasks.simulation import simulate
from rlrecsys.tasks.task import TrainedAgent
from rlrecsys.training.job import SharedJob, TrainingJob
from rlrecsys.training.sweeps.ledger import Ledger
from rlrecsys.training.sweeps.search import Search
from rlrecsys.workflows.runs import Draft, drafting, is_finished
from rlrecsys.workflows.train import finished_results, prepare

SWEEP, TRIALS, TENSORBOARD, SIMULATED_LOG = "sweep.json", "trials.csv", "tensorboard", "log.parquet"


class InWorld(Settings):
    @field_validator("env", mode="before", check_fields=False)
    @classmethod
    def _describe(cls, env: Any) -> Any:
        return describe_world(env) if isinstance(env, str | Path) else env


class Simulation(InWorld):
    """The options of `rlrecsys simulate`."""

    env: dict[str, Any]
    visits: PositiveInt = 20_000
    noise: NonNegativeFloat = 1.0


class SweepConfig(Search, TrainConfig, InWorld):
    simulate: Simulation | None = Field(None, description="write a log from a known world, and train on that")

    @model_validator(mode="before")
    @classmethod
    def _one_source(cls, values: Any) -> Any:
        given = [source for source in ("log", "env", "simulate") if values.get(source) is not None]
        if len(given) != 1 and values.keys() <= cls.model_fields.keys():
            raise ValueError("give exactly one of log, env and simulate.")
        return values | {"log": SIMULATED_LOG} if given == ["simulate"] else values

    @model_validator(mode="after")
    def _check_space(self) -> Self:
        if self.agent_name is None:
            raise ValueError(f"'{self.algo}' has no agent to tune.")
        self.axes(self.method_settings())
        return self


def sweep(
    config: str | Path | Mapping[str, Any],
    out: str | Path = "run",
    *,
    address: str | None = None,
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    progress: Progress = silent,
) -> Results:
    """Run the trials that `config` describes, and write the best on validation to `out`.

    `config` is a YAML file or its content, `settings` are laid over it, and `address` is a Ray cluster's.
    """
    source, values = ("", config) if isinstance(config, Mapping) else (str(config), read_yaml(config))
    plan = SweepConfig.parse(nested(settings or {}, values), source)
    if resume and is_finished(out):
        return finished_results(out, plan, plan.resolved(), SWEEP)

    from rlrecsys.training.cluster import require, require_shared, trial_shares  # Ray is slow to import

    with drafting(out, plan.resolved(), resume, _has_results) as draft, local_ray(address):
        require(trial_shares(plan.resources), "each trial")
        require_shared(draft.scratch)
        problem = prepare(_with_log(plan, draft.folder), draft.models, progress)
        winner, trials = _best_trial(plan, problem.training_job(), draft, progress)
        results = problem.finish(winner, draft.folder).model_copy(update={"trials": trials})

        pl.DataFrame(trials, infer_schema_length=None).write_csv(draft.folder / TRIALS)
        (draft.folder / SWEEP).write_text(json.dumps(plan.resolved(), indent=2), "utf-8")
        as_trained = {key: value for key, value in plan.resolved().items() if key in TrainConfig.model_fields}
        draft.finish(as_trained | {"agent": winner.settings}, results)
    return results


def _has_results(scratch: Location) -> bool:
    return any(entry.steps and entry.status != "diverged" for entry in Ledger(scratch).entries.values())


def _with_log(plan: SweepConfig, folder: Path) -> SweepConfig:
    if plan.simulate is None:
        return plan
    simulate(out=folder / SIMULATED_LOG, seed=plan.seed, **plan.simulate.model_dump())
    return plan.model_copy(update={"log": str(folder / SIMULATED_LOG)})


def _best_trial(
    plan: SweepConfig, job: TrainingJob, draft: Draft, progress: Progress
) -> tuple[TrainedAgent, list[dict[str, Any]]]:
    import ray

    from rlrecsys.training.sweeps.trial import Study
    from rlrecsys.training.sweeps.tuning import copy_tensorboard, run_trials
    from rlrecsys.training.trainer import read_snapshot

    assert plan.agent_name is not None
    draft.keep_models()
    method, shared = AGENTS[plan.agent_name], SharedJob(ray.put(job))
    study = Study(shared, method, plan.method_settings(), plan.seed, plan.resources, draft.scratch)
    ledger = run_trials(plan, study, progress)
    if (best := ledger.best()) is None:
        errors = [f"{name}: {entry.error}" for name, entry in ledger.entries.items() if entry.error]
        raise TrainingError(f"no trial succeeded. {errors[0] if errors else 'Allow more minutes.'}")
    copy_tensorboard(study, Location.of(draft.folder / TENSORBOARD))
    state = read_snapshot(study.checkpoint(best).read())
    record, settings = state["record"], state["settings"].model_dump(mode="json")
    return TrainedAgent(plan.agent_name, settings, record.best_weights, record.curve), ledger.table()
