"""A grocer whose customers sometimes shop for somebody else, so that part of each history is noise."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import NO_ITEM, Observation
from rlrecsys.core.policy import Policy, gumbel_like
from rlrecsys.core.settings import Settings
from rlrecsys.envs.rules import ScoreRule
from rlrecsys.envs.world import Response, World

WRAPPING = 0
"""The item that gives an errand away."""


class NoisyBasketsConfig(Settings):
    topics: int = Field(20, ge=2, le=1000)
    topic_size: int = Field(20, ge=10, le=1000, description="items; the k-th is 1/k as popular as the first")
    interests: PositiveInt = Field(3, description="topics that are drawn for each customer")
    loyalty: float = Field(1.0, ge=0, description="the spread of a customer's liking for single items")
    basket_size: int = Field(4, ge=1, le=10, description="items that customers buy for themselves")
    errand_chance: float = Field(0.3, ge=0, le=1, description="that a basket also holds an errand")
    errand_size: int = Field(6, ge=1, le=10, description="items, all of one topic that is drawn anew")
    wrapping_chance: float = Field(0.8, ge=0, le=1, description="that an errand comes with gift wrap")
    horizon: int = Field(8, ge=1, le=1000, description="baskets for each customer")
    slate_size: PositiveInt = 10


@dataclass
class Customers(Batch):
    tastes: Tensor  # [B, N] logits


@dataclass
class Baskets(Batch):
    items: Tensor  # [B, S] long, or NO_ITEM
    planted: Tensor  # [B, S] bool: bought for somebody else


class NoisyBaskets(World[Customers]):
    """What is bought does not depend on what is shown. A slate earns its recall of the basket."""

    name = "noisy-baskets"
    task = "basket"
    # Our own recommender discounts this noise by itself, and would leave the agents nothing to find.
    agent_settings: ClassVar[dict[str, Any]] = {"base": "r4ba-paper"}
    topics: Tensor
    appeal: Tensor

    def __init__(self, config: NoisyBasketsConfig) -> None:
        super().__init__()
        self.config, self.horizon, self.slate_size = config, config.horizon, config.slate_size
        places = torch.arange(-1, config.topics * config.topic_size)
        self.register_buffer("topics", places // config.topic_size)  # the wrapping's is -1
        self.register_buffer("appeal", -(places % config.topic_size + 1).log())
        self.register_buffer("item_features", (self.topics[:, None] == torch.arange(config.topics)).float())

    def start(self, users: int, generator: torch.Generator) -> Customers:
        liking = torch.randn((users, len(self.topics)), generator=generator, device=self.device)
        return Customers(self._within(users, self.config.interests, generator) + self.config.loyalty * liking)

    def observe(self, state: Customers) -> Observation:
        return self.whole_catalogue(state.tastes)

    def click_scores(self, observation: Observation) -> Tensor:
        return observation.context

    def rules(self) -> dict[str, Policy]:
        return {"true tastes": ScoreRule(self.click_scores)}

    def shop(self, state: Customers, generator: torch.Generator) -> Baskets:
        config, users = self.config, len(state)
        own = _drawn(state.tastes, config.basket_size, generator)
        errand = _drawn(self._within(users, 1, generator), config.errand_size, generator)
        luck = torch.rand((2, users, 1), generator=generator, device=self.device)
        wrapping = torch.where(luck[1] < config.wrapping_chance, WRAPPING, NO_ITEM)
        extra = torch.cat([errand, wrapping], 1)
        extra = extra.where(
            (luck[0] < config.errand_chance) & (extra[..., None] != own[:, None]).all(2), NO_ITEM
        )
        return Baskets(torch.cat([own, extra], 1), torch.cat([own == NO_ITEM, extra != NO_ITEM], 1))

    def step(
        self, state: Customers, choices: Tensor, generator: torch.Generator
    ) -> tuple[Customers, Response]:
        bought = self.shop(state, generator).items
        hits = (choices[..., None] == bought[:, None]).any(2) & (choices != NO_ITEM)
        shares = hits / (bought != NO_ITEM).sum(1, keepdim=True)
        return state, Response.observed(choices, hits, shares, left=torch.zeros_like(hits[:, 0]))

    def _within(self, users: int, count: int, generator: torch.Generator) -> Tensor:
        """Logits [B, N] of somebody who wants `count` topics."""
        wanted = torch.randint(self.config.topics, (users, count, 1), generator=generator, device=self.device)
        return self.appeal - 30 * (wanted != self.topics).all(1)


def _drawn(logits: Tensor, count: int, generator: torch.Generator) -> Tensor:
    return (logits + gumbel_like(logits, generator)).topk(count).indices
