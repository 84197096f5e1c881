"""An MDP over the last few items, solved by policy iteration (Shani, Heckerman and Brafman, JMLR 2005).

A Markov model predicts what users take when left alone. Recommending an item multiplies its chance by
`boost`, at the cost of every other outcome, leaving included.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from rlrecsys.agents.shipped import FittedPolicy, PolicySpec
from rlrecsys.core.observation import Observation, Slates
from rlrecsys.core.progress import Progress
from rlrecsys.core.settings import Settings
from rlrecsys.data.splits import Part
from rlrecsys.recommenders.planning.histories import MEMORY, LoggedHistories, item_means, recent_items
from rlrecsys.recommenders.planning.table import StateTable, keys_of, longest_known, suffix_keys
from rlrecsys.recommenders.scores import best_slates, in_tiers

if TYPE_CHECKING:
    from rlrecsys.data.dataset import Dataset

FORGOTTEN = -2
"""Stands in a planned state for the items before those that it holds."""

SUCCESSORS = 200
"""The items kept for each state of the predictor."""

POPULARITY = 1e-3
"""The weight of the empty state in the mixture. It decides only where no longer one is known."""

FEWEST_VISITS = 5
"""A rarer state has no value of its own, and takes that of its longest suffix that has."""

SETTLED = 1e-6


class MdpConfig(Settings):
    order: int = Field(3, ge=1, le=5, description="the items in a state")
    gamma: float = Field(0.9, ge=0, le=0.999)
    boost: float = Field(1.5, ge=1, description="α; at 1, items rank by the predictor alone")
    lookahead: PositiveInt = Field(5, description="skipping counts this many next items; 1 turns it off")
    clustering: bool = True
    mixture: bool = Field(True, description="average all orders, rather than use the longest one known")
    states: PositiveInt = Field(10_000, description="this many of the commonest states are planned over")


def pull(chances: Tensor, boost: float) -> Tensor:
    """The share of all outcomes that a recommendation turns into its item, whose chance becomes α p."""
    return ((boost - 1) * chances / (1 - chances).clamp(min=1e-9)).clamp(max=1)


@dataclass(frozen=True)
class Process:
    """What users do when left alone, as E moves in the order of their S states. The rest of them leave."""

    states: Tensor  # [E] long
    successors: Tensor  # [E] long
    chances: Tensor  # [E] double
    rewards: Tensor  # [E] double

    def under(self, policy: Tensor, boost: float) -> Tensor:
        """The chances [E] when each state recommends the move that `policy` [S] names."""
        pulled = pull(self.chances[policy], boost)
        return (self.chances * (1 - pulled[self.states])).index_add(0, policy, pulled)

    def evaluate(self, policy: Tensor, boost: float, gamma: float) -> Tensor:
        from scipy.sparse import csr_array

        chances, size = self.under(policy, boost), len(policy)
        moves = csr_array((chances.numpy(), (self.states.numpy(), self.successors.numpy())), (size, size))
        values = due = self.states.bincount(chances * self.rewards).numpy()
        while abs(due).max() > SETTLED * (1 - gamma) * abs(values).max():
            due = gamma * (moves @ due)
            values = values + due
        return torch.from_numpy(values)

    def solve(self, boost: float, gamma: float) -> Tensor:
        """The values [S] of the best policy."""
        sizes = self.states.bincount()
        policy, moves = sizes.cumsum(0) - 1, torch.arange(len(self.states))
        while True:
            values = self.evaluate(policy, boost, gamma)
            returns = self.rewards + gamma * values[self.successors]
            alone = self.states.bincount(self.chances * returns)
            gains = pull(self.chances, boost) * (returns - alone[self.states])
            best = torch.segment_reduce(gains, "max", lengths=sizes)
            if (best - gains[policy]).max() <= 10 * SETTLED * values.abs().max():
                return values
            policy = torch.zeros_like(policy).scatter_reduce(
                0, self.states, moves * (gains == best[self.states]), "amax"
            )


class Mdp(FittedPolicy[MdpConfig]):
    name = "mdp"
    config_class = MdpConfig
    memory = MEMORY
    clicks: Tensor  # [N]
    rewards: Tensor  # [N]: what a click on the item earns
    stays: Tensor  # [N + 2]: that another click follows the item; the last two stand for no item
    planned: Tensor  # [S] long: sorted keys
    values: Tensor  # [S]

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__(spec)
        self.table = StateTable()
        self.register_buffer("planned", torch.zeros(0, dtype=torch.long))
        for name in ("clicks", "rewards", "stays", "values"):
            self.register_buffer(name, torch.zeros(0))

    @classmethod
    def fit(cls, dataset: "Dataset", upto: Part, config: MdpConfig, seed: int, progress: Progress) -> Self:
        items = len(dataset.item_features)
        policy = cls.blank(items, config)
        histories = LoggedHistories.of(
            dataset, upto, (config.order + 1) * (config.order + 2) // 2 * config.lookahead
        )
        policy.clicks = histories.items.bincount(minlength=items).float()
        policy.rewards = item_means(histories.items, histories.rewards, items)
        policy.stays = item_means(histories.items, histories.stays, items + 2)
        policy._count(histories)
        policy.planned, windows = _commonest_states(histories.after(config.order), config.states)
        policy.values = policy.process(windows).solve(config.boost, config.gamma).float()
        progress(cls.name, 1, f"{len(windows):,} states planned")
        return policy

    def _count(self, histories: LoggedHistories) -> None:
        origins, taken, weights = histories.ahead(self.config.lookahead, 0.5)
        windows = histories.before(self.config.order)
        keys, items = suffix_keys(windows)[origins], histories.items[taken, None]
        # Clustering sums the distributions of the states that share an item in a position, each state once.
        self.table.count(keys, items, weights[:, None])
        shares, (alike, orders, _) = weights[:, None] / self.table.totals_at(keys), _positions(windows)
        weights = torch.cat([weights[:, None].expand_as(keys), shares[:, orders]], 1)
        self.table.count(torch.cat([keys, alike[origins]], 1), items, weights)
        self.table.prune(SUCCESSORS)

    def _predictor(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        """The table's keys [B, J], and their weights in the chances of the next click."""
        keys, (alike, orders, similarities) = suffix_keys(windows), _positions(windows)
        seen = (self.table.totals_at(keys) > 0).float()
        near = self.table.totals_at(alike) * similarities * self.config.clustering
        all_near = torch.zeros_like(seen).index_add(1, orders, near)
        halves = seen + (all_near > 0)
        mixed = (halves > 0).float()
        if not self.config.mixture:
            mixed *= mixed.flip(1).cumsum(1).flip(1) == 1
        mixed[:, 0] = POPULARITY
        mixed *= self.stays[windows[:, -1:]] / mixed.sum(1, keepdim=True) / halves.clamp(min=1)
        clustered = (mixed / all_near.clamp(min=1))[:, orders] * near
        return torch.cat([keys, alike], 1), torch.cat([mixed * seen, clustered], 1)

    def chances(self, windows: Tensor) -> Tensor:
        """Of the next click [B, N]. What a row lacks of 1 is the chance of leaving."""
        return self.table.mixture(*self._predictor(windows), len(self.clicks))

    def process(self, windows: Tensor) -> Process:
        """Over the planned states, whose items are `windows`."""
        from scipy.sparse import csr_array

        rows, items, amounts = (part.numpy() for part in self.table.terms(*self._predictor(windows)))
        moves = csr_array((amounts, (rows, items))).tocoo()  # sums the terms of each move
        states, taken = (torch.from_numpy(part).long() for part in moves.coords)
        chances, rewards = torch.from_numpy(moves.data).double(), self.rewards[taken].double()
        return Process(states, self._successors(windows[states], taken), chances, rewards)

    def _successors(self, windows: Tensor, items: Tensor) -> Tensor:
        return longest_known(self.planned, torch.cat([windows[:, 1:], items[:, None]], 1))

    def act(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        config = self.config
        windows = recent_items(observation.history, config.order, len(self.clicks))
        scores = chances = self.chances(windows)
        if config.boost > 1:
            rows, items = chances.nonzero().T
            returns = torch.zeros_like(chances)
            later = self.values[self._successors(windows[rows], items)]
            returns[rows, items] = self.rewards[items] + config.gamma * later
            scores = pull(chances, config.boost) * (returns - (chances * returns).sum(1, keepdim=True))
        return best_slates(
            in_tiers(scores, chances > 0, self.clicks / self.clicks.max()), observation.mask, k
        )


def _positions(windows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each order and each position m in it: the key [B, J] of the item there, the order, and m + 1."""
    orders, places = torch.tril_indices(windows.shape[1], windows.shape[1]) + 1
    items = windows[:, places - orders - 1].T
    keys = torch.stack([keys_of(column[:, None], kind) for kind, column in enumerate(items, 1)], 1)
    return keys, orders, places + 1


def _commonest_states(windows: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """The sorted keys and the items of the suffixes seen most often, among them the empty one."""
    length = windows.shape[1]
    keys, places, visits = suffix_keys(windows).flatten().unique(return_inverse=True, return_counts=True)
    examples = torch.zeros_like(keys).scatter_reduce(0, places, torch.arange(len(places)), "amax")
    rows, lengths = examples // (length + 1), examples % (length + 1)
    visits[lengths == 0] += FEWEST_VISITS
    kept = visits.argsort(descending=True, stable=True)[:most].sort().values
    kept = kept[visits[kept] >= FEWEST_VISITS]
    held = torch.arange(length, 0, -1) <= lengths[kept, None]
    return keys[kept], windows[rows[kept]].where(held, FORGOTTEN)
