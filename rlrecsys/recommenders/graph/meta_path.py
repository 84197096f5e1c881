"""Meta-path learning (after Liang, "DRprofiling", IEEE TKDE 2020).

A meta-path is a way to weigh the user's past items and then a sequence of relations. Its score for an item
is the chance that a random walk along it ends there: a product of row-normalised adjacency matrices.
An agent searches for good meta-paths, and the policy ranks by a mixture of those that it found.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Self

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor
from torch.nn.functional import normalize, pad

from rlrecsys.agents.shipped import PolicySpec
from rlrecsys.core.observation import NO_ITEM, Observation, Slates
from rlrecsys.core.policy import top_slates
from rlrecsys.core.progress import Progress
from rlrecsys.core.seeding import generator_for
from rlrecsys.data.splits import Part
from rlrecsys.models.descent import descend
from rlrecsys.recommenders.clicks import Clicks
from rlrecsys.recommenders.graph.base import GraphConfig, GraphPolicy, build_graph
from rlrecsys.recommenders.graph.search import MetaPath, MetaPathSearch
from rlrecsys.recommenders.histories import recency
from rlrecsys.recommenders.scores import best_slates

if TYPE_CHECKING:
    from rlrecsys.data.dataset import Dataset

CELLS, VALIDATED_CELLS = 2**22, 2**25
"""Users × nodes: walked at once, and in judging one meta-path."""
CUTOFF, TIE_BREAK = 10, 1e-12


class MetaPathConfig(GraphConfig):
    hops: PositiveInt = Field(3, le=6, description="relations in a meta-path, at most")
    rounds: NonNegativeInt = Field(6, description="of search, at most; 0 keeps to the experts' meta-paths")
    tries: PositiveInt = Field(12, description="meta-paths that the agent tries in a round")
    length_penalty: float = Field(0.005, ge=0, description="taken from recall@10 for each relation")
    kept: PositiveInt = Field(8, description="meta-paths in the final mixture, at most")


class MetaPaths(GraphPolicy[MetaPathConfig]):
    name = "meta-path"
    config_class = MetaPathConfig
    table: Tensor  # [P, 1 + hops]: the meta-paths, padded with NO_ITEM
    shares: Tensor  # [P]
    popularity: Tensor  # [N]

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__(spec)
        self.register_buffer("table", torch.zeros(0, dtype=torch.long))
        self.register_buffer("shares", torch.zeros(0))
        self.register_buffer("popularity", torch.zeros(0))

    @classmethod
    def fit(
        cls, dataset: "Dataset", upto: Part, config: MetaPathConfig, seed: int, progress: Progress
    ) -> Self:
        """Meta-paths are judged on validation clicks, which are no part of the graph that they walk."""
        generator = generator_for(seed, "meta-path")
        policy = cls._with_graph(dataset, Part.TRAIN, config)
        clicks = Clicks.among(dataset, dataset.parts == Part.VALIDATION)
        validator = _Validator(
            policy, clicks.at_most(min(2000, max(200, VALIDATED_CELLS // policy.graph.nodes)), generator)
        )
        search = MetaPathSearch(policy.graph, config.hops, validator.reward)
        for number in range(config.rounds):
            progress("meta-paths", number / config.rounds, f"{len(search.base)} found")
            if not search.play_round(config.tries, generator):
                break
        progress("meta-paths", 1, "")
        policy.shares, best = validator.mixture(search.base).topk(min(config.kept, len(search.base)))
        padded = [(*path, *[NO_ITEM] * config.hops)[: 1 + config.hops] for path in search.base]
        policy.table = torch.tensor(padded)[best]
        return policy if upto == Part.TRAIN else policy.refit(dataset, upto, seed, progress)

    def refit(self, dataset: "Dataset", everything: Part, seed: int, progress: Progress) -> Self:
        policy = self._with_graph(dataset, everything, self.config)
        policy.table, policy.shares = self.table, self.shares
        return policy

    @classmethod
    def _with_graph(cls, dataset: "Dataset", upto: Part, config: MetaPathConfig) -> Self:
        policy = cls.on(build_graph(dataset, upto, config), config)
        policy.popularity = normalize(1.0 + dataset.clicks(upto), p=1, dim=0)
        return policy

    @cached_property
    def meta_paths(self) -> list[MetaPath]:
        return [tuple(row[row != NO_ITEM].tolist()) for row in self.table]

    def masses(self, past: Tensor, path: MetaPath) -> list[Tensor]:
        """Where the walks are before the first relation and after each [nodes, B]. They end on the items."""
        graph, (decay, *relations) = self.graph, path
        masses = [
            torch.zeros(graph.items, len(past)).scatter_add(0, past.clamp(min=0).T, recency(past)[:, decay].T)
        ]
        for hop, relation in enumerate(relations, 1):
            masses.append(
                graph.spread(masses[-1], relation, graph.nodes if hop < len(relations) else graph.items)
            )
        return masses

    def chances(self, past: Tensor, path: MetaPath) -> Tensor:
        """Of ending on each item [B, N]."""
        return torch.cat([self.masses(part, path)[-1].T for part in self._chunks(past)])

    def act(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        past, mask = self.past(observation), observation.mask
        parts = zip(self.shares, self.meta_paths, strict=True)
        scores = sum((share * self.chances(past, path) for share, path in parts), TIE_BREAK * self.popularity)
        return best_slates(scores, mask, k)

    def paths(self, observation: Observation, items: Tensor) -> tuple[Tensor, Sequence[str]]:
        """Along the meta-path that gives an item most, back through the edges that bring the most."""
        parts = zip(self._chunks(self.past(observation)), self._chunks(items), strict=True)
        return torch.cat([self._traced(past, wanted) for past, wanted in parts]), self.graph.names

    def _traced(self, past: Tensor, items: Tensor) -> Tensor:
        graph = self.graph
        paths, most = torch.full((*items.shape, 1 + 2 * self.config.hops), NO_ITEM), torch.zeros(items.shape)
        known = (items != NO_ITEM) & (items < graph.items)
        for share, path in zip(self.shares, self.meta_paths, strict=True):
            masses = self.masses(past, path)
            given = share * masses[-1].T.gather(1, items * known) * known
            users, slots = (given > most).nonzero(as_tuple=True)
            most, walked = most.maximum(given), [items[users, slots]]
            for relation, mass in zip(path[:0:-1], masses[-2::-1], strict=True):
                owners, edges = graph.edges_into(walked[0], relation)
                heads = graph.heads[edges]
                brought = mass[heads.clamp(max=len(mass) - 1), users[owners]] * (heads < len(mass))
                order = (brought * graph.weights[edges]).argsort(descending=True, stable=True)
                ranks = torch.zeros_like(users).scatter_reduce(
                    0, owners[order], torch.arange(len(order)), "amin", include_self=False
                )
                walked = [heads[order[ranks]], torch.full_like(users, graph.nodes + relation), *walked]
            paths[users, slots] = pad(
                torch.stack(walked, 1), (0, paths.shape[2] - len(walked)), value=NO_ITEM
            )
        return paths

    def _chunks(self, rows: Tensor) -> Sequence[Tensor]:
        return rows.split(max(1, CELLS // self.graph.nodes))


class _Validator:
    """Scores meta-paths on held-out clicks."""

    def __init__(self, policy: MetaPaths, clicks: Clicks) -> None:
        seen = clicks.observation(policy.memory)
        self.policy = policy
        self.past = policy.past(seen)
        self.mask = seen.mask
        self.taken = clicks.items[:, None]
        self.evidence: dict[MetaPath, Tensor] = {}

    def reward(self, path: MetaPath) -> float:
        """Recall less a penalty for length."""
        chances = self.policy.chances(self.past, path) * self.mask
        self.evidence[path] = self._evidence(chances)
        hits = (top_slates(chances, chances > 0, CUTOFF).choices == self.taken).sum()
        return float(hits) / max(1, len(chances)) - self.policy.config.length_penalty * (len(path) - 1)

    def mixture(self, paths: Sequence[MetaPath]) -> Tensor:
        """The shares under which the clicks are likeliest. Popularity takes those that no path explains."""
        background = self._evidence(self.policy.popularity * self.mask)
        evidence = torch.stack([*(self.evidence[path] for path in paths), background], 2)
        logits = torch.nn.Parameter(torch.zeros(len(paths) + 1))

        def loss() -> Tensor:
            taken, allowed = (evidence @ logits.softmax(0)).clamp(min=1e-12).log()
            return (allowed - taken).sum()

        descend([logits], loss, updates=200, lr=0.2)
        return logits.detach()[:-1].softmax(0)

    def _evidence(self, chances: Tensor) -> Tensor:
        """The chance of the item taken, and of any allowed item [2, B]."""
        return torch.stack([chances.gather(1, self.taken)[:, 0], chances.sum(1)])
