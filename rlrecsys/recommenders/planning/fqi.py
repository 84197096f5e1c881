"""Fitted Q iteration for a user's lifetime value, from the log alone (Ernst et al., JMLR 2005).

Q(s, a) is what a user earns from a step that shows item a until they never come back. Both the maximum
in the target and the policy keep to the items that the log most often shows after the user's last ones.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from rlrecsys.agents.shipped import FittedPolicy, PolicySpec
from rlrecsys.core.observation import NO_ITEM, Observation, Slates
from rlrecsys.core.policy import top_slates
from rlrecsys.core.progress import Progress
from rlrecsys.core.seeding import at_most, derive_seed, generator_for
from rlrecsys.core.sequences import ranges
from rlrecsys.core.settings import Settings
from rlrecsys.data.splits import Part, leave_known
from rlrecsys.recommenders.planning.histories import MEMORY, LoggedHistories, item_means, recent_items
from rlrecsys.recommenders.planning.regressors import Forest, Linear
from rlrecsys.recommenders.planning.table import StateTable, keys_of
from rlrecsys.recommenders.scores import best_slates, in_tiers, resized

if TYPE_CHECKING:
    from rlrecsys.data.dataset import Dataset

ACTIONS = 5_000
"""Only this many of the commonest items are actions."""

RECENT, FADE = 5, 0.7
"""A state holds this many clicks, each weighing this much of the next."""

CATALOGUE_WIDTH, CONTEXT_WIDTH = 8, 32
PRIOR_SHOWINGS = 20
CHUNK = 2048


class FqiConfig(Settings):
    regressor: Literal["linear", "trees"] = "linear"
    gamma: float = Field(0.9, ge=0, le=1)
    rounds: PositiveInt = Field(10, description="round n looks n steps ahead")
    candidates: PositiveInt = Field(50, description="the supported items in a state")
    steps: PositiveInt = Field(50_000, description="a longer log is sampled down to this many steps")
    trees: PositiveInt = 50
    leaf: PositiveInt = Field(100, description="the fewest rows in a leaf")


@dataclass(frozen=True)
class Experience:
    """T steps, which showed P items between them."""

    shown: Tensor  # [P, F]: a state and an item shown in it
    steps: Tensor  # [P] long
    rewards: Tensor  # [T]
    next_pairs: Tensor  # [T, M, F]: the next state with each of its candidates
    supported: Tensor  # [T, M] bool: none is, after a user's last step


def fitted_q(regressor: Any, experience: Experience, gamma: float, rounds: int) -> Iterator[Any]:
    """The regressor after each round, fitted afresh to r + γ max Q(s′, a′) from Q = 0."""
    supported, best = experience.supported, torch.zeros_like(experience.rewards)
    following = experience.next_pairs[supported].numpy()
    for done in range(rounds):
        if done and len(following):
            values = torch.full(supported.shape, -torch.inf)
            values[supported] = torch.from_numpy(regressor.predict(following)).float()
            best = values.amax(1).where(supported.any(1), 0)
        targets = experience.rewards + gamma * best
        yield regressor.fit(experience.shown.numpy(), targets[experience.steps].numpy())


class Fqi(FittedPolicy[FqiConfig]):
    name = "fqi"
    config_class = FqiConfig
    memory = MEMORY
    popularity: Tensor  # [N]: each item's share of what was shown
    traits: Tensor  # [N, D]

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__(spec)
        self.table = StateTable()
        self.q = Linear() if self.config.regressor == "linear" else Forest()
        self.register_buffer("popularity", torch.zeros(0))
        self.register_buffer("traits", torch.zeros(0, 0))

    @classmethod
    def fit(cls, dataset: "Dataset", upto: Part, config: FqiConfig, seed: int, progress: Progress) -> Self:
        policy = cls.blank(len(dataset.item_features), config)
        log, seen = dataset.sequences, dataset.parts <= upto
        returns = (log.step_users.diff(append=torch.tensor([-1])) == 0) & seen.roll(-1)
        # A user who was last seen shortly before the log stops may yet come back.
        known = leave_known(replace(log, ends=~returns), seen, torch.inf, dataset.cut_in_time)
        policy._describe_items(dataset, upto, returns)
        steps = (known if known.any() else seen).nonzero()[:, 0]
        steps = at_most(steps, config.steps, generator_for(seed, "fqi"))
        experience = policy._experience(dataset, steps, returns[steps])
        regressor, rounds = new_regressor(config, seed), config.rounds if config.gamma else 1
        for done, _ in enumerate(fitted_q(regressor, experience, config.gamma, rounds), 1):
            progress(cls.name, done / rounds, f"{len(steps):,} steps")
        policy.q.take(regressor)
        return policy

    def _describe_items(self, dataset: "Dataset", upto: Part, returns: Tensor) -> None:
        log, histories, count = (
            dataset.sequences,
            LoggedHistories.of(dataset, upto),
            len(dataset.item_features),
        )
        rows = ((dataset.parts <= upto)[log.row_steps] & (log.items < ACTIONS)).nonzero()[:, 0]
        items, steps = log.items[rows], log.row_steps[rows]
        last = histories.windows(1, torch.searchsorted(histories.steps, steps), log.step_users[steps])
        self.table.count(keys_of(last), items, torch.ones(1))
        self.popularity = (items.bincount(minlength=count) / len(items))[:ACTIONS]
        measured = [
            item_means(items, log.clicks[rows], count),
            item_means(histories.items, histories.rewards, count),
            item_means(histories.items, returns[histories.steps], count),
        ]
        traits = torch.cat([torch.stack(measured, 1), _main_features(dataset.item_features)], 1)[:ACTIONS]
        traits = traits - self.popularity @ traits
        self.traits = traits / (self.popularity @ traits.square()).sqrt().clamp(min=1e-3)

    def _experience(self, dataset: "Dataset", steps: Tensor, returns: Tensor) -> Experience:
        log, items = dataset.sequences, len(self.traits)
        parts = []
        for first in range(0, len(steps), CHUNK):
            now, goes_on = steps[first : first + CHUNK], returns[first : first + CHUNK]
            owners, rows = ranges(log.row_offsets[now], log.row_offsets[now + 1])
            rewards = owners.bincount(log.rewards[rows]).float()
            owners, shown = (part[log.items[rows] < items] for part in (owners, log.items[rows]))
            states, support = self._states(dataset.observation_at(now, MEMORY, items))
            pairs = self._pairs(states[owners], shown, support[owners, shown])
            following = dataset.observation_at(now + goes_on, MEMORY, items)
            next_pairs, candidates, _ = self._candidates(following)
            parts.append((pairs, first + owners, rewards, next_pairs, (candidates >= 0) & goes_on[:, None]))
        return Experience(*map(torch.cat, zip(*parts, strict=True)))

    def _states(self, observation: Observation) -> tuple[Tensor, Tensor]:
        """The features of each state [B, F], and each item's share of what the log shows there [B, N]."""
        history = observation.history
        assert history is not None
        recent = recent_items(history, RECENT, len(self.traits))
        weights = FADE ** torch.arange(RECENT - 1, -1, -1) * (recent != NO_ITEM)
        taken = (weights[..., None] * self.traits[recent]).sum(1)
        faded = FADE ** torch.arange(history.items.shape[1] - 1, -1, -1)
        steps = history.shown.any(2)
        activity = [(faded * each).sum(1) for each in (steps, history.clicks.sum(2), history.rewards.sum(2))]
        counts = torch.stack([*activity, steps.sum(1).log1p()], 1)

        keys = keys_of(recent[..., None])
        weights[:, -1] = 1  # having clicked nothing yet is a state, too
        totals = self.table.totals_at(keys)
        own = weights * totals / (totals + PRIOR_SHOWINGS) / weights.sum(1, keepdim=True)
        support = self.table.mixture(keys, own, len(self.traits))
        support += (1 - own.sum(1, keepdim=True)).clamp(min=1e-6) * self.popularity
        return torch.cat([taken, counts, observation.context[:, :CONTEXT_WIDTH]], 1), support

    def _pairs(self, states: Tensor, items: Tensor, support: Tensor) -> Tensor:
        """Products let a linear Q prefer other items in other states."""
        traits, popularity = self.traits[items], self.popularity[items]
        usual = torch.stack([popularity, support / (popularity + 1e-9)], -1).add(1e-9).log()
        products = states[..., : traits.shape[-1]] * traits
        return torch.cat([states, traits, usual, products, traits[..., :1] * traits[..., 1:3]], -1)

    def _candidates(self, observation: Observation) -> tuple[Tensor, Tensor, Tensor]:
        """The features [B, M, F] of the supported items [B, M], and the support of all [B, N]."""
        states, support = self._states(observation)
        allowed = resized(observation.mask, len(self.traits)) & (support > 0)
        best = top_slates(support, allowed, min(self.config.candidates, len(self.traits)))
        states = states[:, None].expand(*best.choices.shape, -1)
        return self._pairs(states, best.choices, best.scores), best.choices, support

    def act(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        pairs, candidates, support = self._candidates(observation)
        rows, slots = (candidates != NO_ITEM).nonzero().T
        values = torch.full_like(support, torch.nan)
        values[rows, candidates[rows, slots]] = self.q(pairs[rows, slots])
        return best_slates(in_tiers(values, ~values.isnan(), support), observation.mask, k)


def _main_features(features: Tensor) -> Tensor:
    if features.shape[1] <= CATALOGUE_WIDTH:
        return features
    return features @ torch.linalg.eigh(features.T @ features).eigenvectors[:, -CATALOGUE_WIDTH:]


def new_regressor(config: FqiConfig, seed: int) -> Any:
    from sklearn.ensemble import ExtraTreesRegressor
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    if config.regressor == "linear":
        return make_pipeline(StandardScaler(), Ridge(alpha=10))
    return ExtraTreesRegressor(
        config.trees, min_samples_leaf=config.leaf, max_features=0.5, random_state=derive_seed(seed, "trees")
    )
