"""Training on purchases: fit a recommender, let the agents clean its input, and keep them if they help."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import torch

from rlrecsys.agents.agent import Layout
from rlrecsys.agents.basket.hrl4ba import HRL4Ba, HRL4BaConfig
from rlrecsys.agents.shipped import FittedPolicy, ShippedPolicy
from rlrecsys.core.errors import InputError
from rlrecsys.core.progress import Progress
from rlrecsys.core.seeding import generator_for, seeded
from rlrecsys.data.dataset import Dataset, Part, load_dataset
from rlrecsys.envs.learned.denoising import DenoisingWorld
from rlrecsys.evaluation.ranking import CUTOFF, HeldOut
from rlrecsys.evaluation.results import Comparison, Results
from rlrecsys.models.basket.folds import with_a_past
from rlrecsys.recommenders.basket.denoised import DenoisedPolicy
from rlrecsys.recommenders.basket.frequency import PersonalFrequency
from rlrecsys.recommenders.basket.r4ba import BASES, BaseRecommender
from rlrecsys.recommenders.slate import baselines_beside
from rlrecsys.tasks.config import TrainConfig
from rlrecsys.tasks.model_cache import cached
from rlrecsys.tasks.task import TrainedAgent, ranking_score, results_of, ship
from rlrecsys.training.job import TrainingJob

FREQUENCY = PersonalFrequency.name
HELD_OUT, CHOOSING, CONFIRMING = 20_000, 2000, 5000
"""Baskets that are scored, at most."""


class BasketTask:
    def __init__(
        self, config: TrainConfig, scratch: Path | None, progress: Progress, dataset: Dataset | None = None
    ) -> None:
        if config.algo == "click-greedy":
            raise InputError("click-greedy is for slates. For baskets, its counterpart is --algo r4ba.")
        self.config, self.scratch, self.progress = config, scratch, progress
        self.dataset = dataset or load_dataset(config.log, config.data.model_copy(update={"baskets": True}))
        self.test, validation = self._held_out(Part.TEST), self._held_out(Part.VALIDATION).steps
        # The baskets that pick the agents' best checkpoint would flatter it, so others decide if they ship.
        halves = validation[::2], validation[1::2] if len(validation) > 1 else validation
        self.choosing, self.confirming = (
            replace(self.test, steps=steps[:: math.ceil(len(steps) / most)])
            for steps, most in zip(halves, (CHOOSING, CONFIRMING), strict=True)
        )

    @cached_property
    def base(self) -> BaseRecommender:
        settings, dataset = self.config.method_settings(), self.dataset
        method, own = BASES[settings.base], settings.base_settings
        return cached(
            self.scratch,
            "recommender",
            fit=lambda: method.fit(dataset, Part.TRAIN, own, self.config.seed, self.progress),
            blank=lambda: method.blank(len(dataset.encoder.items), own, **method.facts(dataset)),
        )

    @cached_property
    def world(self) -> DenoisingWorld:
        log, seen, base = self.dataset.sequences, self.dataset.parts == Part.TRAIN, self.base
        settings, generator = self.config.method_settings(), generator_for(self.config.seed, "episodes")
        return DenoisingWorld(base.scorer, log, seen, base.memory, settings.inspected, generator)

    def training_job(self) -> TrainingJob:
        return TrainingJob(self.world, partial(_validate, self.base, self.choosing))

    def agent(self, trained: TrainedAgent) -> HRL4Ba:
        settings = HRL4BaConfig.parse(trained.settings)
        with seeded(0):
            agent = HRL4Ba(settings, Layout.of(self.world), self.world.item_features)
        agent.load_state_dict(trained.weights)
        return agent

    def finish(self, trained: TrainedAgent | None, folder: Path) -> Results:
        dataset, seed = self.dataset, self.config.seed
        policy = self._fitted() if trained is None else DenoisedPolicy.around(self.base, self.agent(trained))
        self.progress("scoring", 0, "")
        algo, choice = self.choose(policy) if isinstance(policy, DenoisedPolicy) else (policy.spec.algo, "")
        # The test baskets are predicted with all that came before them, as the next ones will be.
        policy = policy.refit(dataset, Part.VALIDATION, seed, self.progress).eval()
        own: dict[str, ShippedPolicy] = {policy.spec.algo: policy}
        if isinstance(policy, DenoisedPolicy):
            own[policy.base.name] = policy.base
        baselines = self._baselines(Part.VALIDATION)
        policies = own | {name: other for name, other in baselines.items() if name not in own}
        tables = self.tables(policies)
        evidence = tables["ranking"].describe_gain("popular" if algo == FREQUENCY else algo)
        self.progress("scoring", 1, "")

        ship(policies[algo], algo, dataset, seed, folder, self.progress)
        verdict = f"{evidence} {choice}The bundle holds {algo}{', as asked' if self.config.algo else ''}."
        return results_of(algo, verdict, tables, trained, data=dataset.summary())

    def tables(self, policies: Mapping[str, ShippedPolicy]) -> dict[str, Comparison]:
        scores = {name: self.test.score(policy, self.config.k or CUTOFF) for name, policy in policies.items()}
        tables = {"ranking": self.test.comparison(scores, FREQUENCY)}
        if HRL4Ba.name in scores:
            pair = {name: scores[name] for name in (HRL4Ba.name, self.base.name)}
            denoising = self.test.comparison(pair, self.base.name)
            tables["denoising"] = denoising.model_copy(update={"title": "With and without the agents"})
        return tables

    def _held_out(self, part: Part) -> HeldOut:
        log, marked = self.dataset.sequences, self.dataset.parts == part
        returning = torch.zeros_like(marked).index_fill_(0, with_a_past(log, marked), True)
        if not returning.any():
            remedy = "Use a longer log, or another --split."
            raise InputError(f"{self.config.log}: too few users come back to hold any baskets out. {remedy}")
        return HeldOut.among(log, self.dataset.encoder, returning, HELD_OUT)

    def _fitted(self) -> ShippedPolicy:
        config, method = self.config, self.config.method
        if method is None or not issubclass(method, FittedPolicy):
            return self._baselines(Part.TRAIN)[str(config.algo)]
        return method.fit(self.dataset, Part.TRAIN, config.method_settings(), config.seed, self.progress)

    def _baselines(self, upto: Part) -> dict[str, ShippedPolicy]:
        counts = self.dataset.clicks(upto)
        return {FREQUENCY: PersonalFrequency.of(counts), **baselines_beside(None, counts)}

    def choose(self, denoised: DenoisedPolicy) -> tuple[str, str]:
        """The policy to ship, and why. The test baskets take no part in the choice."""
        agents, base = denoised.spec.algo, denoised.base.name
        table = self.confirming.compare({agents: denoised, base: denoised.base}, base)
        gain = table.gains[agents]
        standing = "helps" if gain.above_zero else "does no harm" if gain.mean > 0 else "adds nothing"
        reason = f"On validation, denoising {standing}: {gain:+.4f} {table.metrics[0]} beside {base}. "
        return agents if gain.mean > 0 or self.config.algo else base, reason


def _validate(base: BaseRecommender, held_out: HeldOut, agent: HRL4Ba) -> float:
    return ranking_score(held_out, DenoisedPolicy.around(base, agent))
