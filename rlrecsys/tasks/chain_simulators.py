"""The chain models and worlds that a log gives."""

from functools import cached_property, partial
from pathlib import Path

from torch import Tensor

from rlrecsys.core.errors import InputError
from rlrecsys.core.progress import Progress
from rlrecsys.data.dataset import Dataset, Part
from rlrecsys.envs.learned.chain import FittedChain, ShortlistedChain
from rlrecsys.evaluation.chain_fidelity import OURS, chain_fidelity
from rlrecsys.models.chain.fitting import fit_chain_model, surveyed
from rlrecsys.models.chain.log import ChainLog
from rlrecsys.models.chain.model import ChainModel
from rlrecsys.models.chain.shortlist import ChainRetriever
from rlrecsys.tasks.config import TrainConfig
from rlrecsys.tasks.model_cache import cached
from rlrecsys.tasks.simulators import Simulators

SIMULATOR_SETTINGS = {"candidates", "items", "judge_share", "judge_slates"}


class ChainSimulators(Simulators):
    def __init__(self, dataset: Dataset, config: TrainConfig, scratch: Path, progress: Progress) -> None:
        for name in sorted(config.simulator.model_dump(exclude_defaults=True).keys() - SIMULATOR_SETTINGS):
            raise InputError(f"simulator.{name} would do nothing with --task chain.")
        self.log = ChainLog.of(dataset, str(config.log), config.simulator.items, config.k)
        super().__init__(dataset, config, scratch, progress)

    @cached_property
    def chain(self) -> ChainModel:
        return self._fitted_chain("user model", ~self.held_out_users)

    @cached_property
    def retriever(self) -> ChainRetriever:
        widest = max(self.log.shape.slate_sizes.values())
        return surveyed(self.chain, self.log, Part.TRAIN, max(2 * widest, self.config.simulator.candidates))

    @cached_property
    def shortlisted(self) -> ShortlistedChain:
        return ShortlistedChain(self._chain_world(self.chain, ~self.held_out_users), self.retriever)

    @cached_property
    def held_out(self) -> FittedChain | None:  # type: ignore[override]
        if not self.held_out_users.any():
            return None
        return self._chain_world(
            self._fitted_chain("held-out simulator", self.held_out_users), self.held_out_users
        )

    def held_out_has_skill(self) -> bool:
        assert self.held_out is not None
        tables = chain_fidelity(self.held_out.model, self.log, Part.VALIDATION, ~self.held_out_users)
        return any(table.gains[OURS].below_zero for table in tables.values())

    def _fitted_chain(self, stage: str, users: Tensor) -> ChainModel:
        settings = self.config.user_model
        fit = partial(fit_chain_model, self.log, settings, self.config.seed, users, stage, self.progress)
        return cached(self.scratch, stage, fit, blank=partial(ChainModel, settings, self.log.shape))

    def _chain_world(self, model: ChainModel, users: Tensor) -> FittedChain:
        firsts = self.training_steps(users) & self.log.opens
        initial_states = self._initial_states(firsts, model.config.memory, model.shape.items)
        return FittedChain(model, initial_states, self.horizon, self.dataset.repeats)
