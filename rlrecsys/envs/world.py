"""The interface of all dynamics, written once and batched over users."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Generic, Self, TypeVar

import torch
from torch import Tensor, nn

from rlrecsys.core.batch import Batch
from rlrecsys.core.discovery import Named
from rlrecsys.core.observation import NO_ITEM, History, Observation
from rlrecsys.core.policy import MASKED, Policy, gumbel_like
from rlrecsys.envs.rules import ScoreRule

State = TypeVar("State", bound=Batch)
WORLDS: dict[str, type["World"]] = {}


@dataclass
class Response(Batch):
    """What users did with one slate each."""

    items: Tensor  # [B, K] long
    clicks: Tensor  # [B, K] bool
    rewards: Tensor  # [B, K] float
    left: Tensor  # [B] bool
    # A fitted model knows its own odds, and gives these two as expectations, which are less noisy.
    reward: Tensor  # [B] float: the slate's total
    stay: Tensor  # [B] float: the chance that the episode goes on
    gap: Tensor | None = None  # [B] float: days to the user's next visit, or 0 if this visit goes on
    chances: Tensor | None = None  # [B, K] float: of each click, where the world knows them

    @classmethod
    def observed(cls, items: Tensor, clicks: Tensor, rewards: Tensor, left: Tensor) -> "Response":
        """From a world that, like real users, shows only what happened."""
        return cls(items, clicks, rewards, left, rewards.sum(1), (~left).float())

    def realised(self) -> "Response":
        """With the reward that was paid in place of the expected one."""
        return replace(self, reward=self.rewards.sum(-1))

    def as_history(self, context: Tensor | None = None) -> History:
        positions = torch.arange(self.items.shape[1], device=self.items.device).expand_as(self.items)
        ends = self.left if self.gap is None else self.left | (self.gap > 0)
        return History(self.items, self.clicks, self.rewards, positions, ends, context)[:, None]


class World(nn.Module, Named, ABC, Generic[State]):
    """Users as pure functions of a state with one row each. Tensors are buffers, so `.to(device)` works."""

    _registry = WORLDS
    task: ClassVar[str] = "slate"
    slate_size: int
    pages: Mapping[str, int] = {}
    """In a chain, each kind of page and how many of the first choices it shows."""
    horizon: int
    """An episode still going after this many slates is cut off, which is not a leave."""
    several_clicks: bool = False
    """Whether one slate may get more than one."""
    days: float = 0
    """An episode holds a user's visits over so many days. At 0 it is one visit."""
    item_features: Tensor  # [N, D]
    reward_scale: float = 1.0
    """The size of a typical reward. Agents learn from rewards divided by it."""
    agent_settings: ClassVar[dict[str, float]] = {}
    """Defaults that suit training straight in this world, such as `gamma`."""

    @abstractmethod
    def start(self, users: int, generator: torch.Generator) -> State:
        """New visits."""

    @abstractmethod
    def observe(self, state: State) -> Observation:
        """What an agent trained in this world sees."""

    @abstractmethod
    def step(self, state: State, choices: Tensor, generator: torch.Generator) -> tuple[State, Response]:
        """Show each user the candidates numbered `choices` [B, K]."""

    def initial_history(self, state: State) -> History:
        """What the users of a fresh `start` did before this visit.

        Later steps record as many leading numbers of the context as this does. The rest is inner state.
        """
        return History.empty(len(state), self.device)

    def rules(self) -> dict[str, Policy]:
        """Simple policies that read this world's observations. The first is the myopic one."""
        return {}

    def click_scores(self, observation: Observation) -> Tensor:
        """The true appeal of each candidate [B, C], by which a simulated logging policy ranks."""
        return torch.zeros_like(observation.mask, dtype=torch.float)

    def logging_policy(self, noise: float) -> Policy:
        """What writes a simulated log: the likeliest clicks, sampled at the temperature `noise`."""
        return ScoreRule(self.click_scores, noise)

    def clock(self, state: State) -> Tensor | None:
        """Each user's time [B] in days, in a world where it matters."""
        return None

    def candidate_features(self, observation: Observation, items: Tensor) -> list[Tensor]:
        """What else the observation says about each of `items`, as tensors [B, C]."""
        return []

    @property
    def item_groups(self) -> Tensor:
        """Each item's topic or category [N]."""
        return torch.zeros(len(self.item_features), dtype=torch.long, device=self.device)

    def whole_catalogue(self, context: Tensor) -> Observation:
        """An observation in which every item is a candidate."""
        allowed = torch.ones((), dtype=torch.bool, device=self.device)
        return Observation(allowed.expand(len(context), len(self.item_features)), context)

    def to(self, device: torch.device | str) -> Self:  # type: ignore[override]
        """Attributes that are batches move too, in inner worlds as well."""
        for attributes in map(vars, self.modules()):
            attributes |= {
                name: value.to(device) for name, value in attributes.items() if isinstance(value, Batch)
            }
        return super().to(device)

    def on(self, device: torch.device | str) -> Self:
        """Itself, or a copy on another kind of device."""
        return self if torch.device(device).type == self.device.type else copy.deepcopy(self).to(device)

    @property
    def device(self) -> torch.device:
        return self.item_features.device


def choose_one(scores: Tensor, items: Tensor, generator: torch.Generator) -> Tensor:
    """Clicks [B, K] of users who pick from a softmax over the slate and no click, whose score is 0."""
    options = nn.functional.pad(scores.masked_fill(items == NO_ITEM, MASKED), (0, 1))
    picks = (options + gumbel_like(options, generator)).argmax(1, keepdim=True)
    return picks == torch.arange(scores.shape[1], device=scores.device)
