"""Training a chain from a log alone. It is scored and chosen as a slate agent is, on a model of its own."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from rlrecsys.agents.agent import Agent
from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.core.errors import InputError
from rlrecsys.data.dataset import Part
from rlrecsys.data.options import DataOptions
from rlrecsys.envs.learned.chain import FittedChain
from rlrecsys.envs.learned.shortlisted import ShortlistWorld
from rlrecsys.evaluation.chain_fidelity import chain_fidelity
from rlrecsys.evaluation.diagnosis import replayed_off_policy
from rlrecsys.evaluation.results import Comparison
from rlrecsys.evaluation.variety import describe_lists
from rlrecsys.models.chain.fitting import fit_chain_model, surveyed
from rlrecsys.models.chain.log import ChainLog
from rlrecsys.models.chain.model import ChainModel
from rlrecsys.models.chain.shortlist import ChainRetriever
from rlrecsys.recommenders.chain import ChainPolicy, PageGreedyPolicy
from rlrecsys.recommenders.slate import baselines_beside, with_agent
from rlrecsys.tasks.simulators import Simulators
from rlrecsys.tasks.slate import GREEDY, SlateTask

SETTINGS_READ = {
    "user_model": {"width", "kinds", "memory", "lr", "batch_size", "updates"},
    "simulator": {"candidates", "items", "judge_share", "judge_slates"},
}


class ChainTask(SlateTask):
    name = "chain"
    default_method = "deepchain"
    compared = (default_method,)

    @staticmethod
    def data_options(options: DataOptions) -> DataOptions:
        return options.model_copy(update={"context": tuple(dict.fromkeys((*options.context, "page")))})

    def simulators_class(self) -> type[Simulators]:
        return ChainSimulators


class ChainSimulators(Simulators[ChainModel]):
    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        config = self.config
        for group, read in SETTINGS_READ.items():
            for name in sorted(getattr(config, group).model_dump(exclude_defaults=True).keys() - read):
                raise InputError(f"{group}.{name} would do nothing with --task chain.")
        self.log = ChainLog.of(self.dataset, str(config.log), config.simulator.items, config.k)
        self.items = len(self.dataset.item_features)

    def fit(self, users: Tensor, stage: str) -> ChainModel:
        return fit_chain_model(
            self.log, self.config.user_model, self.config.seed, users, stage, self.progress
        )

    def blank(self) -> ChainModel:
        return ChainModel(self.config.user_model, self.log.shape)

    def world(self, model: ChainModel, users: Tensor) -> FittedChain:
        firsts = self.training_steps(users) & self.log.opens
        initial_states = self.initial_states(firsts, model.config.memory, model.shape.items)
        return FittedChain(model, initial_states, self.horizon, self.dataset.repeats)

    @cached_property
    def retriever(self) -> ChainRetriever:
        widest = max(self.log.shape.slate_sizes.values())
        return surveyed(self.model, self.log, Part.TRAIN, max(2 * widest, self.config.simulator.candidates))

    @cached_property
    def training(self) -> ShortlistWorld:
        return ShortlistWorld(self.world(self.model, ~self.held_out_users), self.model, self.retriever)

    def baselines(self) -> dict[str, ShippedPolicy]:
        greedy = PageGreedyPolicy.around(self.model, self.retriever, self.items)
        others = baselines_beside(None, self.dataset.clicks(Part.TRAIN))
        for policy in others.values():  # they answer alike on every page, but must know which there are
            policy.spec = policy.spec.model_copy(update={"pages": greedy.spec.pages})
        return {GREEDY: greedy, **others}

    @property
    def shipped(self) -> Callable[[Agent], ShippedPolicy]:
        return partial(with_agent, partial(ChainPolicy.around, self.model, self.retriever, self.items))

    def fidelity(self, model: ChainModel, part: Part, users: Tensor | None = None) -> dict[str, Comparison]:
        return chain_fidelity(model, self.log, part, users)

    def diagnosis(self, policies: dict[str, ShippedPolicy], algo: str) -> dict[str, Any]:
        vectors = self.retriever.vectors[torch.arange(self.items).clamp(max=self.model.shape.items)]
        lists = describe_lists(self.dataset, policies, algo, vectors, self.slate_size)
        return replayed_off_policy(self.dataset, policies[algo]) | {"lists": lists}
