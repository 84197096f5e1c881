"""What an RL method brings: a config, a network that is a policy, and a loss."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Self, TypeVar

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from rlrecsys.core.batch import Batch
from rlrecsys.core.discovery import Named
from rlrecsys.core.observation import Observation, Slates
from rlrecsys.core.settings import Settings
from rlrecsys.envs.world import Response, World


class Layout(Settings):
    """The sizes of a world's observations and slates."""

    context_size: int
    candidates: int
    candidate_feature_size: int
    item_feature_size: int
    slate_size: int
    page_sizes: tuple[int, ...] = Field((), description="in a chain, each page's own slate size")
    hidden_size: int = 0
    several_clicks: bool = False

    @classmethod
    @torch.no_grad()
    def of(cls, world: World) -> Self:
        sample = world.observe(world.start(1, torch.Generator(world.device)))
        features = sample.candidate_features
        return cls(
            context_size=sample.context.shape[1],
            candidates=sample.mask.shape[1],
            candidate_feature_size=0 if features is None else features.shape[2],
            item_feature_size=world.item_features.shape[1],
            slate_size=world.slate_size,
            page_sizes=tuple(world.pages.values()),
            hidden_size=0 if sample.hidden is None else sample.hidden.shape[1],
            several_clicks=world.several_clicks,
        )


class AgentConfig(Settings):
    of_the_world: ClassVar[tuple[str, ...]] = ()
    """Settings that shape the world, which a sweep's trials share."""

    gamma: float = Field(0.95, ge=0, le=1)
    lr: float = Field(2e-3, ge=0)
    width: PositiveInt = 32
    steps: PositiveInt = Field(500_000, description="slates to simulate, at most")
    users: PositiveInt = Field(512, description="simulated side by side on each runner")
    fragment: PositiveInt = Field(8, description="slates shown to each user between updates")
    batch_size: PositiveInt = 512
    validations: PositiveInt = Field(10, description="spread evenly over the steps")
    patience: PositiveInt = Field(4, description="validations without a new best, after which training stops")
    reuse: PositiveFloat = Field(1.0, description="how often each step is learned from, on average")


class ReplayConfig(AgentConfig):
    """The settings of a method that learns from replay, with a target network."""

    capacity: PositiveInt = Field(60_000, description="steps kept for replay")
    tau: float = Field(0.05, gt=0, le=1, description="how far the target network follows, each update")
    prioritised: bool = Field(False, description="replay steps more often the larger their error")
    stratified: bool = Field(False, description="give each stratum of users its exact share of the replay")


@dataclass
class Transitions(Batch):
    """Experience, as [T, B] from a runner and as [n] in a loss. Rewards are in units of the world's scale."""

    observation: Observation
    slates: Slates
    response: Response
    next_observation: Observation  # the same visit's next observation, even where it ended
    done: Tensor  # bool: the next row is another visit, after a leave or the time limit
    targets: Tensor | None = None  # [n, ...] whatever `Agent.prepare` adds


Config = TypeVar("Config", bound=AgentConfig)
AGENTS: dict[str, type["Agent"]] = {}


class Agent(nn.Module, Named, ABC, Generic[Config]):
    """A policy that learns. Sampling, replay, target networks and checkpoints are done for it."""

    _registry = AGENTS
    task: ClassVar[str] = "slate"
    config_class: ClassVar[type[AgentConfig]]
    item_features: Tensor

    def __init__(self, config: Config, layout: Layout, item_features: Tensor) -> None:
        super().__init__()
        self.config, self.layout = config, layout
        # The world or the user model owns these, so they travel with neither weights nor checkpoints.
        self.register_buffer("item_features", item_features, persistent=False)

    @abstractmethod
    def act(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        """The best slates, for `k` up to `layout.slate_size`."""

    @abstractmethod
    def explore(self, observation: Observation, progress: float, generator: torch.Generator) -> Slates:
        """The slates to learn from, when the share `progress` of training is done."""

    @abstractmethod
    def loss(self, batch: Transitions, target: Any) -> Tensor:
        """One loss a row [n]. `target` is a slowly moving copy of this agent, if it has replay."""

    def prepare(self, fragment: Transitions) -> Transitions:
        """Add what the loss needs from whole trajectories [T, B], on the runner that sampled them."""
        return fragment

    def state_values(self, observation: Observation) -> Tensor | None:
        """V(s) [B], if the method learns it."""
        return None

    def later_values(self, observation: Observation, choices: Tensor) -> Tensor | None:
        """What a click on each slot is worth beyond its own reward [B, K], if the method ranks by that."""
        return None
