"""A page laid out as a grid, on which it matters where an item stands, and beside what."""

from dataclasses import dataclass

import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn.functional import one_hot

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import NO_ITEM, Observation, Slates
from rlrecsys.core.policy import Policy, top_slates, uniform_like, without
from rlrecsys.core.settings import Settings
from rlrecsys.envs.rules import ScoreRule
from rlrecsys.envs.world import Response, World


class GridConfig(Settings):
    items: PositiveInt = 48
    topics: int = Field(6, ge=2, multiple_of=2)
    rows: PositiveInt = 3
    columns: PositiveInt = 2
    horizon: PositiveInt = 40
    taste: float = Field(1.5, description="appeal added in the user's favourite topic")
    down: float = Field(0.85, gt=0, le=1, description="the share of attention that is left one row down")
    across: float = Field(0.6, gt=0, le=1, description="and one column to the right")
    sameness: float = Field(0.8, description="appeal lost for each neighbour of the same topic")
    pairing: float = Field(0.4, description="appeal added for each neighbour of the partner topic")
    catalogue_seed: int = 0


@dataclass
class Looker(Batch):
    tastes: Tensor  # [B, topics]


class Grid(World[Looker]):
    """Position and neighbour effects. A slate fills the grid row by row.

    Items: a topic and a pull ~ N(-1.5, 0.4²). Topics come in pairs of partners, like shirts and ties.
    Start: tastes ~ N(0, 0.3²), plus `taste` in one topic.
    Choice: each cell is looked at with chance `down`^row × `across`^column, and then clicked with log-odds
        pull + taste(topic) − `sameness` × like neighbours + `pairing` × partner neighbours.
        Neighbours share an edge.
    Reward: 1 a click.
    End: with chance 0.15 after a click, and 0.3 after none.
    Observation: the tastes.
    """

    name = "grid"
    topic: Tensor
    pull: Tensor
    attention: Tensor  # [K]
    adjacent: Tensor  # [K, K]
    influence: Tensor  # [topics, topics]

    def __init__(self, config: GridConfig) -> None:
        super().__init__()
        self.config, self.slate_size, self.horizon = config, config.rows * config.columns, config.horizon
        pull = 0.4 * torch.randn(config.items, generator=torch.Generator().manual_seed(config.catalogue_seed))
        self.register_buffer("topic", torch.arange(config.items) % config.topics)
        self.register_buffer("pull", pull - 1.5)
        self.register_buffer(
            "item_features", torch.cat([one_hot(self.topic, config.topics), pull[:, None]], 1)
        )
        cells = torch.cartesian_prod(torch.arange(config.rows), torch.arange(config.columns))
        self.register_buffer("attention", config.down ** cells[:, 0] * config.across ** cells[:, 1])
        self.register_buffer("adjacent", ((cells[:, None] - cells).abs().sum(2) == 1).float())
        same = torch.eye(config.topics)
        self.register_buffer(
            "influence", config.pairing * same[torch.arange(len(same)) ^ 1] - config.sameness * same
        )

    def start(self, users: int, generator: torch.Generator) -> Looker:
        topics = self.config.topics
        favourite = one_hot(torch.randint(topics, (users,), generator=generator, device=self.device), topics)
        noise = torch.randn(favourite.shape, generator=generator, device=self.device)
        return Looker(self.config.taste * favourite + 0.3 * noise)

    def observe(self, state: Looker) -> Observation:
        return self.whole_catalogue(state.tastes)

    def step(self, state: Looker, choices: Tensor, generator: torch.Generator) -> tuple[Looker, Response]:
        appeal = self.click_scores(self.observe(state)).gather(1, choices.clamp(min=0))
        clicks = uniform_like(appeal, generator) < self.click_chances(appeal, choices)
        left = uniform_like(appeal[:, 0], generator) < 0.3 - 0.15 * clicks.any(1)
        return state, Response.observed(choices, clicks, clicks.float(), left)

    def click_chances(self, appeal: Tensor, pages: Tensor) -> Tensor:
        """Of each cell of `pages` [..., K], whose items would have this `appeal` alone."""
        topics = one_hot(self.topic[pages], self.config.topics) * (pages != NO_ITEM)[..., None].float()
        company = ((self.adjacent @ topics @ self.influence) * topics).sum(-1)
        return self.attention * (appeal + company).sigmoid() * (pages != NO_ITEM)

    def click_scores(self, observation: Observation) -> Tensor:
        return observation.context[:, self.topic] + self.pull

    @property
    def item_groups(self) -> Tensor:
        return self.topic

    def rules(self) -> dict[str, Policy]:
        return {"true click-greedy": ScoreRule(self.click_scores), "true layout search": LayoutSearch(self)}


@dataclass(frozen=True)
class LayoutSearch:
    """Fills the cells from the most looked at down, then goes over them again, each time for most clicks."""

    world: Grid

    def act(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        world, items = self.world, observation.candidate_items
        appeal, page = world.click_scores(observation), items.new_full((len(items), k), NO_ITEM)
        for cell in 2 * world.attention.argsort(descending=True).tolist():
            page[:, cell] = NO_ITEM
            trials = page[:, None].repeat(1, items.shape[1], 1)
            trials[..., cell] = items
            clicks = world.click_chances(
                appeal.gather(1, trials.clamp(min=0).flatten(1)).view_as(trials), trials
            )
            page[:, cell] = top_slates(clicks.sum(2), without(observation.mask, page), 1).choices[:, 0]
        return Slates(page, torch.zeros_like(page, dtype=torch.float), (page != NO_ITEM).float())
