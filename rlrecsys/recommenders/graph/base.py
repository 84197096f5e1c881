"""What the graph methods share: their settings, and the graph of a log and of what is known of its items."""

from typing import TYPE_CHECKING, Self, TypeVar

import numpy as np
import torch
from pydantic import Field, PositiveInt, field_validator, model_validator
from torch import Tensor

from rlrecsys.agents.shipped import FittedPolicy, PolicySpec
from rlrecsys.core.errors import InputError
from rlrecsys.core.observation import Observation
from rlrecsys.core.settings import Settings
from rlrecsys.data.splits import Part
from rlrecsys.recommenders.classic.neighbours import ItemNeighbours, NeighboursConfig
from rlrecsys.recommenders.classic.sparse import Matrix, sparse, strongest
from rlrecsys.recommenders.clicks import Clicks
from rlrecsys.recommenders.graph.graph import Graph
from rlrecsys.recommenders.histories import latest_items

if TYPE_CHECKING:
    from rlrecsys.data.dataset import Dataset

LOGGED = ("taken with", "followed by")
"""The relations between items that stand in for the log's users."""
FOLLOWING = 10
"""How many later clicks follow a click."""


class GraphConfig(Settings):
    triples: str | None = Field(None, description="a file of head, relation, tail")
    links: str | None = Field(None, description="a file of item, entity, where the triples use other ids")
    neighbours: int = Field(50, ge=0, le=1000, description="edges an item, in each relation of the log")
    memory: PositiveInt = Field(50, le=1000, description="how many past steps are read")

    @field_validator("triples", "links", mode="before")
    @classmethod
    def _path_as_text(cls, path: object) -> str | None:
        return None if path is None else str(path)

    @model_validator(mode="after")
    def _links_need_triples(self) -> Self:
        if self.links is not None and self.triples is None:
            raise ValueError("links name the items among triples. Give agent.triples too.")
        return self


Config = TypeVar("Config", bound=GraphConfig)


class GraphPolicy(FittedPolicy[Config]):
    """Walks begin at the items of a history, so they need no knowledge of the user."""

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__(spec)
        self.graph = Graph(**spec.facts)

    @classmethod
    def on(cls, graph: Graph, config: Config) -> Self:
        policy = cls.blank(graph.items, config, **graph.sizes)
        policy.graph = graph
        return policy

    @property
    def memory(self) -> int:
        return self.config.memory

    def past(self, observation: Observation) -> Tensor:
        assert observation.history is not None
        return latest_items(observation.history.last(self.memory), self.memory, self.graph.items)


def build_graph(dataset: "Dataset", upto: Part, config: GraphConfig) -> Graph:
    """Later parts of the log leave no trace in it. Only the edges depend on `upto`, never the numbering."""
    from rlrecsys.data.features.knowledge import knowledge

    facts, nodes = knowledge(dataset, config.triples, config.links)
    relations, kinds = np.unique(facts["relation"].to_numpy(), return_inverse=True)
    known = np.stack([facts["head"].to_numpy(), len(LOGGED) + kinds, facts["tail"].to_numpy()], 1)
    clicks = Clicks.among(dataset, dataset.parts <= upto)
    counts = clicks.counts.numpy()
    # A genre leads to its better known films more often.
    edges, weights = [known], [np.sqrt(1 + np.pad(counts, (0, len(nodes) - len(counts))))[known[:, 2]]]
    for relation, matrix in enumerate(_logged(clicks, upto, config.neighbours) if config.neighbours else ()):
        entries = matrix.tocoo()
        edges.append(np.stack([entries.row, np.full(entries.nnz, relation), entries.col], 1))
        weights.append(entries.data)
    if not sum(map(len, edges)):
        raise InputError(
            "the graph has no edges. Give --items or agent.triples, or a log with longer histories."
        )
    joined = (
        torch.from_numpy(np.concatenate(edges).astype(np.int64)),
        torch.from_numpy(np.concatenate(weights)),
    )
    return Graph.of(*joined, len(counts), nodes, [*LOGGED, *relations])


def _logged(clicks: Clicks, upto: Part, neighbours: int) -> tuple[Matrix, Matrix]:
    together = ItemNeighbours.learned(clicks.dataset, upto, NeighboursConfig(neighbours=neighbours), seed=0)
    items, steps, counts = clicks.items.numpy(), clicks.steps.numpy(), clicks.counts.numpy()
    users, shape = clicks.dataset.sequences.step_users.numpy()[steps], (len(counts), len(counts))
    following = sparse(shape)
    for lag in range(1, FOLLOWING + 1):
        first, then = slice(None, -lag), slice(lag, None)
        pairs = (users[first] == users[then]) & (steps[first] < steps[then]) & (items[first] != items[then])
        heads, tails = items[first][pairs], items[then][pairs]
        following += sparse((1 / np.sqrt(lag * counts[tails]), (heads, tails)), shape=shape)
    return sparse(together.similarities.matrix.T), strongest(following, neighbours)
