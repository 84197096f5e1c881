"""A news feed whose dynamics the user model cannot express exactly."""

from dataclasses import dataclass

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn.functional import normalize

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import NO_ITEM, Observation
from rlrecsys.core.policy import Policy, uniform_like
from rlrecsys.core.settings import Settings
from rlrecsys.envs.rules import ScoreRule
from rlrecsys.envs.world import Response, World

DIMENSIONS = 6


class FeedConfig(Settings):
    items: PositiveInt = 400
    slate_size: PositiveInt = 5
    horizon: PositiveInt = 40
    catalogue_seed: int = 0


@dataclass
class Scroller(Batch):
    taste: Tensor  # [B, 6]
    wear: Tensor  # [B, 6]
    trust: Tensor  # [B]


class Feed(World[Scroller]):
    """No topics, a reader who scans from the top, wear from being shown, and trust that runs out.

    Items: a unit direction x, and a hook h ~ U(0, 1).
    Start: a taste of length 2.5 in a random direction, no wear, and trust ~ U(1, 3).
    Choice: each slot in turn is taken with chance σ((taste − wear) · x + 2.5 h − 3.5), which ends the
        scan. After a skip, the scan goes on with chance 0.8.
    Reward: minutes read, (1.25 − 0.5 h) × U(0.5, 1.5).
    Update: wear ← 0.8 wear + 0.15 × the mean direction shown. A click adds 0.5 − 1.4 h to trust, up to
        3, and a slate without one takes 0.15.
    End: when trust is below 0, or else with chance 0.04.
    Observation: the inner state.
    """

    name = "feed"
    directions: Tensor
    hooks: Tensor

    def __init__(self, config: FeedConfig) -> None:
        super().__init__()
        self.slate_size, self.horizon = config.slate_size, config.horizon
        generator = torch.Generator().manual_seed(config.catalogue_seed)
        self.register_buffer(
            "directions", normalize(torch.randn((config.items, DIMENSIONS), generator=generator))
        )
        self.register_buffer("hooks", torch.rand(config.items, generator=generator))
        self.register_buffer("item_features", torch.cat([self.directions, self.hooks[:, None]], 1))

    def start(self, users: int, generator: torch.Generator) -> Scroller:
        taste = 2.5 * normalize(torch.randn((users, DIMENSIONS), generator=generator, device=self.device))
        return Scroller(taste, torch.zeros_like(taste), 1 + 2 * uniform_like(taste[:, 0], generator))

    def observe(self, state: Scroller) -> Observation:
        return self.whole_catalogue(
            torch.cat([state.taste - state.wear, state.wear, state.trust[:, None]], 1)
        )

    def step(self, state: Scroller, choices: Tensor, generator: torch.Generator) -> tuple[Scroller, Response]:
        shown, hooks = self.directions[choices], self.hooks[choices]
        scores = (shown @ (state.taste - state.wear)[..., None])[..., 0] + 2.5 * hooks - 3.5
        wanted = (uniform_like(scores, generator) < scores.sigmoid()) & (choices != NO_ITEM)
        patience, pace, luck = uniform_like(state.taste[:, :3], generator).split(1, 1)
        reached = patience < 0.8 ** torch.arange(choices.shape[1], device=self.device)
        clicks = wanted & reached & (wanted.cumsum(1) == 1)
        trust = (state.trust + ((0.5 - 1.4 * hooks) * clicks).sum(1) - 0.15 * ~clicks.any(1)).clamp(max=3)
        after = Scroller(state.taste, 0.8 * state.wear + 0.15 * shown.mean(1), trust)
        minutes = (1.25 - 0.5 * hooks) * (0.5 + pace) * clicks
        return after, Response.observed(choices, clicks, minutes, (trust < 0) | (luck[:, 0] < 0.04))

    def click_scores(self, observation: Observation) -> Tensor:
        return observation.context[:, :DIMENSIONS] @ self.directions.T + 2.5 * self.hooks - 3.5

    def rules(self) -> dict[str, Policy]:
        return {"true click-greedy": ScoreRule(self.click_scores)} | {
            f"hooks up to {limit}": self._capped_rule(limit) for limit in (0.3, 0.4, 0.5, 0.6)
        }

    def _capped_rule(self, limit: float) -> Policy:
        return ScoreRule(lambda seen: self.click_scores(seen) - 100 * (self.hooks > limit))
