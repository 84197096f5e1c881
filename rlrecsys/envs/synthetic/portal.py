"""A site of any number of pages, whose links and items are drawn at random."""

from dataclasses import dataclass
from functools import partial

import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import NO_ITEM, Observation
from rlrecsys.core.policy import Policy, uniform_like
from rlrecsys.core.settings import Settings
from rlrecsys.envs.chain_world import ChainWorld, draw_moves, remembered
from rlrecsys.envs.rules import ScoreRule
from rlrecsys.envs.world import Response, choose_one
from rlrecsys.models.chain.planning import plan

RECENT, TASTES = 4, 4


class PortalConfig(Settings):
    items: PositiveInt = 300
    slate_sizes: tuple[PositiveInt, ...] = Field((6, 4, 5, 3, 1), min_length=2, max_length=32)
    horizon: PositiveInt = 40
    stocked: float = Field(0.5, gt=0, le=1, description="the share of items that each page may show")
    taste: float = Field(1.0, description="the deviation of what a user's taste adds to appeal")
    trust: float = Field(0.5, description="how strongly trust moves the odds of buying and of staying")
    nuisance: float = Field(0.15, description="the deviation of what showing an item adds to leaving")
    several_clicks: bool = False
    purchase: float = Field(10.0, description="its reward, beside 1 for the click")
    catalogue_seed: int = 0


@dataclass
class PortalUser(Batch):
    page: Tensor  # [B] long
    taste: Tensor  # [B, TASTES]
    trust: Tensor  # [B]
    recent: Tensor  # [B, M] long


class Portal(ChainWorld[PortalUser]):
    """Unlike the funnel: tastes are continuous, pages stock their own items, and clicks have a memory.

    Items: a direction, an honesty ~ N(0, 1) and a nuisance. On each page, a pull ~ N(-2.3, 0.6²) −
        0.3 honesty, a quality ~ N(0, 1), and ~ N(0, 1) for each next page and for leaving.
    Start: on the first page, with a taste ~ N(0, `taste`²) and no trust.
    Choice: by pull + taste · direction, seen with weight 1 / √slot. One click, or each slot on its own.
    Reward: 1 a click, and `purchase` with log-odds quality + half the match + `trust` × trust + the page's,
        which rises from −5 to −1.
    Update: trust ← 0.8 trust + the clicked honesty.
    Next page: a click tends onwards, a skip backwards, and a purchase to the first page. Leaving grows with
        the slate's nuisance, and falls with trust.
    Observation: the inner state.
    """

    name = "portal"
    stock: Tensor  # [P, N] bool
    direction: Tensor
    honesty: Tensor
    nuisance: Tensor
    pull: Tensor  # [P, N]
    quality: Tensor  # [P, N]
    moves: Tensor  # [P, 1 + N, P + 1], with a skip first
    after_purchase: Tensor  # [P + 1]
    attention: Tensor  # [P, K]

    def __init__(self, config: PortalConfig) -> None:
        super().__init__({f"page {n + 1}": size for n, size in enumerate(config.slate_sizes)}, config.horizon)
        self.config, self.reward_scale = config, 1 + abs(config.purchase) / 5
        generator = torch.Generator().manual_seed(config.catalogue_seed)
        normal, pages, items = partial(torch.randn, generator=generator), len(self.pages), config.items
        self.register_buffer("stock", torch.rand((pages, items), generator=generator) < config.stocked)
        self.register_buffer("direction", normalize(normal(items, TASTES)))
        self.register_buffer("honesty", normal(items))
        self.register_buffer("nuisance", config.nuisance * normal(items))
        self.register_buffer("pull", -2.3 + 0.6 * normal(pages, items) - 0.3 * self.honesty)
        self.register_buffer("quality", torch.linspace(-5, -1, pages)[:, None] + normal(pages, items))

        ahead = torch.arange(pages) - torch.arange(pages)[:, None]
        skipped, clicked = (
            torch.cat([(-1.2 * (ahead - aim).abs()).log_softmax(1), torch.full((pages, 1), leave)], 1)
            for aim, leave in ((-0.5, -1.2), (0.7, -2.0))
        )
        leads = normal(pages, items, pages + 1)
        self.register_buffer("moves", torch.cat([skipped[:, None], clicked[:, None] + leads], 1))
        self.register_buffer("after_purchase", 3.0 * one_hot(torch.tensor(0), pages + 1))
        self.after_purchase[-1] = 1.5
        slots = torch.arange(self.slate_size)
        self.register_buffer("attention", (slots + 1).rsqrt() * (slots < self.sizes[:, None]))
        traits = [self.honesty[:, None], self.nuisance[:, None], self.pull.T + 2.3, self.quality.T / 3]
        self.register_buffer("item_features", torch.cat([self.direction, *traits, *leads], 1))

    def start(self, users: int, generator: torch.Generator) -> PortalUser:
        taste = self.config.taste * torch.randn((users, TASTES), generator=generator, device=self.device)
        nothing = torch.full((users, RECENT), NO_ITEM, device=self.device)
        return PortalUser(0 * nothing[:, 0], taste, 0 * taste[:, 0], nothing)

    def observe(self, state: PortalUser) -> Observation:
        seen = self.on_pages(state.page, state.recent, state.taste, state.trust[:, None])
        seen.mask = self.stock[state.page]
        return seen

    def step(
        self, state: PortalUser, choices: Tensor, generator: torch.Generator
    ) -> tuple[PortalUser, Response]:
        config, items, page = self.config, self.shown(choices, state.page), state.page[:, None]
        match = (self.direction[items] * state.taste[:, None]).sum(2)
        appeal, attention = self.pull[page, items] + match, self.attention[state.page] * (items != NO_ITEM)
        if config.several_clicks:
            clicks = uniform_like(appeal, generator) < attention * appeal.sigmoid()
        else:
            clicks = choose_one(appeal + attention.log(), items, generator)
        buying = self.quality[page, items] + match / 2 + config.trust * state.trust[:, None]
        bought = clicks & (uniform_like(buying, generator) < buying.sigmoid())
        trust = 0.8 * state.trust + (self.honesty[items] * clicks).sum(1)

        recent = remembered(state.recent, items, clicks)
        moves = self.moves[state.page, 1 + recent[:, -1]] + bought.any(1, keepdim=True) * self.after_purchase
        moves[:, -1] += (self.nuisance[items] * (items != NO_ITEM)).sum(1) - config.trust / 2 * trust
        following, left = draw_moves(moves, generator)
        response = Response.observed(items, clicks, clicks + config.purchase * bought, left)
        return PortalUser(following, state.taste, trust, recent), response

    def click_scores(self, observation: Observation) -> Tensor:
        return self.pull[observation.pages] + self._matches(observation)

    def rules(self) -> dict[str, Policy]:
        """The planners know each user's taste and trust, and value pages by dynamic programming."""
        rules = {"true click-greedy": ScoreRule(self.click_scores)}
        for trust, weight in ((0, 0), (1, 0.1), (2, 0.2), (2, 0.4), (4, 0.2)):
            rules[f"planner at trust {trust}, {weight} × honesty"] = self._planner(trust, weight)
        return dict(rules)

    def _planner(self, usual_trust: float, weight: float) -> ScoreRule:
        """Plans as if trust stayed as usual, and gives honesty the `weight` of the visit's value."""
        config, moves = self.config, self.moves.clone()
        moves[..., -1] -= config.trust / 2 * usual_trust
        plain, after_purchase = moves.softmax(2), (moves[:, 1:] + self.after_purchase).softmax(2)

        def worths(values: Tensor, pages: Tensor, eagerness: Tensor | float) -> Tensor:
            buying = (self.quality[pages] + eagerness).sigmoid()
            later = (plain[:, 1:, :-1] @ values)[pages], (after_purchase[..., :-1] @ values)[pages]
            return 1 + config.purchase * buying + torch.lerp(*later, buying)

        def backup(values: Tensor) -> tuple[Tensor, Tensor]:
            every_page = torch.arange(len(values), device=self.device)
            return worths(values, every_page, config.trust * usual_trust), plain[:, 0, :-1] @ values

        values = plan(self.pull.exp() * self.stock, self.attention, backup).values

        def item_scores(seen: Observation) -> Tensor:
            assert seen.pages is not None
            usual = values[seen.pages, None]
            worth = worths(values, seen.pages, self._matches(seen) / 2 + config.trust * seen.context[:, -1:])
            gain = worth + usual * (weight * self.honesty - 1)
            return self.click_scores(seen).exp() * gain - 0.3 * usual * self.nuisance

        return ScoreRule(item_scores)

    def _matches(self, observation: Observation) -> Tensor:
        return observation.context[:, len(self.pages) : -1] @ self.direction.T
