"""Training a chain from a log alone. It is scored and chosen as a slate agent is."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from rlrecsys.agents.agent import Agent, Layout
from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.data.dataset import Dataset, Part, load_dataset
from rlrecsys.envs.learned.chain import ShortlistedChain
from rlrecsys.evaluation.chain_fidelity import chain_fidelity
from rlrecsys.evaluation.diagnosis import replayed_off_policy
from rlrecsys.evaluation.results import Comparison
from rlrecsys.evaluation.variety import describe_lists
from rlrecsys.recommenders.chain import ChainPolicy, PageGreedyPolicy
from rlrecsys.recommenders.slate import baselines_beside
from rlrecsys.tasks.chain_simulators import ChainSimulators
from rlrecsys.tasks.config import TrainConfig
from rlrecsys.tasks.slate import GREEDY, SlateTask
from rlrecsys.tasks.task import TrainedAgent, ranking_score
from rlrecsys.training.job import TrainingJob


class ChainTask(SlateTask):
    simulators: ChainSimulators
    simulators_class = ChainSimulators

    @staticmethod
    def load(config: TrainConfig) -> Dataset:
        assert config.log is not None
        context = tuple(dict.fromkeys((*config.data.context, "page")))
        return load_dataset(config.log, config.data.model_copy(update={"context": context}))

    def training_job(self) -> TrainingJob:
        world, held_out = self.simulators.shortlisted, self.simulators.held_out
        score = partial(ranking_score, self.validation) if held_out is None else self._reward_in(held_out)
        return TrainingJob(world, partial(_validate, world, len(self.dataset.item_features), score))

    def _policies(self, trained: TrainedAgent | None) -> dict[str, ShippedPolicy]:
        simulators, items = self.simulators, len(self.dataset.item_features)
        own = {trained.algo: _shipped(simulators.shortlisted, items, trained)} if trained else {}
        greedy = PageGreedyPolicy.around(simulators.chain, simulators.retriever, items)
        baselines = baselines_beside(None, self.dataset.clicks(Part.TRAIN))
        for policy in baselines.values():  # they answer alike on every page, but must know which there are
            policy.spec = policy.spec.model_copy(update={"pages": greedy.spec.pages})
        return {**own, GREEDY: greedy, **baselines}

    def _fidelity(self) -> dict[str, Comparison]:
        return chain_fidelity(self.simulators.chain, self.simulators.log, Part.TEST)

    def _diagnosis(self, policies: dict[str, ShippedPolicy], algo: str) -> dict[str, Any]:
        dataset, simulators = self.dataset, self.simulators
        rows = torch.arange(len(dataset.item_features)).clamp(max=simulators.chain.shape.items)
        vectors = simulators.retriever.vectors[rows]
        lists = describe_lists(dataset, policies, algo, vectors, simulators.slate_size)
        return replayed_off_policy(dataset, policies[algo]) | {"lists": lists}


def _shipped(world: ShortlistedChain, items: int, trained: TrainedAgent) -> ChainPolicy:
    spec = {"agent": trained.settings, "layout": Layout.of(world)}
    policy = ChainPolicy.around(world.model, world.retriever, items, trained.algo, **spec)
    policy.agent.load_state_dict(trained.weights)
    return policy


def _validate(
    world: ShortlistedChain, items: int, score: Callable[[ShippedPolicy], float], agent: Agent
) -> float:
    return score(_shipped(world, items, TrainedAgent.of(agent)))
