"""Tune's searchers and schedulers, told what an interrupted sweep already knew."""

from collections.abc import Mapping
from itertools import accumulate
from types import SimpleNamespace
from typing import Any

import numpy as np
from ray import tune
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler, PopulationBasedTraining, TrialScheduler
from ray.tune.search import BasicVariantGenerator, ConcurrencyLimiter
from ray.tune.search.sample import Domain

from rlrecsys.core.errors import InputError
from rlrecsys.core.seeding import derive_seed
from rlrecsys.training.sweeps.fits import FitStudy
from rlrecsys.training.sweeps.ledger import Ledger, trial_name
from rlrecsys.training.sweeps.search import Axis, Point, Search, within
from rlrecsys.training.sweeps.trial import Study

FIRST = trial_name(0)
"""It runs the settings as given, and ASHA never stops it, so the winner is at least as good on validation."""


def domain(axis: Axis) -> Domain:
    if not axis.is_range:
        return tune.choice(axis.values)
    low, high = axis.values
    if isinstance(low, int):
        return (tune.lograndint if axis.log else tune.randint)(low, high + 1)
    return (tune.loguniform if axis.log else tune.uniform)(low, high)


def searcher_for(search: Search, study: Study | FitStudy, ledger: Ledger, names: list[str]) -> Any:
    """It proposes one point for each of `names`, in order."""
    axes = study.axes(search)
    known = {trial_name(number): point for number, point in enumerate(study.starts(search))}
    known |= {name: entry.point for name, entry in ledger.entries.items()}
    if search.scheduler != "optuna":
        points = [known.get(name) or _draw(axes, derive_seed(study.seed, name)) for name in names]
        return BasicVariantGenerator(points_to_evaluate=points, max_concurrent=search.parallel or 0)

    import optuna
    from ray.tune.search.optuna import OptunaSearch

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    seed = derive_seed(study.seed, "optuna", len(ledger.entries))
    searcher = OptunaSearch(
        {name: domain(axis) for name, axis in axes.items()},
        "best_validation",
        "max",
        [known[name] for name in names if name in known],
        optuna.samplers.TPESampler(n_startup_trials=min(10, max(3, search.trials // 3)), seed=seed),
    )
    for entry in ledger.entries.values():
        if entry.settled and entry.scores:
            searcher.add_evaluated_point(entry.point, max(entry.scores))
    return ConcurrencyLimiter(searcher, search.parallel) if search.parallel else searcher


def scheduler_for(search: Search, study: Study | FitStudy, ledger: Ledger) -> TrialScheduler:
    if isinstance(study, FitStudy):
        return FIFOScheduler()
    if search.scheduler != "pbt":
        return Halving(search, study.base.validations, ledger)
    axes = search.axes(study.base)
    mutations = {
        name: domain(axis) if axis.is_range else axis.values
        for name, axis in axes.items()
        if _keeps_shapes(study, name, axis)
    }
    if not mutations:
        raise InputError("search: pbt needs a setting that can change during training, such as lr.")
    return Population(
        "validations",
        "validation",
        "max",
        perturbation_interval=search.interval,
        hyperparam_mutations=mutations,
        custom_explore_fn=lambda point: within(axes, point),  # Tune would scale gamma past 1
        log_config=False,
    )


class Population(PopulationBasedTraining):
    """PBT in which trials take turns. Tune's picks the least trained, and a copy can stay that for ever."""

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        waiting = [trial for trial in tune_controller.get_trials() if trial.status in ("PENDING", "PAUSED")]
        return min(waiting, key=lambda trial: trial.run_metadata.last_result_time, default=None)


class Halving(ASHAScheduler):
    """ASHA, with its rungs filled from the ledger."""

    def __init__(self, search: Search, validations: int, ledger: Ledger) -> None:
        super().__init__(
            "validations",
            "best_validation",  # as trials are ranked, so that one unlucky validation cuts no winner
            "max",
            max_t=max(validations, search.interval),
            grace_period=search.interval,
            reduction_factor=search.reduction,
            stop_last_trials=False,  # each trial ends itself
        )
        self.ledger = ledger
        for name, entry in ledger.entries.items():
            if entry.settled:
                self.on_trial_add(None, SimpleNamespace(trial_id=name, custom_trial_name=name))

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        super().on_trial_add(tune_controller, trial)
        entry = self.ledger.entries.get(trial.custom_trial_name)
        for count, score in enumerate(accumulate(entry.scores if entry else (), max)):
            super().on_trial_result(tune_controller, trial, {"validations": count, "best_validation": score})

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        decision = super().on_trial_result(tune_controller, trial, result)
        return self.CONTINUE if trial.custom_trial_name == FIRST else decision


def _draw(axes: Mapping[str, Axis], seed: int) -> Point:
    generator = np.random.default_rng(seed)
    return {name: domain(axis).sample(random_state=generator) for name, axis in axes.items()}


def _keeps_shapes(study: Study, name: str, axis: Axis) -> bool:
    """A trial that copies another's weights and replay must also copy whatever shapes them."""
    agents = [study.config_at({name: value}).build_agent() for value in axis.values]
    shapes = [{key: weights.shape for key, weights in agent.state_dict().items()} for agent in agents]
    return name != "capacity" and all(each == shapes[0] for each in shapes)
