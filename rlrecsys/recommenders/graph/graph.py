"""A weighted graph of typed edges, as tensors that are saved with a policy."""

import json
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from rlrecsys.core.sequences import ranges


class Graph(nn.Module):
    """The first `items` nodes are the items. No node is a user, so no path can show one.

    Edges are in order of relation and then of tail. A node's weights in one relation sum to 1.
    """

    heads: Tensor
    relations: Tensor
    tails: Tensor
    weights: Tensor
    labels: Tensor

    def __init__(self, item_count: int, nodes: int, relation_count: int) -> None:
        super().__init__()
        self.items, self.nodes, self.relation_count = item_count, nodes, relation_count
        for name in ("heads", "relations", "tails"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.long))
        self.register_buffer("weights", torch.zeros(0))
        self.register_buffer("labels", torch.zeros(0, dtype=torch.uint8))

    @classmethod
    def of(
        cls, edges: Tensor, weights: Tensor, items: int, nodes: Sequence[str], relations: Sequence[str]
    ) -> "Graph":
        """From distinct `edges` [E, 3] of head, relation and tail."""
        graph = cls(items, len(nodes), len(relations))
        order = (edges[:, 1] * graph.nodes + edges[:, 2]).argsort(stable=True)
        graph.heads, graph.relations, graph.tails = edges[order].T.contiguous()
        groups = (graph.heads * len(relations) + graph.relations).unique(return_inverse=True)[1]
        weights = weights[order].float()
        graph.weights = weights / torch.zeros_like(weights).index_add(0, groups, weights)[groups]
        graph.labels = torch.frombuffer(
            bytearray(json.dumps([*nodes, *relations]), "ascii"), dtype=torch.uint8
        )
        return graph

    @property
    def sizes(self) -> dict[str, int]:
        return {"item_count": self.items, "nodes": self.nodes, "relation_count": self.relation_count}

    @cached_property
    def names(self) -> list[str]:
        """Of the nodes, and then of the relations."""
        return json.loads(self.labels.numpy().tobytes())

    def spread(self, mass: Tensor, relation: int, nodes: int) -> Tensor:
        """One step of a random walk from `mass` [≤ nodes, B], as it reaches the first `nodes` [nodes, B]."""
        offsets = torch.searchsorted(self._keys, relation * self.nodes + torch.arange(nodes + 1))
        edges = slice(int(offsets[0]), int(offsets[-1]))
        heads, weights = self.heads[edges], self.weights[edges]
        return embedding_bag(
            heads.clamp(max=len(mass) - 1),
            mass,
            offsets[:-1] - offsets[0],
            mode="sum",
            per_sample_weights=weights * (heads < len(mass)),
        )

    def edges_into(self, tails: Tensor, relation: int) -> tuple[Tensor, Tensor]:
        """For each edge of `relation` into one of `tails` [M]: which of them, and its number."""
        keys = relation * self.nodes + tails
        return ranges(torch.searchsorted(self._keys, keys), torch.searchsorted(self._keys, keys + 1))

    def edges_from(self, heads: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Up to `count` edges out of each of `heads` [..., count], and which are real.

        Relations take turns, each giving its heaviest edge first, so that none crowds out another.
        """
        order, offsets = self._by_head
        places = offsets[heads, None] + torch.arange(count)
        return order[places.clamp(max=len(order) - 1)], places < offsets[heads + 1, None]

    @cached_property
    def _keys(self) -> Tensor:
        return self.relations * self.nodes + self.tails

    @cached_property
    def _by_head(self) -> tuple[Tensor, Tensor]:
        heaviest = self.weights.argsort(descending=True, stable=True)
        groups, order = (self.heads * self.relation_count + self.relations)[heaviest].sort(stable=True)
        turns = torch.arange(len(groups)) - torch.searchsorted(groups, groups)
        order = heaviest[order][turns.argsort(stable=True)]
        heads, places = self.heads[order].sort(stable=True)
        return order[places], torch.searchsorted(heads, torch.arange(self.nodes + 1))
