"""A batched equivalent of SARDINE (Deffayet et al. 2024, arXiv 2311.16586)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn.functional import embedding, normalize, one_hot, pad

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import NO_ITEM, Observation, Slates
from rlrecsys.core.policy import Policy, top_slates, uniform_like
from rlrecsys.core.settings import Settings
from rlrecsys.envs.rules import ScoreRule
from rlrecsys.envs.world import Response, World

TOPICS, LOG_SIZE, WINDOW, BORED_FOR = 10, 10, 5, 5
ACTIVE_TOPIC_ODDS = (0.2150, 0.2508, 0.2007)
"""Binomial(10, 0.4) at 3, 4 and 5."""


class SardineConfig(Settings):
    """The defaults are SlateTopK-Bored."""

    items: PositiveInt = 1000
    slate_size: PositiveInt = 10
    steps: PositiveInt = 100
    sharpness: float = 100.0
    threshold: float = 0.65
    examination: float = Field(0.85, description="multiplies the chance of a click at each slot down")
    inertia: float = Field(1.0, description="the share of the taste that outlasts a step with a click")
    boredom_clicks: PositiveInt = 5
    drift: Literal["uniform", "clicked"] = Field("uniform", description="SARDINE's code drifts to uniform")
    embeddings: str | None = Field(None, description="a .npy catalogue, such as SARDINE's own")
    catalogue_seed: int = 0


@dataclass
class Listener(Batch):
    taste: Tensor  # [B, 10]
    recent: Tensor  # [B, 10] float: clicks in each topic, among those that still count
    timers: Tensor  # [B, 10] int8: steps of boredom left; 0 when not bored
    log_topics: Tensor  # [B, 10] long: the newest clicks, newest first
    log_steps: Tensor  # [B, 10] long
    steps: Tensor  # [B] long


class Sardine(World[Listener]):
    """Too many clicks in one topic bore the user of everything.

    Items: unit vectors over 2 or 3 of 10 topics. The largest entry is the main topic.
    Start: a unit taste u over 3 to 5 topics; then one unrewarded slate of random items.
    Clicks: slot j independently, with chance `examination`^j σ(`sharpness` (⟨item, v⟩ − `threshold`)).
    Reward: the number of clicks.
    Update: a topic with `boredom_clicks` among the newest 10 clicks of the last 5 slates bores the user
        for 5 slates, during which v = 0; otherwise v = u.
    End: after `steps` slates.
    Observation: SARDINE's full state, which is v, each topic's recent clicks, and its timer.
    """

    name = "sardine"
    several_clicks = True
    vectors: Tensor
    main_topic: Tensor

    def __init__(self, config: SardineConfig) -> None:
        super().__init__()
        self.config, self.slate_size, self.horizon = config, config.slate_size, config.steps
        if config.embeddings:
            vectors = torch.from_numpy(np.load(config.embeddings)).float()
        else:
            generator = torch.Generator().manual_seed(config.catalogue_seed)
            vectors = _sparse_unit_vectors(
                torch.randint(2, 4, (config.items,), generator=generator), generator
            )
        self.register_buffer("vectors", vectors)
        self.register_buffer("main_topic", vectors.argmax(1))
        self.register_buffer("item_features", torch.cat([vectors, one_hot(self.main_topic, TOPICS)], 1))

    def start(self, users: int, generator: torch.Generator) -> Listener:
        odds = torch.tensor(ACTIVE_TOPIC_ODDS, device=self.device)
        taste = _sparse_unit_vectors(3 + odds.multinomial(users, True, generator=generator), generator)
        log = torch.zeros((users, LOG_SIZE), dtype=torch.long, device=self.device)
        blank = Listener(taste, 0 * taste, log.char(), log, log - 2 * WINDOW, log[:, 0])
        warm_up = torch.randint(
            len(self.vectors), (users, self.slate_size), generator=generator, device=self.device
        )
        return self.step(blank, warm_up, generator)[0]

    def observe(self, state: Listener) -> Observation:
        recent = (state.recent / self.config.boredom_clicks).clamp(max=1)
        timers = state.timers.where(state.timers > 0, BORED_FOR) / BORED_FOR
        return self.whole_catalogue(torch.cat([self._effective_taste(state), recent, timers], 1))

    def step(self, state: Listener, choices: Tensor, generator: torch.Generator) -> tuple[Listener, Response]:
        config, items = self.config, choices.clamp(min=0)
        vectors = embedding(items, self.vectors)
        relevance = torch.linalg.vecdot(vectors, self._effective_taste(state)[:, None])
        examined = config.examination ** torch.arange(choices.shape[1], device=self.device)
        logits = (config.sharpness * (relevance - config.threshold)).clamp(min=-30)
        clicks = (uniform_like(logits, generator) < examined * logits.sigmoid()) & (choices != NO_ITEM)

        counts = clicks.cumsum(1)
        log_topics, log_steps = self._logged(state, self.main_topic[items], clicks, counts)
        counted = (log_steps > state.steps[:, None] - WINDOW).float()
        recent = torch.zeros_like(state.taste).scatter_add_(1, log_topics, counted)
        timers = (state.timers - 1).clamp(min=0)
        timers = timers + BORED_FOR * ((timers == 0) & (recent >= config.boredom_clicks)).char()

        taste, total = state.taste, counts[:, -1:]
        if config.inertia < 1:
            pull = (vectors * clicks[..., None]).sum(1) / total.clamp(min=1)
            pull = pull.mean(1, keepdim=True) if config.drift == "uniform" else pull
            taste = normalize(config.inertia * taste + (1 - config.inertia) * pull)
        after = Listener(taste, recent, timers, log_topics, log_steps, state.steps + 1)
        return after, Response.observed(choices, clicks, clicks.float(), state.steps >= self.horizon)

    def click_scores(self, observation: Observation) -> Tensor:
        """Relevance above the threshold, in tenths, which is near the scale of other worlds' log-odds."""
        return 10 * (observation.context[:, :TOPICS] @ self.vectors.T - self.config.threshold)

    def candidate_features(self, observation: Observation, items: Tensor) -> list[Tensor]:
        return [self.config.boredom_clicks * observation.context.gather(1, TOPICS + self.main_topic[items])]

    @property
    def item_groups(self) -> Tensor:
        return self.main_topic

    def rules(self) -> dict[str, Policy]:
        return {"greedy": ScoreRule(self.click_scores), "quota": QuotaRule(self)}

    def _effective_taste(self, state: Listener) -> Tensor:
        return state.taste * (state.timers.amax(1, keepdim=True) == 0)

    def _logged(
        self, state: Listener, topics: Tensor, clicks: Tensor, counts: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The click log with this slate's clicks in front. An extra column swallows what is not kept."""
        total = counts[:, -1:]
        older = torch.arange(LOG_SIZE, device=self.device) - total
        places = (total - counts).clamp(max=LOG_SIZE).where(clicks, LOG_SIZE)
        kept_topics = pad(state.log_topics.gather(1, older.clamp(min=0)), (0, 1))
        steps = state.log_steps.gather(1, older.clamp(min=0)).where(older >= 0, state.steps[:, None])
        return kept_topics.scatter_(1, places, topics)[:, :LOG_SIZE], steps


@dataclass(frozen=True)
class QuotaRule:
    """Down the greedy ranking, passing over a topic that one more click could make boring."""

    world: Sardine

    def act(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        world, limit = self.world, self.world.config.boredom_clicks
        depth = min(400, len(world.vectors))
        ranking = top_slates(world.click_scores(observation), observation.mask, depth).choices
        topics = world.main_topic[ranking]
        place_in_topic = one_hot(topics, TOPICS).cumsum(1).gather(2, topics[..., None])[..., 0]
        recent = (observation.context[:, TOPICS : 2 * TOPICS] * limit).round().gather(1, topics)
        order = (recent + place_in_topic < limit).float() - torch.arange(depth, device=world.device) / 1000
        slates = top_slates(order, ranking != NO_ITEM, k)
        return Slates(ranking.gather(1, slates.choices), slates.scores, slates.propensities)


def _sparse_unit_vectors(active: Tensor, generator: torch.Generator) -> Tensor:
    """Rows with `active` topics each, drawn without replacement and weighted U(0, 1)."""
    order, weights = torch.rand((2, len(active), TOPICS), generator=generator, device=active.device)
    return normalize(weights * (order.argsort(1) < active[:, None]))
