"""A shop with a fixed catalogue, in which the likeliest click is not the best thing to show."""

from dataclasses import dataclass

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import one_hot

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import Observation
from rlrecsys.core.policy import Policy, uniform_like
from rlrecsys.core.settings import Settings
from rlrecsys.envs.rules import ScoreRule
from rlrecsys.envs.world import Response, World, choose_one


class ShopConfig(Settings):
    items: PositiveInt = 200
    topics: int = Field(8, ge=2)
    slate_size: PositiveInt = 4
    horizon: PositiveInt = 60
    taste: float = Field(2.0, description="appeal added in the user's two favourite topics")
    bait_share: float = Field(0.25, ge=0, le=1)
    temptation: float = Field(1.0, description="appeal added to bait")
    position_bias: float = Field(0.3, description="appeal lost with each slot down")
    boredom: float = Field(0.5, description="appeal lost for each recent click in the topic")
    disappointment: float = Field(0.6, description="how strongly the mood moves the odds of leaving")
    impatience: float = Field(0.4, description="log-odds of leaving added by a slate with no click")
    leave_log_odds: float = -2.1
    price_spread: NonNegativeFloat = Field(0.0, description="deviation of the logarithm of a click's reward")
    catalogue_seed: int = 0


@dataclass
class Shopper(Batch):
    tastes: Tensor  # [B, topics]
    boredom: Tensor  # [B, topics]
    mood: Tensor  # [B]


class Shop(World[Shopper]):
    """Tastes, tempting but poor items, boredom, position bias and leaving.

    Items: a topic, a pull ~ N(-2.5, 0.4²) and a quality ~ N(0.3, 0.3²). Bait has `temptation` more
        pull and 1.3 less quality.
    Start: tastes ~ N(0, 0.3²), plus `taste` in two topics. No boredom, and a mood of 0.
    Choice: softmax over the slate and no click (score 0) of
        pull + taste(topic) − `boredom` × boredom(topic) − `position_bias` × slot.
    Reward: the clicked item's price, which is 1 unless `price_spread` is set.
    Update: boredom ← 0.7 boredom + 1 in the clicked topic; mood ← 0.7 mood + the clicked quality.
    End: with log-odds `leave_log_odds` − `disappointment` × mood + `impatience` × [no click].
    Observation: the inner state.
    """

    name = "shop"
    topic: Tensor
    pull: Tensor
    quality: Tensor
    price: Tensor

    def __init__(self, config: ShopConfig) -> None:
        super().__init__()
        self.config, self.slate_size, self.horizon = config, config.slate_size, config.horizon
        generator = torch.Generator().manual_seed(config.catalogue_seed)
        bait = torch.rand(config.items, generator=generator) < config.bait_share
        pull, quality, price = torch.randn((3, config.items), generator=generator)
        self.register_buffer("topic", torch.arange(config.items) % config.topics)
        self.register_buffer("pull", -2.5 + 0.4 * pull + config.temptation * bait)
        self.register_buffer("quality", 0.3 + 0.3 * quality - 1.3 * bait)
        self.register_buffer("price", (config.price_spread * price).exp())
        numbers = torch.stack([self.pull - self.pull.mean(), self.quality, self.price.log()], 1)
        self.register_buffer("item_features", torch.cat([one_hot(self.topic, config.topics), numbers], 1))

    def start(self, users: int, generator: torch.Generator) -> Shopper:
        shape = (users, self.config.topics)
        favourites = torch.rand(shape, generator=generator, device=self.device).topk(2).indices
        tastes = 0.3 * torch.randn(shape, generator=generator, device=self.device)
        tastes += torch.zeros_like(tastes).scatter(1, favourites, self.config.taste)
        return Shopper(tastes, torch.zeros_like(tastes), torch.zeros_like(tastes[:, 0]))

    def observe(self, state: Shopper) -> Observation:
        return self.whole_catalogue(torch.cat([state.tastes, state.boredom, state.mood[:, None]], 1))

    def step(self, state: Shopper, choices: Tensor, generator: torch.Generator) -> tuple[Shopper, Response]:
        config, topics = self.config, self.topic[choices]
        slots = torch.arange(choices.shape[1], device=self.device)
        scores = self._interest(state).gather(1, topics) + self.pull[choices] - config.position_bias * slots
        clicks = choose_one(scores, choices, generator)
        boredom = (0.7 * state.boredom).scatter_add(1, topics, clicks.float())
        mood = 0.7 * state.mood + (self.quality[choices] * clicks).sum(1)
        leave = config.leave_log_odds - config.disappointment * mood + config.impatience * ~clicks.any(1)
        left = uniform_like(leave, generator) < leave.sigmoid()
        response = Response.observed(choices, clicks, self.price[choices] * clicks, left)
        return Shopper(state.tastes, boredom, mood), response

    def click_scores(self, observation: Observation) -> Tensor:
        tastes, boredom, mood = observation.context.split(self.config.topics, 1)
        return self._interest(Shopper(tastes, boredom, mood)).index_select(1, self.topic) + self.pull

    @property
    def item_groups(self) -> Tensor:
        return self.topic

    def rules(self) -> dict[str, Policy]:
        return {"true click-greedy": ScoreRule(self.click_scores)} | {
            f"appeal + {weight} × quality": self._quality_rule(weight) for weight in (1, 2, 3, 5)
        }

    def _quality_rule(self, weight: float) -> Policy:
        return ScoreRule(lambda seen: self.click_scores(seen) + weight * self.quality + self.price.log())

    def _interest(self, state: Shopper) -> Tensor:
        return state.tastes - self.config.boredom * state.boredom
