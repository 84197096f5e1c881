"""The user models and worlds that a log gives: one to train in, and a held-out one, fitted to other users."""

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rlrecsys.agents.nn.layers import starting_logits
from rlrecsys.core.discovery import imported
from rlrecsys.core.errors import InputError
from rlrecsys.core.progress import Progress
from rlrecsys.core.seeding import at_most, derive_seed, generator_for
from rlrecsys.data.dataset import Dataset, Part
from rlrecsys.data.features.embeddings import item_embeddings
from rlrecsys.envs.learned.list_reward import Window
from rlrecsys.envs.learned.nearest_history import NearestHistoryWorld, Patterns
from rlrecsys.envs.learned.shortlisted import ShortlistWorld
from rlrecsys.envs.learned.slate import FittedWorld, InitialStates
from rlrecsys.envs.rules import ScoreRule
from rlrecsys.envs.world import Response
from rlrecsys.evaluation.fidelity import fidelity
from rlrecsys.evaluation.rollouts import mean_reward
from rlrecsys.models.user.fitting import fit_user_model, log_shape
from rlrecsys.models.user.model import UserModel
from rlrecsys.tasks.config import TrainConfig
from rlrecsys.tasks.model_cache import cached

INITIAL_STATES = 4096
LONGEST_VISIT = 200
FEWEST_USERS_TO_HOLD_OUT = 20
LONG_TERM_WEIGHTS = (0.0, 0.5, 1.0, 2.0, 3.5)
NEAR_BEST = 0.05
"""The least weight that comes this near is taken, since a model overrates the items that it likes best."""


class Simulators:
    """Each is fitted when first asked for, and its weights are kept in `scratch` for a resumed run."""

    start: UserModel | None = None
    """In retraining, the user model to go on from. A held-out simulator always starts from nothing."""

    def __init__(self, dataset: Dataset, config: TrainConfig, scratch: Path, progress: Progress) -> None:
        self.dataset, self.config, self.scratch, self.progress = dataset, config, scratch, progress
        self.slate_size = config.k or min(dataset.slate_size or 10, 100)
        self.held_out_users = self._draw_held_out_users()
        if config.simulator.users == "nearest-history" and not dataset.has_impressions:
            raise InputError(
                "the nearest-history simulator needs a log of lists, with the items not clicked."
            )

    @cached_property
    def model(self) -> UserModel:
        return self._fitted("user model", ~self.held_out_users, self.start)

    @cached_property
    def training(self) -> ShortlistWorld:
        settings, users, ensemble_member = self.config.simulator, ~self.held_out_users, None
        world = self._world(self.model, users, settings.users == "nearest-history")
        if settings.cautious and self.held_out_users.any():
            # On half of the users, so that it errs in other ways.
            ensemble_member = self._fitted("ensemble member", users & (users.cumsum(0) % 2 == 1))
        candidates = max(2 * self.slate_size, settings.candidates)
        if self.held_out_users.any():  # otherwise ranking decides, in which long-term value earns nothing
            values = torch.tensor([self._visit_value(world, candidates, each) for each in LONG_TERM_WEIGHTS])
            near_best = values >= values.max() - NEAR_BEST * values.max().abs()
            self.model.long_term_weight.fill_(LONG_TERM_WEIGHTS[int(near_best.byte().argmax())])
        return ShortlistWorld(world, self.model, candidates, ensemble_member)

    @cached_property
    def held_out(self) -> FittedWorld | None:
        if not self.held_out_users.any():
            return None
        return self._world(self._fitted("held-out simulator", self.held_out_users), self.held_out_users)

    def held_out_has_skill(self) -> bool:
        """Whether it predicts other users' choices or leaving better than a rule that ignores the user."""
        assert self.held_out is not None
        tables = fidelity(self.held_out.model, self.dataset, Part.VALIDATION, ~self.held_out_users)
        gains = [tables[key].gains["user model"] for key in ("choices", "leaving") if key in tables]
        return any(gain.high is not None and gain.high < 0 for gain in gains)

    @property
    def visits_a_validation(self) -> int:
        """A good policy makes visits about twice as long as the logged ones."""
        length = 2 * float(self.dataset.sequences.visit_lengths.float().mean())
        return max(100, int(self.config.simulator.judge_slates / length))

    @property
    def horizon(self) -> int:
        return min(int(self.dataset.sequences.visit_lengths.max()), LONGEST_VISIT)

    def training_steps(self, users: Tensor) -> Tensor:
        return (self.dataset.parts == Part.TRAIN) & users[self.dataset.sequences.step_users]

    def _visit_value(self, world: FittedWorld, candidates: int, long_term_weight: float) -> float:
        """Of the ranking from which an agent would start."""
        self.model.long_term_weight.fill_(long_term_weight)
        seen, seed = (
            ShortlistWorld(world, self.model, candidates),
            derive_seed(self.config.seed, "long-term weight"),
        )
        return mean_reward(seen, ScoreRule(starting_logits), users=self.visits_a_validation, seed=seed)

    def _draw_held_out_users(self) -> Tensor:
        """Their simulator needs impressions, to see what users refuse, and a split that hides no leaves."""
        dataset, sequences, config = self.dataset, self.dataset.sequences, self.config
        active = sequences.step_users[dataset.parts == Part.TRAIN].unique()
        possible = dataset.has_impressions and dataset.cut_in_time and len(active) >= FEWEST_USERS_TO_HOLD_OUT
        if not (possible and config.method):
            return torch.zeros(sequences.user_count, dtype=torch.bool)
        draws = torch.rand(sequences.user_count, generator=generator_for(config.seed, "held-out users"))
        return draws <= draws[active].sort().values[round((len(active) - 2) * config.simulator.judge_share)]

    def _fitted(self, stage: str, users: Tensor, start: UserModel | None = None) -> UserModel:
        settings, seed = self.config.user_model, self.config.seed
        fit = partial(fit_user_model, self.dataset, settings, seed, users, stage, self.progress, start)
        return cached(self.scratch, stage, fit, blank=lambda: UserModel(settings, log_shape(self.dataset)))

    def _world(self, model: UserModel, users: Tensor, nearest: bool = False) -> FittedWorld:
        dataset, settings, sequences = self.dataset, self.config.simulator, self.dataset.sequences
        firsts = self.training_steps(users) & sequences.ends.roll(1)
        initial_states = self._initial_states(
            firsts, model.config.memory, min(dataset.trained_items, settings.items)
        )
        recovered, window = settings.reward == "recovered", self._window()
        rewards = recovered, window, self._own_reward
        fitted = model, initial_states, self.slate_size, self.horizon, dataset.repeats, *rewards
        if not nearest:
            return FittedWorld(*fitted)
        steps = self.training_steps(users)
        embeddings = torch.from_numpy(item_embeddings(sequences, steps, dataset.item_features.numpy()))
        known = steps & dataset.leave_known(Part.TRAIN)
        patterns = Patterns.logged(sequences, known, embeddings, self.slate_size, settings.nearest)
        return NearestHistoryWorld(settings.nearest, patterns, embeddings, *fitted)

    def _initial_states(self, marked: Tensor, memory: int, items: int) -> InitialStates:
        """At a sample of the steps `marked` [S], among the first so many `items`."""
        steps = at_most(
            marked.nonzero()[:, 0], INITIAL_STATES, generator_for(self.config.seed, "initial states")
        )
        return InitialStates.at(self.dataset, steps, memory, items)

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
