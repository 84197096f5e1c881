"""Training a chain from a log alone. It is judged and chosen as a slate agent is."""

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

import torch
from torch import Tensor

from rlrecsys.agents.agent import Agent, Layout
from rlrecsys.agents.deepchain.policies import ChainPolicy, PageGreedyPolicy
from rlrecsys.agents.policies import baselines_beside
from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.core.errors import InputError
from rlrecsys.core.progress import Progress
from rlrecsys.core.seeding import derive_seed
from rlrecsys.data.dataset import Dataset, Part, load_dataset
from rlrecsys.envs.chain.fitted import FittedChain, ShortlistedChain
from rlrecsys.evaluation.chain_fidelity import OURS, chain_fidelity
from rlrecsys.evaluation.diagnosis import replayed_off_policy
from rlrecsys.evaluation.ranking import HeldOut
from rlrecsys.evaluation.results import Results
from rlrecsys.evaluation.rollouts import mean_reward
from rlrecsys.evaluation.variety import describe_lists
from rlrecsys.models.chain.fitting import fit_chain_model, surveyed
from rlrecsys.models.chain.log import ChainLog
from rlrecsys.models.chain.model import ChainModel
from rlrecsys.models.chain.shortlist import ChainRetriever
from rlrecsys.training.task import Task
from rlrecsys.workflows.config import TrainConfig
from rlrecsys.workflows.from_log import GREEDY, LogProblem
from rlrecsys.workflows.problem import TrainedAgent
from rlrecsys.workflows.simulators import Simulators

SIMULATOR_SETTINGS = {"candidates", "items", "judge_share", "judge_slates"}


class ChainSimulators(Simulators):
    """The chain models and worlds that a log gives."""

    def __init__(self, dataset: Dataset, config: TrainConfig, scratch: Path, progress: Progress) -> None:
        self.log = ChainLog.of(dataset, str(config.log), config.simulator.items, config.k)
        super().__init__(dataset, config, scratch, progress)

    @cached_property
    def chain(self) -> ChainModel:
        return self._fitted_chain("user model", ~self.judge_users)

    @cached_property
    def retriever(self) -> ChainRetriever:
        widest = max(self.log.shape.slate_sizes.values())
        return surveyed(self.chain, self.log, Part.TRAIN, max(2 * widest, self.config.simulator.candidates))

    @cached_property
    def shortlisted(self) -> ShortlistedChain:
        return ShortlistedChain(self._chain_world(self.chain, ~self.judge_users), self.retriever)

    @cached_property
    def judge(self) -> FittedChain | None:  # type: ignore[override]
        if not self.judge_users.any():
            return None
        return self._chain_world(self._fitted_chain("judge", self.judge_users), self.judge_users)

    def judge_has_skill(self) -> bool:
        assert self.judge is not None
        tables = chain_fidelity(self.judge.model, self.log, Part.VALIDATION, ~self.judge_users)
        return any(table.gains[OURS].below_zero for table in tables.values())

    def _fitted_chain(self, stage: str, users: Tensor) -> ChainModel:
        settings = self.config.user_model
        fit = partial(fit_chain_model, self.log, settings, self.config.seed, users, stage, self.progress)
        return self._kept(stage, fit, blank=partial(ChainModel, settings, self.log.shape))

    def _chain_world(self, model: ChainModel, users: Tensor) -> FittedChain:
        openings = self._openings(
            self.training_steps(users) & self.log.opens, model.config.memory, model.shape.items
        )
        return FittedChain(model, openings, self.horizon, self.dataset.repeats)


class ChainProblem(LogProblem):
    simulators: ChainSimulators

    def __init__(self, config: TrainConfig, scratch: Path, progress: Progress) -> None:
        assert config.log is not None
        for name in sorted(config.simulator.model_dump(exclude_defaults=True).keys() - SIMULATOR_SETTINGS):
            raise InputError(f"simulator.{name} would do nothing with --task chain.")
        self.config, self.progress = config, progress
        context = tuple(dict.fromkeys((*config.data.context, "page")))
        self.dataset = load_dataset(config.log, config.data.model_copy(update={"context": context}))
        self.simulators = ChainSimulators(self.dataset, config, scratch, progress)
        self.validation, self.test = self._held_out(Part.VALIDATION), self._held_out(Part.TEST)

    def task(self) -> Task:
        simulators = self.simulators
        world, judge = simulators.shortlisted, simulators.judge
        score = partial(_ranking_score, self.validation)
        if judge is not None:
            seed = derive_seed(self.config.seed, "validation")
            score = partial(mean_reward, judge, users=simulators.visits_a_validation, seed=seed)
        return Task(world, partial(_validate, world, len(self.dataset.item_features), score))

    def finish(self, trained: TrainedAgent | None, folder: Path) -> Results:
        dataset, simulators, items = self.dataset, self.simulators, len(self.dataset.item_features)
        greedy = PageGreedyPolicy.around(simulators.chain, simulators.retriever, items)
        self.progress("scoring", 0, "")
        policies: dict[str, ShippedPolicy] = {
            GREEDY: greedy,
            **baselines_beside(None, self.dataset.clicks(Part.TRAIN)),
        }
        if trained is not None:
            policies = {trained.algo: _shipped(simulators.shortlisted, items, trained), **policies}
        tables = self._visits(policies) | {"ranking": self.test.compare(policies, GREEDY)}
        tables |= chain_fidelity(simulators.chain, simulators.log, Part.TEST)
        algo, verdict = self._choose(policies, tables)
        vectors = simulators.retriever.vectors[torch.arange(items).clamp(max=simulators.chain.shape.items)]
        diagnosis = replayed_off_policy(dataset, policies[algo])
        diagnosis["lists"] = describe_lists(dataset, policies, algo, vectors, simulators.slate_size)
        self.progress("scoring", 1, "")

        self._ship(policies[algo], algo, folder)
        curve = trained.curve if trained else []
        return Results(
            algo=algo, verdict=verdict, comparisons=tables, curve=curve, data=dataset.summary(), **diagnosis
        )

    def _brought_up_to_date(self, policy: ShippedPolicy) -> ShippedPolicy:
        shape = self.simulators.log.shape
        if isinstance(policy, PageGreedyPolicy):
            return policy.updated(self.dataset, Part.TEST, self.config.seed, shape.items)
        policy = super()._brought_up_to_date(policy)
        policy.spec = policy.spec.model_copy(update={"pages": shape.slate_sizes})
        return policy


def _shipped(world: ShortlistedChain, items: int, trained: TrainedAgent) -> ChainPolicy:
    spec = {"agent": trained.settings, "layout": Layout.of(world)}
    policy = ChainPolicy.around(world.model, world.retriever, items, trained.algo, **spec)
    policy.agent.load_state_dict(trained.weights)
    return policy


def _validate(
    world: ShortlistedChain, items: int, score: Callable[[ShippedPolicy], float], agent: Agent
) -> float:
    trained = TrainedAgent(agent.name, agent.config.model_dump(), agent.state_dict(), curve=[])
    return score(_shipped(world, items, trained))


def _ranking_score(held_out: HeldOut, policy: ShippedPolicy) -> float:
    return float(next(iter(held_out.score(policy).values())).mean())
