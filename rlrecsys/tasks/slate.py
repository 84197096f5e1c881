"""Training from a log alone: fit the simulator, score the agent in the held-out one, choose, and ship."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from rlrecsys.agents.agent import Agent, Layout
from rlrecsys.agents.shipped import FittedPolicy, ShippedPolicy
from rlrecsys.core.errors import InputError
from rlrecsys.core.progress import Progress
from rlrecsys.core.seeding import derive_seed
from rlrecsys.data.dataset import Dataset, Part, load_dataset
from rlrecsys.envs.learned.shortlisted import ShortlistWorld
from rlrecsys.envs.world import World
from rlrecsys.evaluation.contests import contests
from rlrecsys.evaluation.diagnosis import diagnose
from rlrecsys.evaluation.fidelity import fidelity
from rlrecsys.evaluation.ranking import HeldOut
from rlrecsys.evaluation.results import Comparison, Results
from rlrecsys.evaluation.rollouts import REWARD, compare_visits, mean_reward
from rlrecsys.models.user.model import UserModel
from rlrecsys.recommenders.registry import BASELINES
from rlrecsys.recommenders.slate import (
    RerankingPolicy,
    baselines_beside,
)
from rlrecsys.tasks.config import TrainConfig
from rlrecsys.tasks.simulators import Simulators
from rlrecsys.tasks.task import TrainedAgent, ranking_score, results_of, ship
from rlrecsys.training.job import TrainingJob
from rlrecsys.training.logged import logged_transitions

GREEDY = "click-greedy"
SMALLEST_GAIN = 0.05
SCORED_CELLS = 2**30
"""Held-out steps × items, which bounds the time that ranking a large catalogue takes."""


class SlateTask:
    simulators_class = Simulators

    def __init__(
        self, config: TrainConfig, scratch: Path, progress: Progress, dataset: Dataset | None = None
    ) -> None:
        self.config, self.progress, self.dataset = config, progress, dataset or self.load(config)
        self.validation, self.test = self._held_out(Part.VALIDATION), self._held_out(Part.TEST)
        self.simulators = self.simulators_class(self.dataset, config, scratch, progress)

    @staticmethod
    def load(config: TrainConfig) -> Dataset:
        assert config.log is not None
        return load_dataset(config.log, config.data)

    def training_job(self) -> TrainingJob:
        simulators, settings = self.simulators, self.config.method_settings()
        world, logged = simulators.training, None
        validate: Callable[[Any], float] = partial(_validate, world.model, self.validation)
        if simulators.held_out is not None:
            validate = self._reward_in(ShortlistWorld(simulators.held_out, world.model, world.candidates))
        if getattr(settings, "source", None) == "log":
            steps = simulators.training_steps(~simulators.held_out_users)
            logged = logged_transitions(self.dataset, steps, world, settings.gamma)
        return TrainingJob(world, validate, logged)

    def finish(self, trained: TrainedAgent | None, folder: Path) -> Results:
        policies = self._policies(trained)
        self.progress("scoring", 0, "")
        tables = (
            self._visits(policies)
            | contests(next(iter(policies.values())), self.dataset)
            | {"ranking": self.test.compare(policies, GREEDY)}
            | self._fidelity()
        )
        algo, verdict = self._choose(policies, tables)
        diagnosis = self._diagnosis(policies, algo)
        self.progress("scoring", 1, "")

        ship(policies[algo], algo, self.dataset, self.config.seed, folder, self.progress)
        return results_of(algo, verdict, tables, trained, data=self.dataset.summary(), **diagnosis)

    def _policies(self, trained: TrainedAgent | None) -> dict[str, ShippedPolicy]:
        """By name: the method, unless a baseline was asked for, and then the baselines."""
        config, dataset, simulators = self.config, self.dataset, self.simulators
        own: dict[str, ShippedPolicy] = {}
        if trained is not None:
            own[trained.algo] = _shipped(simulators.model, trained, Layout.of(simulators.training))
        elif (method := config.method) and issubclass(method, FittedPolicy):  # first: it may refuse the log
            fitted = method.fit(dataset, Part.TRAIN, config.method_settings(), config.seed, self.progress)
            own[method.name] = fitted.eval()
        return own | baselines_beside(simulators.model, dataset.clicks(Part.TRAIN))

    def _fidelity(self) -> dict[str, Comparison]:
        return fidelity(self.simulators.model, self.dataset)

    def _diagnosis(self, policies: dict[str, ShippedPolicy], algo: str) -> dict[str, Any]:
        return diagnose(self.dataset, self.simulators.model, policies, algo, self.simulators.slate_size)

    def _reward_in(self, held_out: World) -> Callable[[Any], float]:
        seed = derive_seed(self.config.seed, "validation")
        return partial(mean_reward, held_out, users=self.simulators.visits_a_validation, seed=seed)

    def _held_out(self, part: Part) -> HeldOut:
        dataset = self.dataset
        limit = min(10_000, max(1000, SCORED_CELLS // len(dataset.item_features)))
        held_out = HeldOut.among(dataset.sequences, dataset.encoder, dataset.parts == part, limit)
        if not len(held_out.steps):
            raise InputError(
                f"{self.config.log}: too few clicks to hold any out. Use a longer log, or another --split."
            )
        return held_out

    def _visits(self, policies: dict[str, ShippedPolicy]) -> dict[str, Comparison]:
        """On other draws than those that chose the agent's best checkpoint."""
        if (held_out := self.simulators.held_out) is None:
            return {}
        users, seed = 2 * self.simulators.visits_a_validation, derive_seed(self.config.seed, "test")
        where = "played by a user model fitted to other users"
        return {"visits": compare_visits(held_out, policies, GREEDY, users, seed, where)}

    def _choose(self, policies: dict[str, ShippedPolicy], tables: dict[str, Comparison]) -> tuple[str, str]:
        """The policy to ship and the verdict. The test rows take no part in the choice."""
        asked, first = self.config.algo, next(iter(policies))
        if asked in BASELINES:
            evidence = tables["ranking"].describe_gain("popular" if asked == GREEDY else asked)
            return asked, f"{evidence} The bundle holds {asked}, as asked."
        simulated = "visits" in tables
        deciding = tables["visits"] if simulated else self.validation.compare(policies, GREEDY)
        wins, evidence = deciding.gains[first].above_zero, deciding.describe_gain(first)
        if wins and simulated and (objection := self._objection(deciding, first)):
            wins, evidence = False, f"{evidence} But {objection}."
        algo = first if wins or asked else GREEDY
        popular = deciding.gains["popular"]
        if not (asked or simulated) and popular.above_zero and popular.mean > deciding.gains[first].mean:
            wins, algo, evidence = False, "popular", deciding.describe_gain("popular")
        subject = "RL" if self.config.agent_name else first
        outcome = f"{subject} {'wins' if wins else 'does not win'}{'' if simulated else ' on validation'}"
        return algo, f"{outcome}. {evidence} The bundle holds {algo}{', as asked' if asked else ''}."

    def _objection(self, visits: Comparison, agent: str) -> str | None:
        """The held-out simulator's interval holds the luck of its draws, and not its own error."""
        if (visits.gains[agent].low or 0) < SMALLEST_GAIN * abs(visits.rows[GREEDY][REWARD].mean):
            return f"a gain of under {SMALLEST_GAIN:.0%} could be the held-out simulator's own error"
        if not self.simulators.held_out_has_skill():
            return "the held-out simulator predicts held-out users no better than a rule that ignores them"
        return None


def _shipped(model: UserModel, trained: TrainedAgent, layout: Layout) -> RerankingPolicy:
    policy = RerankingPolicy.around(model, algo=trained.algo, agent=trained.settings, layout=layout)
    policy.agent.load_state_dict(trained.weights)
    return policy


def _validate(model: UserModel, held_out: HeldOut, agent: Agent) -> float:
    return ranking_score(held_out, _shipped(model, TrainedAgent.of(agent), agent.layout))
