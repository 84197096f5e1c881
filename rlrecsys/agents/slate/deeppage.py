"""DeepPage (Zhao et al., RecSys 2018, arXiv 1805.02343): the slate as a grid, filled row by row.

A transposed convolution expands the user into a vector for each cell, and each cell in turn takes the free
candidate that matches it best. Unlike in the paper, a cell also sees the items to its left and above it,
and the actor learns by PPO from the pages that were really shown, not by DDPG from proto-pages.
"""

import math
from collections.abc import Callable

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import elu

from rlrecsys.agents.agent import Layout
from rlrecsys.agents.nn.layers import Candidates, ObservationEncoder, zeroed
from rlrecsys.agents.nn.slots import fill_slots
from rlrecsys.agents.slate.ppo import PPOConfig, SlatePPO
from rlrecsys.core.observation import Slates

RELATIONS = 3
"""To the left, above, and anywhere earlier."""


class DeepPageConfig(PPOConfig):
    columns: PositiveInt | None = Field(None, description="by default, of the squarest upright full grid")


def grid_shape(cells: int, columns: int | None) -> tuple[int, int]:
    columns = min(cells, columns or max(n for n in range(1, math.isqrt(cells) + 1) if cells % n == 0))
    return math.ceil(cells / columns), columns


class GridHeads(nn.Module):
    """Scores a candidate for a cell by that cell's vector, and by what its earlier neighbours hold."""

    relations: Tensor  # [K, RELATIONS, K]

    def __init__(self, encoder: ObservationEncoder, cells: int, columns: int | None) -> None:
        super().__init__()
        shape, size = grid_shape(cells, columns), encoder.user_size
        kernel = min(2, shape[0]), min(2, shape[1])
        seed = (size // 4, shape[0] - kernel[0] + 1, shape[1] - kernel[1] + 1)
        self.expand = nn.Sequential(
            nn.Linear(size, math.prod(seed)),
            nn.ELU(),
            nn.Unflatten(1, seed),
            nn.ConvTranspose2d(seed[0], size, kernel),
        )
        self.neighbours = nn.Linear(RELATIONS * encoder.candidate_size, size, bias=False)
        self.output = zeroed(nn.Linear(size, encoder.candidate_size + RELATIONS))
        numbers = torch.arange(cells)
        back = numbers[:, None] - numbers
        relations = [(back == 1) & (numbers[:, None] % shape[1] > 0), back == shape[1], (back > 0) / cells]
        self.register_buffer("relations", torch.stack(relations, 1), persistent=False)

    def forward(self, user: Tensor, slate: Candidates, candidates: Candidates) -> tuple[Tensor, Tensor]:
        """For each cell of a known `slate`: its summary [B, K, H], and each candidate's score [B, K, C]."""
        return self._scores(self._cells(user), self.relations, slate, candidates)

    def fill(
        self, user: Tensor, candidates: Candidates, mask: Tensor, k: int, rank: Callable[[Tensor], Tensor],
        generator: torch.Generator | None = None,
    ) -> Slates:  # fmt: skip
        cells, placed = self._cells(user), []

        def ranks(cell: int, last: Tensor) -> Tensor:
            placed.append(last)
            slate, relations = candidates.at(torch.cat(placed, 1)), self.relations[cell, None, :, :cell]
            return rank(self._scores(cells[:, cell, None], relations, slate, candidates)[1][:, 0])

        return fill_slots(ranks, mask, k, generator)

    def _cells(self, user: Tensor) -> Tensor:
        return user[:, None] + self.expand(user).flatten(2).mT[:, : len(self.relations)]

    def _scores(
        self, cells: Tensor, relations: Tensor, slate: Candidates, candidates: Candidates
    ) -> tuple[Tensor, Tensor]:
        around = torch.einsum("krj,bjd->bkrd", relations, slate.vectors).flatten(2)
        summaries = elu(cells + self.neighbours(around))
        queries, aversions = self.output(summaries).tensor_split([-RELATIONS], 2)
        alike = (slate.groups[..., None] == candidates.groups[:, None]).float()
        crowding = torch.einsum("bkr,krj->bkj", aversions, relations) @ alike
        return summaries, queries @ candidates.vectors.mT + crowding


class DeepPage(SlatePPO):
    name = "deeppage"
    config_class = DeepPageConfig

    def __init__(self, config: DeepPageConfig, layout: Layout, item_features: Tensor) -> None:
        super().__init__(config, layout, item_features)
        self.heads = GridHeads(self.encoder, layout.slate_size, config.columns)  # type: ignore[assignment]
