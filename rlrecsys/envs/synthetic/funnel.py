"""An entrance, item pages and a cart. What is best for a page alone is not best for the visit."""

from dataclasses import dataclass
from functools import partial

import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn.functional import one_hot

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import NO_ITEM, Observation
from rlrecsys.core.policy import Policy, uniform_like
from rlrecsys.core.settings import Settings
from rlrecsys.envs.chain_world import ChainWorld, draw_moves, remembered
from rlrecsys.envs.rules import ScoreRule
from rlrecsys.envs.world import Response, choose_one
from rlrecsys.models.chain.planning import Plan, plan

PAGES = ("entrance", "item", "cart")
RECENT = 4
NEVER = -30.0
# A row for each page, and a column for each next page and for leaving.
AFTER_SKIP = [[0.0, NEVER, NEVER, -1.0], [0.0, -0.5, NEVER, -0.7], [0.0, NEVER, -1.0, 0.0]]
AFTER_CLICK = [[0.0, 0.3, NEVER, -1.5], [-0.5, 0.0, -0.7, -1.5], [0.0, -0.5, -1.0, -0.3]]
LEADS_TO = [[0.0, 1.5, 0.0, 0.0], [0.0, 0.0, 1.5, 0.0], [0.0, 0.5, 0.0, 0.0]]
BUY_LOG_ODDS = [NEVER, -3.5, -0.5]


class FunnelConfig(Settings):
    items: PositiveInt = 60
    topics: int = Field(4, ge=1, le=32)
    slate_sizes: tuple[PositiveInt, PositiveInt, PositiveInt] = (4, 3, 2)
    horizon: PositiveInt = 100
    taste: float = Field(1.5, description="appeal added in the user's favourite topic")
    related: float = Field(0.7, description="appeal added past the entrance, in the topic last clicked")
    bait_share: float = Field(0.3, ge=0, le=1)
    temptation: float = Field(1.0, description="appeal added to bait")
    position_bias: float = Field(0.3, ge=0, description="appeal lost with each slot down")
    click_reward: float = 1.0
    price: float = Field(20.0, description="the median reward of a purchase")
    catalogue_seed: int = 0


@dataclass
class Browser(Batch):
    page: Tensor  # [B] long
    favourite: Tensor  # [B] long
    focus: Tensor  # [B] long: the topic last clicked, or the number of topics
    recent: Tensor  # [B, M] long


class Funnel(ChainWorld[Browser]):
    """Clicks pay a little anywhere, and purchases a lot in the cart.

    Items: a topic, a price, and on each page a pull ~ N(-2, 0.5²), a lead ~ N(0.3, 0.7²) and a quality
        ~ N(0, 0.7²). Bait has `temptation` more pull, 2 less lead and 1.5 less quality.
    Start: at the entrance, with a favourite topic.
    Choice: softmax over the slate and no click (score 0) of
        pull + `taste` × [favourite] + `related` × [topic last clicked] − `position_bias` × slot.
    Reward: `click_reward`, and the price with log-odds BUY_LOG_ODDS + quality.
    Next page or end: softmax of AFTER_SKIP, or of AFTER_CLICK + lead × LEADS_TO.
    Observation: the inner state. It is finite, so `optimum` is exact.
    """

    name = "funnel"
    topic: Tensor
    appeal: Tensor  # [P, favourite, focus, N]
    buying: Tensor  # [P, N]
    price: Tensor
    moves: Tensor  # [P, 1 + N, P + 1], with a skip first

    def __init__(self, config: FunnelConfig) -> None:
        super().__init__(dict(zip(PAGES, config.slate_sizes, strict=True)), config.horizon)
        self.config, self.reward_scale = config, abs(config.click_reward) + abs(config.price) / 10 or 1.0
        generator = torch.Generator().manual_seed(config.catalogue_seed)
        bait = torch.rand(config.items, generator=generator) < config.bait_share
        pull, lead, quality = torch.randn((3, len(PAGES), config.items), generator=generator)
        pull, lead = 0.5 * pull + config.temptation * bait, 0.3 + 0.7 * lead - 2 * bait
        quality, cost = 0.7 * quality - 1.5 * bait, 0.3 * torch.randn(config.items, generator=generator)
        self.register_buffer("topic", torch.arange(config.items) % config.topics)

        within = (self.topic == torch.arange(config.topics + 1)[:, None]).float()
        related = config.related * torch.tensor([0, 1, 1])[:, None, None, None] * within
        self.register_buffer("appeal", pull[:, None, None] - 2 + config.taste * within[:-1, None] + related)
        self.register_buffer("buying", (torch.tensor(BUY_LOG_ODDS)[:, None] + quality).sigmoid())
        self.register_buffer("price", config.price * cost.exp())
        clicked = torch.tensor(AFTER_CLICK)[:, None] + lead[..., None] * torch.tensor(LEADS_TO)[:, None]
        self.register_buffer("moves", torch.cat([torch.tensor(AFTER_SKIP)[:, None], clicked], 1))
        self.register_buffer("item_features", torch.cat([within[:-1], pull, lead, quality, cost[None]]).T)

    def start(self, users: int, generator: torch.Generator) -> Browser:
        favourite = torch.randint(self.config.topics, (users,), generator=generator, device=self.device)
        nothing = favourite.new_full((users, RECENT), NO_ITEM)
        return Browser(0 * favourite, favourite, torch.full_like(favourite, self.config.topics), nothing)

    def observe(self, state: Browser) -> Observation:
        topics = (one_hot(each, self.config.topics + 1) for each in (state.favourite, state.focus))
        return self.on_pages(state.page, state.recent, *topics)

    def step(self, state: Browser, choices: Tensor, generator: torch.Generator) -> tuple[Browser, Response]:
        items, page = self.shown(choices, state.page), state.page[:, None]
        scores = self.appeal[page, state.favourite[:, None], state.focus[:, None], items]
        slots = torch.arange(items.shape[1], device=self.device)
        clicks = choose_one(scores - self.config.position_bias * slots, items, generator)
        bought = uniform_like(scores, generator) < self.buying[page, items]
        rewards = clicks * (self.config.click_reward + bought * self.price[items])
        recent = remembered(state.recent, items, clicks)
        following, left = draw_moves(self.moves[state.page, 1 + recent[:, -1]], generator)
        focus = self.topic[recent[:, -1]].where(clicks.any(1), state.focus)
        response = Response.observed(items, clicks, rewards, left)
        return Browser(following, state.favourite, focus, recent), response

    def click_scores(self, observation: Observation) -> Tensor:
        return self._look_up(self.appeal, observation)

    @property
    def item_groups(self) -> Tensor:
        return self.topic

    def rules(self) -> dict[str, Policy]:
        tables = {
            "true click-greedy": self.appeal,
            "true reward-greedy": self.optimum(gamma=0).scores,
            "optimal": self.optimum().scores,
        }
        return {name: ScoreRule(partial(self._look_up, table)) for name, table in tables.items()}

    def optimum(self, gamma: float = 1.0) -> Plan:
        """Over the states [page, favourite, focus], without the time limit."""
        chances = self.moves.softmax(2)[..., :-1]
        rewards = self.config.click_reward + self.buying * self.price

        def backup(values: Tensor) -> tuple[Tensor, Tensor]:
            clicked = torch.einsum("pnq,qfn->pfn", chances[:, 1:], values[..., self.topic])
            skipped = torch.einsum("pq,qfc->pfc", chances[:, 0], values)
            return (rewards[:, None] + gamma * clicked)[:, :, None], gamma * skipped

        slots = torch.arange(self.slate_size, device=self.device)
        attention = (-self.config.position_bias * slots).exp() * (slots < self.sizes[:, None])
        return plan(self.appeal.exp(), attention[:, None, None], backup)

    def _look_up(self, table: Tensor, observation: Observation) -> Tensor:
        favourite, focus = observation.context[:, len(PAGES) :].unflatten(1, (2, -1)).argmax(2).T
        return table[observation.pages, favourite, focus]
