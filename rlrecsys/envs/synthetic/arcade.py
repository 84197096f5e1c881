"""Games or radio stations: play time, tastes that drift, items that arrive, and plays that fail."""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import normalize, pad

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import NO_ITEM, Observation, Slates
from rlrecsys.core.policy import Policy, top_slates, uniform_like, without
from rlrecsys.core.settings import Settings
from rlrecsys.envs.learned.list_reward import ListReward, Window
from rlrecsys.envs.rules import ScoreRule
from rlrecsys.envs.world import Response, World, choose_one

DIMENSIONS, TASTE, POSITION_BIAS, MINUTES = 6, 3.0, 0.2, 5.0


class ArcadeConfig(Settings):
    items: PositiveInt = 200
    genres: PositiveInt = 10
    slate_size: PositiveInt = 4
    horizon: PositiveInt = 20
    last: PositiveInt = Field(10, description="N: the played items that an agent sees")
    drift: NonNegativeFloat = Field(0.1, description="deviation of the taste's step, after each list")
    arriving: float = Field(0.3, ge=0, le=1, description="the share of items that come out during a visit")
    broken: float = Field(0.05, ge=0, lt=1, description="the chance that an item will not play for a user")
    cap: PositiveFloat = Field(20, description="minutes; about the 95th percentile of click-greedy's plays")
    reward: ListReward = ListReward()
    catalogue_seed: int = 0


@dataclass
class Player(Batch):
    taste: Tensor  # [B, 6] of unit length
    played: Tensor  # [B, N] long, newest first
    day: Tensor  # [B] long: lists shown so far
    broken: Tensor  # [B, items] bool
    failed: Tensor  # [B, items] bool: found to be broken


class Arcade(World[Player]):
    """Each list stays up for a window of looks, and is paid by `ListReward`. The taste is hidden.

    Items: a unit direction x near that of their genre, a hook h ~ N(0, 0.5²) and, independent of it, a
        depth d ~ N(0, 0.5²). The share `arriving` come out on a day drawn evenly from the visit.
    Start: a unit taste t in a random direction, and nothing played.
    A look: softmax over the list and no play (score 0) of 3 t · x + h − 3 − 0.2 × slot. A play lasts an
        exponential time of mean 5 exp(d + 0.5 t · x) minutes. A broken item fails instead, and is withdrawn.
    Update: a play joins the last N. After each list, t takes a Gaussian step and is scaled back to 1.
    End: only at the horizon.
    Observation: the directions of the last N played items, after a guess at the taste made from them.
    """

    name = "arcade"
    agent_settings: ClassVar = {"gamma": 0.75}
    genre: Tensor
    directions: Tensor
    hooks: Tensor
    depths: Tensor
    release: Tensor

    def __init__(self, config: ArcadeConfig) -> None:
        super().__init__()
        self.config, self.slate_size, self.horizon = config, config.slate_size, config.horizon
        self.window = Window(config.reward, config.cap)
        self.reward_scale = self.window.scale(MINUTES)
        generator, items = torch.Generator().manual_seed(config.catalogue_seed), config.items
        centres = normalize(torch.randn((config.genres, DIMENSIONS), generator=generator))
        scatter, hooks, depths = torch.randn((items, DIMENSIONS + 2), generator=generator).split([6, 1, 1], 1)
        late, day = torch.rand((2, items), generator=generator)
        self.register_buffer("genre", torch.arange(items) % config.genres)
        self.register_buffer("directions", normalize(centres[self.genre] + 0.3 * scatter))
        self.register_buffer("hooks", 0.5 * hooks[:, 0])
        self.register_buffer("depths", 0.5 * depths[:, 0])
        self.register_buffer("release", (day * config.horizon).long() * (late < config.arriving))
        self.register_buffer("item_features", torch.cat([self.directions, 0.5 * hooks, 0.5 * depths], 1))

    def start(self, users: int, generator: torch.Generator) -> Player:
        taste = normalize(torch.randn((users, DIMENSIONS), generator=generator, device=self.device))
        played = torch.full((users, self.config.last), NO_ITEM, device=self.device)
        broken = uniform_like(self.hooks.expand(users, -1), generator) < self.config.broken
        return Player(taste, played, torch.zeros_like(played[:, 0]), broken, torch.zeros_like(broken))

    def observe(self, state: Player) -> Observation:
        played = pad(self.directions, (0, 0, 0, 1))[state.played]
        guess = played.sum(1) / (2 + (state.played != NO_ITEM).sum(1, keepdim=True))
        mask = (self.release <= state.day[:, None]) & ~state.failed
        return Observation(mask, torch.cat([guess, played.flatten(1)], 1))

    def step(self, state: Player, choices: Tensor, generator: torch.Generator) -> tuple[Player, Response]:
        state, response = self.window.gather(self, self.look, state, choices, generator)
        wander = torch.randn(state.taste.shape, generator=generator, device=self.device)
        taste = normalize(state.taste + self.config.drift * wander)
        return replace(state, taste=taste, day=state.day + 1), response

    def look(self, state: Player, items: Tensor, generator: torch.Generator) -> tuple[Player, Response]:
        appeal, minutes = self.appeal_and_minutes(state.taste, items)
        tried, safe = choose_one(appeal, items, generator), items.clamp(min=0)
        failed = tried & state.broken.gather(1, safe)
        clicks = tried & ~failed
        minutes = -minutes * (-uniform_like(minutes, generator)).log1p() * clicks
        newest = (safe * clicks).sum(1, keepdim=True)
        played = torch.cat([newest, state.played[:, :-1]], 1).where(clicks.any(1, keepdim=True), state.played)
        after = replace(state, played=played, failed=state.failed.scatter_add(1, safe, failed))
        stays = torch.zeros_like(clicks[:, 0])
        return after, Response.observed(items.where(~failed, NO_ITEM), clicks, minutes, stays)

    def appeal_and_minutes(self, taste: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        """The score of each slot of `items` [..., K], and the mean length of its play."""
        fit = (self.directions[items] * taste[..., None, :]).sum(-1)
        slots = torch.arange(items.shape[-1], device=self.device)
        appeal = TASTE * (fit - 1) + self.hooks[items] - POSITION_BIAS * slots
        return appeal, MINUTES * (self.depths[items] + 0.5 * fit).exp()

    def click_scores(self, observation: Observation) -> Tensor:
        """By the guess at the taste."""
        return TASTE * (observation.context[:, :DIMENSIONS] @ self.directions.T - 1) + self.hooks

    @property
    def item_groups(self) -> Tensor:
        return self.genre

    def rules(self) -> dict[str, Policy]:
        return {
            "click-greedy": ScoreRule(self.click_scores),
            "popular": ScoreRule(lambda seen: self.hooks),  # all tastes are equally likely
            "deep and varied, best last": VariedRule(self),
        }


@dataclass(frozen=True)
class VariedRule:
    """Knows what pays here: long plays, variety that finds the taste, and an order that evens the clicks."""

    world: Arcade

    def act(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        world, mask, slots = self.world, observation.mask, []
        scores = 1.5 * world.click_scores(observation) - 0.5 * world.hooks + 0.4 * world.depths
        for _ in range(k):
            slots.append(top_slates(scores, mask, 1))
            mask = without(mask, slots[-1].choices)
            scores = scores - 0.6 * world.directions[slots[-1].choices[:, 0]] @ world.directions.T
        slates = Slates.stack(slots[::-1]).map(lambda tensor: tensor[..., 0].T)
        filled_first = (slates.choices == NO_ITEM).argsort(dim=1, stable=True)
        return slates.map(lambda tensor: tensor.gather(1, filled_first))
