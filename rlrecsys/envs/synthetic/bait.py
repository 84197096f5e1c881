"""The smallest task that a myopic policy fails, with a known optimum."""

from dataclasses import dataclass

import torch
from pydantic import PositiveInt
from torch import Tensor

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import NO_ITEM, Observation
from rlrecsys.core.policy import Policy
from rlrecsys.core.settings import Settings
from rlrecsys.envs.rules import ScoreRule
from rlrecsys.envs.world import Response, World, choose_one

PAYS = (1.0, 1.0, 0.6, 0.6, 0.0, 0.0)
BAIT = 2
"""Items numbered below this end the visit."""


class BaitConfig(Settings):
    steps: PositiveInt = 5


@dataclass
class Visit(Batch):
    steps: Tensor  # [B] long


class Bait(World[Visit]):
    """Six items, slates of two, and a user who always takes one of the two at random.

    Items 0 and 1 pay 1 and end the visit. Items 2 and 3 pay 0.6, and items 4 and 5 nothing. The visit
    ends after `steps` slates anyway. The myopic return is 1, and the best is 0.6 × (steps − 1) + 1.
    Observation: the step, one-hot.
    """

    name = "bait"
    slate_size = 2
    pays: Tensor

    def __init__(self, config: BaitConfig) -> None:
        super().__init__()
        self.horizon = config.steps
        self.register_buffer("pays", torch.tensor(PAYS))
        self.register_buffer("item_features", torch.eye(len(PAYS)))

    def start(self, users: int, generator: torch.Generator) -> Visit:
        return Visit(torch.zeros(users, dtype=torch.long, device=self.device))

    def observe(self, state: Visit) -> Observation:
        steps = torch.arange(self.horizon, device=self.device)
        return self.whole_catalogue((state.steps[:, None] == steps).float())

    def step(self, state: Visit, choices: Tensor, generator: torch.Generator) -> tuple[Visit, Response]:
        clicks = choose_one(100.0 * (choices != NO_ITEM), choices, generator)
        steps = state.steps + 1
        left = (clicks & (choices < BAIT)).any(1) | (steps >= self.horizon)
        return Visit(steps), Response.observed(choices, clicks, self.pays[choices] * clicks, left)

    def rules(self) -> dict[str, Policy]:
        bait = torch.arange(len(PAYS), device=self.device) < BAIT
        return {
            "myopic": ScoreRule(lambda seen: self.pays),
            "optimal": ScoreRule(lambda seen: self.pays - 2 * bait * (1 - seen.context[:, -1:])),
        }
