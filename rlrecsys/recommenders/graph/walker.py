"""The agent of PGPR, which chooses the next edge of many walks at once.

Shapes: B users, W walks a user, A edges on offer, D the embeddings' width.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from rlrecsys.agents.nn.layers import at, zeroed
from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import NO_ITEM
from rlrecsys.core.policy import MASKED
from rlrecsys.recommenders.graph.graph import Graph
from rlrecsys.recommenders.taste import Taste

STAY = NO_ITEM
"""The relation of a step that follows no edge: the first, from the user to a past item, and a self-loop."""


@dataclass
class Walks(Batch):
    nodes: Tensor  # [B, W, hops so far] long
    relations: Tensor  # [B, W, hops so far] long: by which each node was reached
    log_chances: Tensor  # [B, W]: MASKED for a walk that met a dead end

    @classmethod
    def at_users(cls, users: int) -> "Walks":
        nowhere = torch.zeros((users, 1, 0), dtype=torch.long)
        return cls(nowhere, nowhere, torch.zeros((users, 1)))

    @property
    def alive(self) -> Tensor:
        return self.log_chances > MASKED / 2

    def extended(self, offers: "Offers", log_chances: Tensor, picks: Tensor) -> "Walks":
        """Each walk, once for each of its `picks` [B, W, n] among the offers."""
        before = self.map(lambda tensor: tensor.repeat_interleave(picks.shape[2], 1))
        nodes, relations, gained = (
            tensor.gather(2, picks).flatten(1) for tensor in (offers.nodes, offers.relations, log_chances)
        )
        return Walks(
            torch.cat([before.nodes, nodes[..., None]], 2),
            torch.cat([before.relations, relations[..., None]], 2),
            (before.log_chances + gained).clamp(min=MASKED),
        )


@dataclass
class Offers(Batch):
    nodes: Tensor  # [B, W, A] long
    relations: Tensor  # [B, W, A] long
    weights: Tensor  # [B, W, A] float: 0 for what is not on offer

    @classmethod
    def first(cls, past: Tensor) -> "Offers":
        weights = (past != NO_ITEM) / torch.arange(1, past.shape[1] + 1)
        return cls(past.clamp(min=0), torch.full_like(past, STAY), weights)[:, None]

    @classmethod
    def after(cls, walks: Walks, graph: Graph, count: int, mask: Tensor, last: bool) -> "Offers":
        """Edges to nodes not yet visited, and a self-loop. A walk may only rest on an item of `mask`."""
        here = walks.nodes[..., -1:]
        edges, real = graph.edges_from(here[..., 0], count)
        tails = graph.tails[edges]
        weights = graph.weights[edges] * (real & (tails[..., None] != walks.nodes[:, :, None]).all(3))
        nodes = torch.cat([here, tails], 2)
        relations = torch.cat([torch.full_like(here, STAY), graph.relations[edges]], 2)
        weights = torch.cat([torch.full(here.shape, 0.1), weights], 2)
        items = min(graph.items, mask.shape[1])
        allowed = (nodes < items) & at(mask, nodes.flatten(1).clamp(max=items - 1)).view_as(nodes)
        return cls(nodes, relations, weights * (allowed | ((relations != STAY) & (not last))))


class Walker(nn.Module):
    """Untrained, it is a random walk. Its state is the user, the current node and the step before."""

    def __init__(self, width: int, relations: int, hops: int) -> None:
        super().__init__()
        self.width, hidden = width, 2 * width
        self.state = nn.Linear(3 * width, hidden)
        self.relation, self.hop = nn.Embedding(relations + 1, hidden), nn.Embedding(hops, hidden)
        self.output = zeroed(nn.Linear(hidden, width + 3 + relations + 1))

    def forward(self, taste: Taste, users: Tensor, walks: Walks, offers: Offers) -> tuple[Tensor, Tensor]:
        """The log-chance of each offer [B, W, A], and the value of each walk [B, W]."""
        vectors, hop = taste.vectors.detach(), walks.nodes.shape[2]
        users = users[:, None].expand(-1, walks.nodes.shape[1], -1)
        walked = nn.functional.pad(
            embedding(walks.nodes[..., -2:].flip(2), vectors), (0, 0, 0, max(0, 2 - hop))
        )
        hidden = self.state(torch.cat([users, walked.flatten(2)], 2)) + self.hop.weight[hop]
        if hop:
            hidden = hidden + self.relation(1 + walks.relations[..., -1])
        outputs = self.output(nn.functional.elu(hidden))
        query, liking, trust, value, by_relation = outputs.tensor_split([self.width + n for n in range(4)], 2)
        logits = (
            (embedding(offers.nodes, vectors) @ (query + liking * users)[..., None])[..., 0]
            + liking * taste.bias.detach()[offers.nodes]
            + (1 + trust) * offers.weights.clamp(min=1e-9).log()
            + by_relation.gather(2, 1 + offers.relations)
        )
        barred = offers.weights == 0
        return logits.masked_fill(barred, MASKED).log_softmax(2).masked_fill(barred, MASKED), value[..., 0]
