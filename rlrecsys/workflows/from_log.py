"""Training from a log alone: fit the simulator, judge the agent elsewhere, choose, and bring up to date."""

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_model, save_model
from torch import Tensor

from rlrecsys.agents.agent import Agent, Layout
from rlrecsys.agents.policies import (
    ClickGreedyPolicy,
    RerankingPolicy,
    ShippedPolicy,
    baselines_beside,
    popular_policy,
)
from rlrecsys.bundle.storage import save_bundle, save_histories
from rlrecsys.core.errors import InputError
from rlrecsys.core.files import written_whole
from rlrecsys.core.progress import Progress
from rlrecsys.core.seeding import derive_seed, generator_for
from rlrecsys.data.dataset import Part, load_dataset
from rlrecsys.envs.fitted import FittedWorld, Openings
from rlrecsys.envs.shortlisted import ShortlistWorld
from rlrecsys.evaluation.diagnosis import diagnose
from rlrecsys.evaluation.fidelity import fidelity
from rlrecsys.evaluation.ranking import HeldOut
from rlrecsys.evaluation.results import Comparison, Results
from rlrecsys.evaluation.rollouts import compare_visits, mean_reward
from rlrecsys.evaluation.seen import save_seen
from rlrecsys.models.fitting import fit_user_model, log_shape, update_user_model
from rlrecsys.models.user_model import UserModel
from rlrecsys.training.logged import logged_transitions
from rlrecsys.training.task import Task
from rlrecsys.workflows.config import TrainConfig
from rlrecsys.workflows.problem import TrainedAgent

GREEDY = "click-greedy"
OPENINGS = 4096
LONGEST_VISIT = 200
FEWEST_USERS_FOR_A_JUDGE = 20


class LogProblem:
    def __init__(self, config: TrainConfig, scratch: Path, progress: Progress) -> None:
        assert config.log is not None
        self.config, self.scratch, self.progress = config, scratch, progress
        self.dataset = dataset = load_dataset(config.log, config.data)
        self.k = config.k or min(dataset.slate_size or 10, 100)
        self.training_steps = dataset.parts == Part.TRAIN
        self.validation, self.test = (
            HeldOut.among(dataset.sequences, dataset.encoder, dataset.parts == part)
            for part in (Part.VALIDATION, Part.TEST)
        )
        if not len(self.validation.steps) or not len(self.test.steps):
            raise InputError(
                f"{config.log}: too few clicks to hold any out. Use a longer log, or another --split."
            )
        self.judge_users = self._draw_judge_users()
        everyone = torch.ones(dataset.sequences.user_count, dtype=torch.bool)
        self.training_users = everyone if self.judge_users is None else ~self.judge_users

    def task(self) -> Task:
        validate: Callable[[Any], float] = partial(_ranking_score, self.model, self.validation)
        if self.judge is not None:
            judge = ShortlistWorld(self.judge, self.model, self.simulator.candidates)
            seed = derive_seed(self.config.seed, "validation")
            validate = partial(mean_reward, judge, users=self._judged_users, seed=seed)
        settings = self.config.agent_settings()
        if getattr(settings, "source", None) != "log":
            return Task(self.simulator, validate)
        steps = self.training_steps & self.training_users[self.dataset.sequences.step_users]
        return Task(
            self.simulator, validate, logged_transitions(self.dataset, steps, self.simulator, settings.gamma)
        )

    def finish(self, trained: TrainedAgent | None, folder: Path) -> Results:
        config, dataset = self.config, self.dataset
        self.progress("scoring", 0, "")
        policies = baselines_beside(self.model, self._clicks(Part.TRAIN))
        if trained is not None:
            policies = {trained.algo: self._reranker(trained), **policies}
        comparisons = {"ranking": self.test.compare(policies, GREEDY), **fidelity(self.model, dataset)}
        if self.judge is not None:
            seed, where = derive_seed(config.seed, "test"), "played by a user model fitted to other users"
            visits = compare_visits(self.judge, policies, GREEDY, 2 * self._judged_users, seed, where)
            comparisons = {"visits": visits, **comparisons}
        algo, verdict = self._choose(trained, policies, comparisons)
        diagnosis = diagnose(dataset, self.model, policies, algo, self.k)
        self.progress("scoring", 1, "")

        self.progress("update on all rows", 0, "")
        policy = popular_policy(self._clicks(Part.TEST)) if algo == "popular" else policies[algo]
        if isinstance(policy, ClickGreedyPolicy):
            update_user_model(
                policy.model, dataset, config.seed, items_only=isinstance(policy, RerankingPolicy)
            )
        if isinstance(policy, RerankingPolicy):
            policy.refresh()
        save_bundle(folder, policy, dataset.encoder, algo=algo)
        save_histories(folder, dataset, policy.memory)
        save_seen(folder, dataset.table)
        self.progress("update on all rows", 1, "")
        curve = trained.curve if trained else []
        return Results(
            algo=algo,
            verdict=verdict,
            comparisons=comparisons,
            curve=curve,
            data=dataset.summary(),
            **diagnosis,
        )

    @cached_property
    def model(self) -> UserModel:
        return self._fitted("user model", self.training_users)

    @cached_property
    def simulator(self) -> ShortlistWorld:
        users = self._world(self.model, self.training_users)
        settings, doubter = self.config.simulator, None
        if settings.cautious:  # on half of the users, so that it errs in other ways
            half = self.training_users & (self.training_users.cumsum(0) % 2 == 1)
            doubter = self._fitted("second opinion", half)
        return ShortlistWorld(users, self.model, max(self.k, settings.candidates), doubter)

    @cached_property
    def judge(self) -> FittedWorld | None:
        if self.judge_users is None:
            return None
        return self._world(self._fitted("judge", self.judge_users), self.judge_users)

    def _choose(
        self,
        trained: TrainedAgent | None,
        policies: dict[str, ShippedPolicy],
        comparisons: dict[str, Comparison],
    ) -> tuple[str, str]:
        """The policy to ship and the verdict. Held-out test rows never take part in the choice."""
        asked = self.config.algo
        if trained is None:
            assert asked is not None
            ranking = comparisons["ranking"]
            return (
                asked,
                f"{ranking.judge('popular' if asked == GREEDY else asked)} The bundle holds {asked}, as asked.",
            )
        rivals = {name: policies[name] for name in (trained.algo, GREEDY)}
        deciding = comparisons.get("visits") or self.validation.compare(rivals, GREEDY)
        wins = deciding.gains[trained.algo].above_zero
        algo = asked or (trained.algo if wins else GREEDY)
        evidence = (
            deciding.judge(trained.algo)
            if "visits" in comparisons
            else f"On validation, {deciding.judge(trained.algo)}"
        )
        return (
            algo,
            f"{'RL wins' if wins else 'RL does not win'}. {evidence} The bundle holds {algo}{', as asked' * bool(asked)}.",
        )

    def _draw_judge_users(self) -> Tensor | None:
        """Only impressions show what users refuse, so only they can support a judge."""
        sequences = self.dataset.sequences
        active = sequences.step_users[self.training_steps].unique()
        if (
            not self.dataset.has_impressions
            or not self.config.agent_name
            or len(active) < FEWEST_USERS_FOR_A_JUDGE
        ):
            return None
        draws = torch.rand(sequences.user_count, generator=generator_for(self.config.seed, "judge users"))
        count = round((len(active) - 2) * self.config.simulator.judge_share)
        return draws <= draws[active].sort().values[count]

    def _fitted(self, stage: str, users: Tensor) -> UserModel:
        saved, config = self.scratch / f"{stage}.safetensors", self.config
        if saved.exists():
            model = UserModel(config.user_model, log_shape(self.dataset))
            load_model(model, saved)
            return model.eval()
        model = fit_user_model(self.dataset, config.user_model, config.seed, users, stage, self.progress)
        with written_whole(saved) as scratch:
            save_model(model, str(scratch))
        return model

    def _world(self, model: UserModel, users: Tensor) -> FittedWorld:
        dataset, settings = self.dataset, self.config.simulator
        steps = self.training_steps & users[dataset.sequences.step_users]
        items, generator = (
            min(dataset.trained_items, settings.items),
            generator_for(self.config.seed, "openings"),
        )
        openings = Openings.sample(
            dataset.sequences, steps, OPENINGS, model.config.memory, items, dataset.repeats, generator
        )
        horizon = min(int(self._visit_lengths.max()), LONGEST_VISIT)
        return FittedWorld(model, openings, self.k, horizon, dataset.repeats, settings.reward == "recovered")

    @cached_property
    def _visit_lengths(self) -> Tensor:
        last_steps = self.dataset.sequences.ends.nonzero()[:, 0]
        return last_steps.diff(prepend=torch.tensor([-1]))

    @property
    def _judged_users(self) -> int:
        return max(100, int(self.config.simulator.judge_slates / (2 * self._visit_lengths.float().mean())))

    def _clicks(self, upto: Part) -> Tensor:
        sequences = self.dataset.sequences
        clicked = sequences.items[sequences.clicks & (self.dataset.parts <= upto)[sequences.row_steps]]
        return clicked.bincount(minlength=len(self.dataset.item_features))

    def _reranker(self, trained: TrainedAgent) -> RerankingPolicy:
        policy = RerankingPolicy.around(
            self.model, algo=trained.algo, agent=trained.settings, layout=Layout.of(self.simulator)
        )
        policy.agent.load_state_dict(trained.weights)
        return policy


def _ranking_score(model: UserModel, held_out: HeldOut, agent: Agent) -> float:
    policy = RerankingPolicy.around(
        model, algo=agent.name, agent=agent.config.model_dump(), layout=agent.layout
    )
    policy.agent.load_state_dict(agent.state_dict())
    return float(next(iter(held_out.score(policy).values())).mean())
