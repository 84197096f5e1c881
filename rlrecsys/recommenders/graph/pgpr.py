"""Policy-guided path reasoning (Xian et al., SIGIR 2019, arXiv 1906.05237).

Translational embeddings give f(u, i). An agent walks from the user, and earns max(0, f(u, i) / max_j f(u, j))
on the item where it ends; it learns by REINFORCE with a value baseline. A beam search then finds the
candidates, and f ranks them. Unlike in the paper, the user's embedding is read from their history.
"""

from collections.abc import Iterator, Sequence
from math import prod
from typing import TYPE_CHECKING, Self

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator
from torch import Tensor, nn

from rlrecsys.agents.nn.layers import at
from rlrecsys.agents.shipped import PolicySpec
from rlrecsys.core.observation import NO_ITEM, Observation, Slates
from rlrecsys.core.policy import MASKED, gumbel_like
from rlrecsys.core.progress import Progress
from rlrecsys.core.seeding import generator_for, seeded
from rlrecsys.data.splits import Part
from rlrecsys.models.descent import descend
from rlrecsys.recommenders.clicks import Clicks
from rlrecsys.recommenders.graph.base import GraphConfig, GraphPolicy, build_graph
from rlrecsys.recommenders.graph.walker import STAY, Offers, Walker, Walks
from rlrecsys.recommenders.scores import best_slates
from rlrecsys.recommenders.taste import BATCH, TRACKED_ITEMS, Taste, updates_for

if TYPE_CHECKING:
    from rlrecsys.data.dataset import Dataset

MAX_WALKS, CELLS = 10_000, 2**22
REACHED = 100
"""What a path adds to an item's score, so that items without one come last."""


class PGPRConfig(GraphConfig):
    # Trained walks meet at a few favourites, so only a wide last hop finds paths for a whole list.
    beam: tuple[PositiveInt, ...] = Field(
        (10, 5, 40), min_length=2, description="how many ways on, at each hop"
    )
    actions: PositiveInt = Field(100, le=1000, description="edges on offer at a node")
    width: PositiveInt = 48
    epochs: PositiveFloat = Field(4, description="of the embeddings, over the clicks")
    walks: NonNegativeInt = Field(1, description="to learn from, for each click")
    entropy: float = Field(0.02, ge=0, description="the weight of the entropy bonus")
    action_dropout: float = Field(0.5, ge=0, lt=1)
    path_weight: float = Field(0.3, ge=0, description="of an item's log-chance of being reached, beside f")

    @field_validator("beam")
    @classmethod
    def _bounded(cls, beam: tuple[int, ...]) -> tuple[int, ...]:
        if prod(beam) > MAX_WALKS:
            raise ValueError(f"the widths may multiply to at most {MAX_WALKS:,}.")
        return beam


class PGPR(GraphPolicy[PGPRConfig]):
    name = "pgpr"
    config_class = PGPRConfig

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__(spec)
        self.taste = Taste(self.graph.nodes, self.config.width)
        self.walker = Walker(self.config.width, self.graph.relation_count, len(self.config.beam))

    @classmethod
    def fit(cls, dataset: "Dataset", upto: Part, config: PGPRConfig, seed: int, progress: Progress) -> Self:
        clicks, generator = Clicks.among(dataset, dataset.parts <= upto), generator_for(seed, "pgpr")
        with seeded(seed, "pgpr weights"):
            progress("pgpr", 0, "embedding the graph")
            policy = cls.on(build_graph(dataset, upto, config), config)
            policy._embed(clicks, generator)
            progress("pgpr", 0.5, "walking")
            policy.eval()._train_walker(clicks, generator)
        progress("pgpr", 1, "")
        return policy

    def loss(self, observation: Observation, generator: torch.Generator) -> Tensor:
        config, past = self.config, self.past(observation)
        with torch.no_grad():
            users = self.taste.user(past)
            liking = self.taste.scores(users, observation.mask.shape[1])
            liking -= liking.mean(1, keepdim=True)
            scale = (liking * observation.mask).amax(1, keepdim=True).clamp(min=1e-6)
        walks, values, entropy = Walks.at_users(len(past)), [], torch.zeros(())
        for hop in range(len(config.beam)):
            offers = self._offers(walks, past, observation.mask, hop)
            dropped = torch.rand(offers.weights.shape, generator=generator) < config.action_dropout
            offers.weights = offers.weights * ~(dropped & (offers.relations != STAY))
            log_chances, value = self.walker(self.taste, users, walks, offers)
            picks = (log_chances + gumbel_like(log_chances, generator)).argmax(2, keepdim=True)
            entropy = entropy - (log_chances.exp() * log_chances).sum(2).mean()
            values.append((value, log_chances.gather(2, picks)[..., 0], walks.alive))
            walks = walks.extended(offers, log_chances, picks)
        reward = walks.alive * (liking.gather(1, self._ends(walks)) / scale).clamp(min=0)
        baselines, chosen, alive = map(torch.stack, zip(*values, strict=True))
        advantages = (reward - baselines) * (alive & (chosen > MASKED / 2))
        return (advantages.square() - advantages.detach() * chosen).sum(0).mean() - config.entropy * entropy

    def search(self, past: Tensor, mask: Tensor) -> Walks:
        """The likeliest ways on at each hop, from `past` [B, T] to the items of `mask`."""
        users, walks = self.taste.user(past), Walks.at_users(len(past))
        for hop, width in enumerate(self.config.beam):
            offers = self._offers(walks, past, mask, hop)
            log_chances = self.walker(self.taste, users, walks, offers)[0]
            walks = walks.extended(offers, log_chances, log_chances.topk(min(width, log_chances.shape[2]))[1])
        return walks

    @torch.no_grad()
    def act(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        past, mask = self.past(observation), observation.mask
        walks = Walks.concatenate(list(self._searches(past, mask)))
        liking = self.taste.scores(self.taste.user(past), self.graph.items)
        chances = walks.alive * walks.log_chances.clamp(min=-30).exp()
        reach = torch.zeros_like(liking).scatter_add(1, self._ends(walks), chances)
        scores = liking + (REACHED + self.config.path_weight * reach.log()).clamp(min=1).where(reach > 0, 0)
        return best_slates(scores, mask, k)

    @torch.no_grad()
    def paths(self, observation: Observation, items: Tensor) -> tuple[Tensor, Sequence[str]]:
        """The likeliest walk to each item."""
        walks = Walks.concatenate(list(self._searches(self.past(observation), observation.mask)))
        arrives = walks.nodes[:, None, :, -1] == items[..., None]
        picks = walks.log_chances[:, None].where(arrives, MASKED).argmax(2)
        best = walks.map(lambda tensor: at(tensor, picks))
        moved = (best.relations != STAY)[..., None]
        steps = torch.stack([self.graph.nodes + best.relations, best.nodes], 3).where(moved, NO_ITEM)
        path = torch.cat([best.nodes[..., :1], steps.flatten(2)], 2)
        found = best.alive & (best.nodes[..., -1] == items)
        return path.where(found[..., None], NO_ITEM), self.graph.names

    def _embed(self, clicks: Clicks, generator: torch.Generator) -> None:
        """By the next click, and by f(h, r, t) = (e_h + r) · e_t + b_t on the graph's edges."""
        graph, taste = self.graph, self.taste
        shifts = nn.Parameter(torch.zeros(graph.relation_count, self.config.width))
        none_barred = torch.zeros((BATCH // 4, 0), dtype=torch.bool)

        def loss() -> Tensor:
            batch = clicks.drawn(BATCH, generator)
            seen = batch.observation(self.memory, TRACKED_ITEMS)
            edges = torch.randint(len(graph.heads), (len(none_barred),), generator=generator)
            queries = taste.vectors[graph.heads[edges]] + shifts[graph.relations[edges]]
            of_graph = taste.loss(queries, graph.tails[edges], graph.nodes, none_barred)
            of_clicks = taste.loss(taste.user(self.past(seen)), batch.items, graph.items, ~seen.mask)
            return of_clicks + of_graph / 4

        taste.start_from(clicks.counts)
        descend([*taste.parameters(), shifts], loss, updates_for(len(clicks), self.config.epochs), 1e-2, 0.1)

    def _train_walker(self, clicks: Clicks, generator: torch.Generator) -> None:
        """On walks that end among the commonest items. It has no weights of any item's own."""

        def loss() -> Tensor:
            seen = clicks.drawn(BATCH, generator).observation(self.memory, TRACKED_ITEMS)
            return self.loss(seen, generator)

        if self.config.walks:
            descend(self.walker.parameters(), loss, updates_for(len(clicks), self.config.walks), lr=1e-2)

    def _offers(self, walks: Walks, past: Tensor, mask: Tensor, hop: int) -> Offers:
        if not hop:
            return Offers.first(past)
        return Offers.after(
            walks, self.graph, self.config.actions, mask, last=hop + 1 == len(self.config.beam)
        )

    def _searches(self, past: Tensor, mask: Tensor) -> Iterator[Walks]:
        config = self.config
        size = max(1, CELLS // (prod(config.beam[:-1]) * config.actions * config.width))
        return map(self.search, past.split(size), mask.split(size))

    def _ends(self, walks: Walks) -> Tensor:
        return walks.nodes[..., -1] * walks.alive
