"""A worked example of your own world: listeners tire of a station that is played too often.

PYTHONPATH=envs rlrecsys train --env envs/radio.yaml --out run
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import Observation
from rlrecsys.core.policy import Policy
from rlrecsys.core.settings import Settings
from rlrecsys.envs.rules import ScoreRule
from rlrecsys.envs.world import Response, World, choose_one


class RadioConfig(Settings):
    stations: int = 6


@dataclass
class Listener(Batch):
    liking: Tensor  # [users, stations]


class Radio(World[Listener]):
    slate_size = 1
    horizon = 20

    def __init__(self, config: RadioConfig) -> None:
        super().__init__()
        self.register_buffer("item_features", torch.eye(config.stations))

    def start(self, users: int, generator: torch.Generator) -> Listener:
        return Listener(
            2 * torch.randn((users, len(self.item_features)), generator=generator, device=self.device)
        )

    def observe(self, state: Listener) -> Observation:
        return self.whole_catalogue(state.liking)

    def step(self, state: Listener, choices: Tensor, generator: torch.Generator) -> tuple[Listener, Response]:
        clicks = choose_one(state.liking.gather(1, choices), choices, generator)
        left = ~clicks.any(1) & (torch.rand(len(state), generator=generator, device=self.device) < 0.3)
        tired = Listener(state.liking.scatter_add(1, choices, -0.5 * clicks))
        return tired, Response.observed(choices, clicks, clicks.float(), left)

    def click_scores(self, observation: Observation) -> Tensor:
        return observation.context

    def rules(self) -> dict[str, Policy]:
        return {"favourite": ScoreRule(self.click_scores)}
