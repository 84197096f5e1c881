"""Training on purchases: fit a recommender, let the agents clean its input, and keep them if they help."""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from rlrecsys.agents.basket.hrl4ba import HRL4Ba
from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.core.errors import InputError
from rlrecsys.core.progress import Progress, silent
from rlrecsys.core.seeding import generator_for
from rlrecsys.core.settings import nested
from rlrecsys.data.dataset import Part, load_dataset
from rlrecsys.data.options import DataOptions
from rlrecsys.envs.learned.denoising import DenoisingWorld
from rlrecsys.evaluation.planted import compare_masks
from rlrecsys.evaluation.ranking import HeldOut
from rlrecsys.evaluation.results import Comparison, Results
from rlrecsys.evaluation.selection import Selection, holding, select
from rlrecsys.models.basket.folds import with_a_past
from rlrecsys.recommenders.basket.denoised import DenoisedPolicy
from rlrecsys.recommenders.basket.frequency import PersonalFrequency
from rlrecsys.recommenders.basket.r4ba import BASES, BaseRecommender
from rlrecsys.recommenders.slate import baselines_beside
from rlrecsys.tasks.config import TrainConfig
from rlrecsys.tasks.model_cache import cached
from rlrecsys.tasks.simulation import simulate
from rlrecsys.tasks.task import LogTask, Task, TrainedAgent, ranking_score, results_of, validating
from rlrecsys.training.job import TrainingJob

FREQUENCY, RECOMMENDER = PersonalFrequency.name, "recommender"
HELD_OUT, CHOOSING = 20_000, 2000
"""Baskets that are scored, at most."""
PLANTED_BASKETS = 40_000


class BasketTask(LogTask):
    name = "basket"
    default_method = HRL4Ba.name
    compared = ("r4ba", "tifu-knn", "fpmc")

    def __init__(self, config: TrainConfig, *given: Any, **named: Any) -> None:
        if config.algo == "click-greedy":
            raise InputError("click-greedy is for slates. For baskets, its counterpart is --algo r4ba.")
        super().__init__(config, *given, **named)
        steps = self.choosing.steps
        self.choosing = replace(self.choosing, steps=steps[:: math.ceil(len(steps) / CHOOSING)])

    @staticmethod
    def data_options(options: DataOptions) -> DataOptions:
        return options.model_copy(update={"baskets": True})

    @staticmethod
    def in_world(config: TrainConfig) -> Task:
        return PlantedBasketTask(config)

    def fits(self) -> dict[str, Callable[[], nn.Module]]:
        return {RECOMMENDER: self._fit_base(silent)} if self.config.agent_name else {}

    @cached_property
    def base(self) -> BaseRecommender:
        settings, dataset = self.config.method_settings(), self.dataset
        method, own = BASES[settings.base], settings.base_settings
        return cached(
            self.scratch,
            RECOMMENDER,
            fit=self._fit_base(self.progress),
            blank=lambda: method.blank(len(dataset.encoder.items), own, **method.facts(dataset)),
        )

    @cached_property
    def world(self) -> DenoisingWorld:
        log, seen, base = self.dataset.sequences, self.dataset.parts == Part.TRAIN, self.base
        settings, generator = self.config.method_settings(), generator_for(self.config.seed, "episodes")
        return DenoisingWorld(base.scorer, log, seen, base.memory, settings.inspected, generator)

    def training_job(self) -> TrainingJob:
        score, shipped = partial(ranking_score, self.choosing), partial(DenoisedPolicy.around, self.base)
        return TrainingJob(self.world, partial(validating, score, shipped))

    def finish(self, trained: TrainedAgent | None, folder: Path) -> Results:
        dataset, asked, policy = self.dataset, self.asked, self.contender(trained)
        self.progress("scoring", 0, "")
        algo, choice = self.select(policy) if trained or not asked else (asked, holding(asked, asked=True))
        policy = self.as_tested(policy)
        own: dict[str, ShippedPolicy] = {policy.spec.algo: policy}
        if isinstance(policy, DenoisedPolicy):
            own[policy.base.name] = policy.base
        baselines = self._baselines(Part.VALIDATION)
        policies = own | {name: other for name, other in baselines.items() if name not in own}
        tables = self.tables(policies)
        evidence = tables["ranking"].describe_gain("popular" if algo == FREQUENCY else algo)
        self.progress("scoring", 1, "")

        self.ship(policies[algo], algo, folder)
        return results_of(algo, f"{evidence} {choice}", tables, trained, data=dataset.summary())

    def contender(self, trained: TrainedAgent | None) -> ShippedPolicy:
        if trained is None:
            return self.fitted_method or self._baselines(Part.TRAIN)[str(self.config.algo)]
        agent = trained.rebuilt(self.world)
        assert isinstance(agent, HRL4Ba)
        return DenoisedPolicy.around(self.base, agent)

    def baseline_fits(self) -> dict[str, Callable[[], ShippedPolicy]]:
        baselines = self._baselines(Part.TRAIN)
        return {name: partial(baselines.__getitem__, name) for name in baselines}

    def as_tested(self, policy: ShippedPolicy) -> ShippedPolicy:
        """The test baskets are predicted with all that came before them, as the next ones will be."""
        stage = "update on validation rows"
        return self.refitted(copy.deepcopy(policy), Part.VALIDATION, stage, self.progress).eval()

    def select(self, policy: ShippedPolicy) -> Selection:
        own, frequency = policy.spec.algo, self._baselines(Part.TRAIN)[FREQUENCY]
        if own == FREQUENCY:
            return Selection(own, holding(own, asked=False))
        if not isinstance(policy, DenoisedPolicy):
            return select(self.confirming.compare({own: policy, FREQUENCY: frequency}, FREQUENCY), [own], own)
        policies = {own: policy, self.base.name: self.base, FREQUENCY: frequency}
        table = self.confirming.compare(policies, self.base.name)
        return select(table, [own, FREQUENCY], "Denoising", self.asked)

    def tables(self, policies: Mapping[str, ShippedPolicy]) -> dict[str, Comparison]:
        scores = {name: self.test.score(policy, self.config.k) for name, policy in policies.items()}
        tables = {"ranking": self.test.comparison(scores, FREQUENCY)}
        if HRL4Ba.name in scores:
            pair = {name: scores[name] for name in (HRL4Ba.name, self.base.name)}
            denoising = self.test.comparison(pair, self.base.name)
            tables["denoising"] = denoising.model_copy(update={"title": "With and without the agents"})
        return tables

    def held_out(self, part: Part) -> HeldOut:
        log, marked = self.dataset.sequences, self.dataset.parts == part
        returning = torch.zeros_like(marked).index_fill_(0, with_a_past(log, marked), True)
        if not returning.any():
            remedy = "Use a longer log, or another --split."
            raise InputError(f"{self.config.log}: too few users come back to hold any baskets out. {remedy}")
        return HeldOut.among(log, self.dataset.encoder, returning, HELD_OUT)

    def _fit_base(self, progress: Progress) -> Callable[[], BaseRecommender]:
        settings, seed, dataset = self.config.method_settings(), self.config.seed, self.dataset.for_models()
        return partial(BASES[settings.base].fit, dataset, Part.TRAIN, settings.base_settings, seed, progress)

    def _baselines(self, upto: Part) -> dict[str, ShippedPolicy]:
        counts = self.dataset.clicks(upto)
        return {FREQUENCY: PersonalFrequency.of(counts), **baselines_beside(None, counts)}


class PlantedBasketTask(BasketTask):
    """On purchases from a world with planted noise, where the agents' masks can be marked."""

    def __init__(self, config: TrainConfig) -> None:
        assert config.env is not None
        log = simulate(config.env, visits=PLANTED_BASKETS, seed=config.seed)
        dataset = load_dataset(log, config.data.model_copy(update={"baskets": True, "split": "last"}))
        rows = dataset.table.join(log, on=["user", "basket", "item"], how="left", maintain_order="left")
        self.planted = rows["planted"].to_torch()
        super().__init__(config, dataset=dataset)

    def tables(self, policies: Mapping[str, ShippedPolicy]) -> dict[str, Comparison]:
        tables = super().tables(policies)
        tables = {name: table.model_copy(update={"source": "simulated"}) for name, table in tables.items()}
        denoised = next(policy for policy in policies.values() if isinstance(policy, DenoisedPolicy))
        return tables | {"masks": compare_masks(denoised, self.test, self.planted)}


def denoising_world(
    log: str | Path, seed: int = 0, settings: Mapping[str, Any] | None = None
) -> DenoisingWorld:
    """Fit the recommender to a log of purchases, and give the world of HRL4Ba's agents around it.

    `settings` are those of `--set`.
    """
    values = nested(settings or {}, {"log": str(log), "task": BasketTask.name, "seed": seed})
    return BasketTask(TrainConfig.parse(values)).world
