"""The agent that finds meta-paths. Its action is the next relation, or to stop."""

from collections.abc import Callable
from functools import cache
from statistics import median

import torch
from torch import Tensor

from rlrecsys.core.errors import InputError
from rlrecsys.core.policy import MASKED, gumbel_like
from rlrecsys.recommenders.graph.graph import Graph
from rlrecsys.recommenders.histories import DECAYS

MetaPath = tuple[int, ...]
"""Which of `DECAYS` weighs the past items, and then the relations."""
EXPERTS, UPDATES = 40, 10


class MetaPathSearch:
    """The base starts with the experts' meta-paths: one relation between items, or there and back.

    Each round the agent imitates the base, tries meta-paths, learns from their rewards by REINFORCE, and
    adds those that beat the base's median.
    """

    def __init__(self, graph: Graph, hops: int, reward: Callable[[MetaPath], float]) -> None:
        self.hops, self.reward, self.stop = hops, cache(reward), graph.relation_count
        self.legal = _legal_moves(graph, hops)
        # A state is the hop and the relation before it. At the first hop, `stop` stands for the past items.
        self.logits = torch.zeros(self.legal.shape, requires_grad=True)
        self.decay_logits = torch.zeros(len(DECAYS), requires_grad=True)
        self.optimiser = torch.optim.Adam([self.logits, self.decay_logits], lr=0.05)
        self.base = self._experts(graph)
        if not self.base:
            raise InputError(
                f"no path of at most {hops} relations leads from one item to another. Raise agent.hops."
            )
        for path in self.base:
            self.reward(path)

    def play_round(self, tries: int, generator: torch.Generator) -> bool:
        """Whether the base grew."""
        rewards = torch.tensor([self.reward(path) for path in self.base])
        imitated = (rewards / rewards.std(correction=0).clamp(min=1e-6)).softmax(0)
        for _ in range(UPDATES):
            self._climb(self.base, imitated)
        tried = [self._draw(generator) for _ in range(tries)]
        earned = torch.tensor([self.reward(path) for path in tried])
        self._climb(tried, (earned - earned.mean()) / (tries * earned.std(correction=0).clamp(min=1e-6)))
        bar = median(rewards.tolist())
        found = [path for path in dict.fromkeys(tried) if path not in self.base and self.reward(path) > bar]
        self.base += found
        return bool(found)

    def _log_chances(self) -> Tensor:
        return self.logits.masked_fill(~self.legal, MASKED).log_softmax(2)

    def _draw(self, generator: torch.Generator) -> MetaPath:
        noisy = self._log_chances().detach() + gumbel_like(self.logits, generator)
        path = [int((self.decay_logits + gumbel_like(self.decay_logits, generator)).argmax())]
        last = self.stop
        while (last := int(noisy[len(path) - 1, last].argmax())) != self.stop:
            path.append(last)
        return tuple(path)

    def _climb(self, paths: list[MetaPath], weights: Tensor) -> None:
        moves, decays = self._log_chances(), self.decay_logits.log_softmax(0)
        log_chances = [
            decays[decay] + moves[range(len(steps) + 1), [self.stop, *steps], [*steps, self.stop]].sum()
            for decay, *steps in paths
        ]
        self.optimiser.zero_grad()
        (-weights @ torch.stack(log_chances)).backward()
        self.optimiser.step()

    def _experts(self, graph: Graph) -> list[MetaPath]:
        firsts = self.legal[0, self.stop].nonzero()[:, 0].tolist()
        direct: list[MetaPath] = [
            (decay, first)
            for first in firsts
            if self.legal[1, first, self.stop]
            for decay in range(len(DECAYS))
        ]
        sizes = graph.relations.bincount(minlength=self.stop)
        there_and_back: list[MetaPath] = []
        for first in sorted(firsts, key=lambda relation: -sizes[relation]):
            if not self.legal[1, first, self.stop]:
                # The reverse of a relation has as many edges, and leads back to the items.
                seconds = self.legal[1, first, :-1] & self.legal[min(2, self.hops), :-1, self.stop]
                if seconds.any():
                    second = (sizes - sizes[first]).abs().masked_fill(~seconds, len(graph.heads) + 1).argmin()
                    there_and_back.append((1, first, int(second)))
        return (direct + there_and_back)[:EXPERTS]


def _legal_moves(graph: Graph, hops: int) -> Tensor:
    """[hop, the relation before, the next or stop]: whether an item can still be reached in time."""
    count = graph.relation_count
    arrives, leaves = torch.zeros((2, count + 1, graph.nodes), dtype=torch.bool)
    arrives[graph.relations, graph.tails] = leaves[graph.relations, graph.heads] = True
    arrives[count, : graph.items] = leaves[count, : graph.items] = True
    follows = torch.stack([leaves[:, reached].any(1) for reached in arrives])
    legal = torch.zeros((hops + 1, count + 1, count + 1), dtype=torch.bool)
    legal[1:, :count, count] = follows[:count, count]
    for hop in reversed(range(hops)):
        legal[hop, :, :count] = follows[:, :count] & legal[hop + 1, :count].any(1)
    return legal
