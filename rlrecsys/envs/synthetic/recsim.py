"""Batched equivalents of two RecSim environments (Ie et al. 2019, arXiv 1909.04847)."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import NO_ITEM, Observation
from rlrecsys.core.policy import Policy, uniform_like
from rlrecsys.core.settings import Settings
from rlrecsys.envs.rules import ScoreRule
from rlrecsys.envs.world import Response, World

TOPICS, BUDGET, LENGTH, SKIP_COST, QUALITY_BONUS = 20, 200.0, 4.0, 0.5, 0.9 / 3.4


class InterestEvolutionConfig(Settings):
    candidates: PositiveInt = 10
    slate_size: PositiveInt = 3


@dataclass
class Viewer(Batch):
    interests: Tensor  # [B, 20]
    topics: Tensor  # [B, C] long: this step's candidates
    totals: Tensor  # [B, 3]: time watched, time watched × quality, and slates skipped


class InterestEvolution(World[Viewer]):
    """Good videos give time back, and poor ones use it up.

    Candidates: fresh each step, with a uniform topic c and a hidden quality ~ N(μ(c), 0.1²).
    Start: interests u ~ U(−1, 1), and a hidden budget of 200.
    Choice: in proportion to 1 + u(c), with weight 2 for no click.
    Reward: the time watched, W = min(4, budget).
    Update: a click costs W (1 − quality × 0.9/3.4) and no click 0.5. The clicked topic's interest x
        moves by 0.3 (1 − |x|)(1 − x): up with probability (1 + x)/2, else down.
    End: when the budget is spent.
    Observation: the interests, the candidates' topics, and running totals of RecSim's own responses.
    """

    name = "interest-evolution"
    horizon = 1000
    reward_scale = LENGTH
    agent_settings: ClassVar = {"gamma": 0.995, "steps": 6_000_000}  # quality pays only when the budget ends
    mean_quality: Tensor

    def __init__(self, config: InterestEvolutionConfig) -> None:
        super().__init__()
        self.config, self.slate_size = config, config.slate_size
        self.register_buffer("mean_quality", torch.cat([torch.linspace(-3, 0, 14), torch.linspace(0, 3, 6)]))
        self.register_buffer("item_features", torch.eye(TOPICS))

    def start(self, users: int, generator: torch.Generator) -> Viewer:
        interests = 2 * torch.rand((users, TOPICS), generator=generator, device=self.device) - 1
        return Viewer(interests, self._draw_topics(users, generator), interests.new_zeros((users, 3)))

    def observe(self, state: Viewer) -> Observation:
        context = torch.cat([state.interests, state.totals / BUDGET], 1)
        interests = state.interests.gather(1, state.topics)[..., None]
        return Observation(
            torch.ones_like(state.topics, dtype=torch.bool), context, None, state.topics, interests
        )

    def step(self, state: Viewer, choices: Tensor, generator: torch.Generator) -> tuple[Viewer, Response]:
        topics = state.topics.gather(1, choices.clamp(min=0))
        bounds = ((1 + state.interests.gather(1, topics)) * (choices != NO_ITEM)).cumsum(1)
        luck, direction = uniform_like(state.totals[:, :2], generator).split(1, 1)
        slot = (bounds <= luck * (bounds[:, -1:] + 2)).sum(1, keepdim=True)
        clicks, clicked = slot == torch.arange(choices.shape[1], device=self.device), slot < choices.shape[1]
        topic = topics.gather(1, slot * clicked)

        noise = torch.randn(topic.shape, generator=generator, device=self.device)
        watched = self._budget(state.totals).clamp(max=LENGTH)[:, None] * clicked
        totals = state.totals + torch.cat(
            [watched, watched * (self.mean_quality[topic] + 0.1 * noise), ~clicked], 1
        )
        interest = state.interests.gather(1, topic)
        move = 0.3 * (1 - interest.abs()) * (1 - interest) * clicked
        interest = (interest + move.where(direction < (1 + interest) / 2, -move)).clamp(-1, 1)
        after = Viewer(
            state.interests.scatter(1, topic, interest), self._draw_topics(len(state), generator), totals
        )
        return after, Response.observed(topics, clicks, watched * clicks, self._budget(totals) <= 1e-4)

    def click_scores(self, observation: Observation) -> Tensor:
        assert observation.candidate_features is not None
        return (1 + observation.candidate_features[..., 0]).clamp(min=1e-6).log()

    def rules(self) -> dict[str, Policy]:
        return {
            "myopic": ScoreRule(self.click_scores),
            "true quality": ScoreRule(lambda seen: self.mean_quality[seen.candidates]),
            "interest × true quality": ScoreRule(
                lambda seen: self.click_scores(seen).exp() * self.mean_quality[seen.candidates]
            ),
        }

    def _budget(self, totals: Tensor) -> Tensor:
        return BUDGET - totals[:, 0] + QUALITY_BONUS * totals[:, 1] - SKIP_COST * totals[:, 2]

    def _draw_topics(self, users: int, generator: torch.Generator) -> Tensor:
        return torch.randint(TOPICS, (users, self.config.candidates), generator=generator, device=self.device)


class LongTermSatisfactionConfig(Settings):
    candidates: PositiveInt = 10
    steps: PositiveInt = 60
    sensitivity: float = 0.01


@dataclass
class SatisfactionUser(Batch):
    exposure: Tensor  # [B]
    steps: Tensor  # [B] long
    clickbait: Tensor  # [B, C]: this step's candidates


class LongTermSatisfaction(World[SatisfactionUser]):
    """Clickbait engages now and lowers satisfaction later. At RecSim's sensitivity, clickbait still wins.

    Candidates: fresh each step, with a clickbaitiness b ~ U(0, 1). The one shown is always consumed.
    Start: a hidden exposure z ~ U(−5/3, 5/3).
    Reward: exp(N((4 + b) σ(`sensitivity` × z), 1)).
    Update: z ← 0.7 z − 2 (b − 0.5) + N(0, 0.05²).
    End: after `steps` slates.
    Observation: each candidate's b, and nothing of the user.
    """

    name = "long-term-satisfaction"
    slate_size = 1
    reward_scale = 16.0

    def __init__(self, config: LongTermSatisfactionConfig) -> None:
        super().__init__()
        self.config, self.horizon = config, config.steps
        self.register_buffer("item_features", torch.ones((1, 1)))

    def start(self, users: int, generator: torch.Generator) -> SatisfactionUser:
        draws = torch.rand((users, 1 + self.config.candidates), generator=generator, device=self.device)
        return SatisfactionUser(
            (2 * draws[:, 0] - 1) * 5 / 3, torch.zeros_like(draws[:, 0], dtype=torch.long), draws[:, 1:]
        )

    def observe(self, state: SatisfactionUser) -> Observation:
        items = torch.zeros_like(state.clickbait, dtype=torch.long)
        return Observation(items == 0, state.clickbait[:, :0], None, items, state.clickbait[..., None])

    def step(
        self, state: SatisfactionUser, choices: Tensor, generator: torch.Generator
    ) -> tuple[SatisfactionUser, Response]:
        bait = state.clickbait.gather(1, choices)[:, 0]
        luck, drift = torch.randn((2, len(bait)), generator=generator, device=self.device)
        reward = ((4 + bait) * (self.config.sensitivity * state.exposure).sigmoid() + luck).exp()
        exposure = 0.7 * state.exposure - 2 * (bait - 0.5) + 0.05 * drift
        after = SatisfactionUser(exposure, state.steps + 1, uniform_like(state.clickbait, generator))
        return after, Response.observed(
            0 * choices, choices >= 0, reward[:, None], after.steps >= self.horizon
        )

    def click_scores(self, observation: Observation) -> Tensor:
        assert observation.candidate_features is not None
        return observation.candidate_features[..., 0]

    def rules(self) -> dict[str, Policy]:
        return {
            "most clickbait": ScoreRule(self.click_scores),
            "least clickbait": ScoreRule(lambda seen: -self.click_scores(seen)),
        }
