"""Training from a log alone: fit the simulator, score the agent in the held-out one, choose, and ship."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from torch import nn

from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.core.errors import InputError
from rlrecsys.data.dataset import Part
from rlrecsys.evaluation.cold_start import choose_cold_start
from rlrecsys.evaluation.contests import contests
from rlrecsys.evaluation.ranking import HeldOut
from rlrecsys.evaluation.results import Comparison, Results
from rlrecsys.evaluation.selection import UNTRAINED, Selection, holding, select, select_simulated
from rlrecsys.recommenders.registry import BASELINES
from rlrecsys.tasks.claims import Claim
from rlrecsys.tasks.config import TrainConfig
from rlrecsys.tasks.effects_simulators import EffectsSimulators, suits
from rlrecsys.tasks.simulators import GREEDY, Simulators
from rlrecsys.tasks.slate_simulators import SlateSimulators
from rlrecsys.tasks.task import LogTask, Task, TrainedAgent, ranking_score, results_of, validating
from rlrecsys.tasks.world import WorldTask
from rlrecsys.training.job import TrainingJob
from rlrecsys.training.logged import logged_transitions

SCORED_CELLS = 2**30
"""Held-out steps × items, which bounds the time that ranking a large catalogue takes."""


class SlateTask(LogTask):
    name = "slate"
    default_method, default_in_a_world = "ltv", "ppo"
    compared: ClassVar[tuple[str, ...]] = ("sequential-rules", "session-knn", "item-knn", "ease", "mf")

    def __init__(self, *given: Any, **named: Any) -> None:
        super().__init__(*given, **named)
        self.simulators = self.simulators_class()(self.dataset, self.config, self.scratch, self.progress)
        self.days = self.simulators.days  # a horizon that the log cannot bear is refused before any fitting

    def simulators_class(self) -> type[Simulators]:
        """The kind of user model for this log and these settings."""
        return EffectsSimulators if suits(self.dataset, self.config) else SlateSimulators

    @staticmethod
    def in_world(config: TrainConfig) -> Task:
        return WorldTask(config)

    def held_out(self, part: Part) -> HeldOut:
        dataset = self.dataset
        limit = min(10_000, max(1000, SCORED_CELLS // len(dataset.item_features)))
        held_out = HeldOut.among(dataset.sequences, dataset.encoder, dataset.parts == part, limit)
        if not len(held_out.steps):
            raise InputError(
                f"{self.config.log}: too few clicks to hold any out. Use a longer log, or another --split."
            )
        return held_out

    def fits(self) -> dict[str, Callable[[], nn.Module]]:
        return self.simulators.fits()

    def training_job(self) -> TrainingJob:
        simulators, settings = self.simulators, self.config.method_settings()
        world, logged = simulators.training, None
        if getattr(settings, "source", None) == "log":
            steps = simulators.training_steps(~simulators.held_out_users)
            logged = logged_transitions(self.dataset, steps, world, settings.gamma)
        by_ranking = partial(validating, partial(ranking_score, self.choosing), simulators.shipped)
        return TrainingJob(
            world, by_ranking if simulators.held_out is None else simulators.validation(), logged
        )

    def finish(self, trained: TrainedAgent | None, folder: Path) -> Results:
        simulators, policies = self.simulators, self.policies(trained)
        self.progress("scoring", 0, "")
        for policy in policies.values():
            choose_cold_start(policy, self.dataset, self.choosing)
        claim = self._claim(policies, trained)
        tables = (
            ({} if claim is None else {"visits": claim.table})
            | contests(next(iter(policies.values())), self.dataset)
            | {"ranking": self.test.compare(policies, GREEDY)}
            | simulators.fidelity(simulators.model, Part.TEST)
        )
        algo, verdict = self._select(policies, tables["ranking"], claim)
        diagnosis = simulators.diagnosis(policies, algo) | ({} if claim is None else claim.fields(algo))
        diagnosis["curve_baselines"] = {GREEDY: self.validation_score()(policies[GREEDY])} if trained else {}
        self.progress("scoring", 1, "")

        self.ship(policies[algo], algo, folder)
        return results_of(
            algo, verdict, tables, trained, data=self.dataset.summary(), horizon_days=self.days, **diagnosis
        )

    def policies(self, trained: TrainedAgent | None) -> dict[str, ShippedPolicy]:
        """By name: the method, unless a baseline was asked for, and then the baselines."""
        own = [self.contender(trained)] if self.config.method else []
        named = {policy.spec.algo: policy for policy in own}
        return named | {
            name: other for name, other in self.simulators.baselines().items() if name not in named
        }

    def contender(self, trained: TrainedAgent | None) -> ShippedPolicy:
        simulators = self.simulators
        if trained:
            return simulators.shipped(trained.rebuilt(simulators.training))
        return self.fitted_method or self.baseline_fits()[str(self.config.algo)]()

    def baseline_fits(self) -> dict[str, Callable[[], ShippedPolicy]]:
        def fit(name: str) -> ShippedPolicy:
            return self.simulators.baselines()[name]

        return {name: partial(fit, name) for name in reversed(BASELINES)}

    def validation_score(self) -> Callable[[ShippedPolicy], float]:
        if (held_out := self.simulators.held_out) is None:
            return super().validation_score()
        return self.simulators.reward_in(held_out, "validation")

    def _claim(self, policies: dict[str, ShippedPolicy], trained: TrainedAgent | None) -> Claim | None:
        simulators = self.simulators
        if simulators.held_out is None:
            return None
        if trained:
            own, *others = policies.items()
            start = simulators.shipped(trained.untrained(simulators.training))
            policies = dict([own, (UNTRAINED.format(trained.algo), start), *others])
        return Claim(simulators, policies)

    def _select(
        self, policies: dict[str, ShippedPolicy], ranking: Comparison, claim: Claim | None
    ) -> Selection:
        asked, own = self.asked, next(iter(policies))
        if self.config.algo in BASELINES:
            asked = str(self.config.algo)
            evidence = ranking.describe_gain("popular" if asked == GREEDY else asked)
            return Selection(asked, f"{evidence} {holding(asked, bool(self.asked))}")
        subject = "RL" if self.config.agent_name else own
        if claim is None:
            return select(self.confirming.compare(policies, GREEDY), [own, "popular"], subject, asked)
        algo, verdict = select_simulated(claim.table, own, claim.gain, subject, asked)
        return Selection(algo, " ".join([verdict, *claim.remarks(algo)]))
