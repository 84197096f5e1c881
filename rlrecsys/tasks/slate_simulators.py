"""The simulators of the sequence model in `models/user`."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlrecsys.agents.agent import Agent
from rlrecsys.agents.nn.layers import starting_logits
from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.core.discovery import imported
from rlrecsys.core.errors import InputError
from rlrecsys.core.seeding import generator_for
from rlrecsys.data.dataset import Part
from rlrecsys.data.features.embeddings import item_embeddings
from rlrecsys.envs.learned.list_reward import Window
from rlrecsys.envs.learned.nearest_history import NearestHistoryWorld, Patterns
from rlrecsys.envs.learned.shortlisted import ShortlistWorld, WatchedWorld
from rlrecsys.envs.learned.slate import FittedWorld
from rlrecsys.envs.learned.tempered import TemperedWorld
from rlrecsys.envs.rules import ScoreRule
from rlrecsys.envs.world import Response, World
from rlrecsys.evaluation.diagnosis import diagnose
from rlrecsys.evaluation.fidelity import fidelity
from rlrecsys.evaluation.intervals import Estimate
from rlrecsys.evaluation.leaving_share import leaving_share, slate_leaves
from rlrecsys.evaluation.results import Comparison
from rlrecsys.models.effects.model import Effect
from rlrecsys.models.retrieval import Retriever
from rlrecsys.models.user.fitting import fit_user_model, log_shape
from rlrecsys.models.user.model import UserModel
from rlrecsys.recommenders.slate import RerankingPolicy, baselines_beside, with_agent
from rlrecsys.tasks.simulators import USER_MODEL, Simulators

LONG_TERM_WEIGHTS = (0.0, 0.5, 1.0, 2.0, 3.5)
NEAR_BEST = 0.05
"""The least weight that comes this near is taken, since a model overrates the items that it likes best."""


class SlateSimulators(Simulators[UserModel]):
    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.nearest = self.config.simulator.users == "nearest-history"
        if self.nearest and not self.dataset.has_impressions:
            raise InputError(
                "the nearest-history simulator needs a log of lists, with the items not clicked."
            )

    def fit(self, users: Tensor, stage: str) -> UserModel:
        config, start = self.config, self.start if stage == USER_MODEL else None
        dataset = self.dataset if stage == USER_MODEL else self.dataset.in_memory()
        model = fit_user_model(dataset, config.user_model, config.seed, users, stage, self.progress, start)
        # Without a held-out simulator ranking decides, in which long-term value earns nothing.
        if stage == USER_MODEL and config.agent_name and self.held_out_users.any():
            self._weigh_long_term_value(model, self.world(model, users, self.nearest))
        return model

    def blank(self) -> UserModel:
        return UserModel(self.config.user_model, log_shape(self.dataset))

    def world(self, model: UserModel, users: Tensor, nearest: bool = False) -> FittedWorld:
        dataset, settings, sequences = self.dataset, self.config.simulator, self.dataset.sequences
        steps, items = self.training_steps(users), min(dataset.trained_items, settings.items)
        initial_states = self.initial_states(self.openings(users, 0), model.config.memory, items)
        rewards = settings.reward == "recovered", self._window(), self._own_reward
        fitted = model, initial_states, self.slate_size, self.horizon, dataset.repeats, *rewards
        if not nearest:
            return FittedWorld(*fitted)
        embeddings = torch.from_numpy(item_embeddings(sequences, steps, dataset.item_features.numpy()))
        known = steps & dataset.leave_known(Part.TRAIN)
        patterns = Patterns.logged(sequences, known, embeddings, self.slate_size, settings.nearest)
        return NearestHistoryWorld(settings.nearest, patterns, embeddings, *fitted)

    @cached_property
    def training(self) -> ShortlistWorld:
        users, model = ~self.held_out_users, self.model
        world = self.world(model, users, self.nearest)
        if not (self.config.simulator.cautious and self.held_out_users.any()):
            return ShortlistWorld(world, model, self._retriever(model))
        # On half of the users, so that it errs in other ways.
        ensemble_member = self.fitted(users & (users.cumsum(0) % 2 == 1), "ensemble member")
        return ShortlistWorld(
            WatchedWorld(world, ensemble_member, cautious=True), model, self._retriever(model)
        )

    def validation(self) -> Callable[[Agent], float]:
        """The shipped policy's slates, without reading each history anew at every step."""
        assert isinstance(self.held_out, FittedWorld)
        watched = WatchedWorld(self.held_out, self.model)
        return self.reward_in(ShortlistWorld(watched, self.model, self.training.retriever), "validation")

    @property
    def shares(self) -> dict[Effect, Estimate]:
        return {} if self._leaving[0] is None else {Effect.LEAVING: self._leaving[0]}

    def checked(self, credits: Mapping[Effect, float], days: float) -> World:
        assert self.held_out is not None
        return TemperedWorld(self.held_out, self._leaving[1], credits.get(Effect.LEAVING, 1))

    @cached_property
    def _leaving(self) -> tuple[Estimate | None, Tensor]:
        assert self.held_out is not None
        predict = partial(slate_leaves, self.held_out.model, ~self.held_out_users)
        return leaving_share(
            predict, self.dataset, 0 * self.dataset.parts, generator_for(self.config.seed, "credit")
        )

    def baselines(self) -> dict[str, ShippedPolicy]:
        return baselines_beside(self.model, self.dataset.clicks(Part.TRAIN))

    @property
    def shipped(self) -> Callable[[Agent], ShippedPolicy]:
        return partial(with_agent, partial(RerankingPolicy.around, self.model))

    def fidelity(self, model: UserModel, part: Part, users: Tensor | None = None) -> dict[str, Comparison]:
        return fidelity(model, self.dataset, part, users)

    def diagnosis(self, policies: dict[str, ShippedPolicy], algo: str) -> dict[str, Any]:
        return diagnose(self.dataset, self.model, policies, algo, self.slate_size)

    def _retriever(self, model: UserModel) -> Retriever:
        return Retriever(model, max(2 * self.slate_size, self.config.simulator.candidates), self.slate_size)

    def _weigh_long_term_value(self, model: UserModel, world: FittedWorld) -> None:
        """By the reward of the ranking from which an agent would start."""

        def reward(weight: float) -> float:
            model.long_term_weight.fill_(weight)
            seen = ShortlistWorld(world, model, self._retriever(model))
            return self.reward_in(seen, "long-term weight")(ScoreRule(starting_logits))

        rewards = torch.tensor([reward(weight) for weight in LONG_TERM_WEIGHTS])
        near_best = rewards >= rewards.max() - NEAR_BEST * rewards.max().abs()
        model.long_term_weight.fill_(LONG_TERM_WEIGHTS[int(near_best.byte().argmax())])

    @cached_property
    def _own_reward(self) -> Callable[[Response], Tensor] | None:
        encoder, reward = self.dataset.encoder, self.config.simulator.reward
        catalogue = encoder.items.to_frame() if encoder.catalogue is None else encoder.catalogue
        return imported(reward)(catalogue) if ":" in reward else None

    def _window(self) -> Window | None:
        """The cap on dwell is the 95th percentile of what a click earned in training."""
        if self.config.simulator.reward != "list":
            return None
        log = self.dataset.sequences
        earned = log.rewards[log.clicks & (self.dataset.parts == Part.TRAIN)[log.row_steps]]
        return Window(self.config.simulator.list_reward, max(float(np.quantile(earned.numpy(), 0.95)), 1e-9))
