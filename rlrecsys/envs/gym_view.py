"""Any world as a Gymnasium environment, for stock RLlib and other libraries."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rlrecsys.core.observation import Observation
from rlrecsys.core.policy import top_slates
from rlrecsys.envs.world import World

Vector = NDArray[np.float32]
BOUND = float(np.finfo(np.float32).max)


def flat_observations(observation: Observation, item_features: Tensor) -> Tensor:
    """One vector a user [B, n]: the context, and for each candidate its mask and features."""
    parts = [observation.context, observation.mask.float()]
    if observation.candidate_features is not None:
        parts.append(observation.candidate_features.flatten(1))
    if observation.candidates is not None:  # a fixed catalogue's features would never change
        parts.append(item_features[observation.candidates].flatten(1))
    return torch.cat(parts, 1)


class GymView(gym.Env[Vector, Vector]):
    """A batch of one. The action is a priority for each candidate, and the highest allowed ones are shown.

    For RLlib: `config.environment(GymView, env_config={"world": world})`.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        self.world: World = config["world"]
        self.generator = torch.Generator()
        numbers = len(self.reset()[0])
        self.observation_space = gym.spaces.Box(-BOUND, BOUND, (numbers,), np.float32)
        self.action_space = gym.spaces.Box(-1, 1, self.observation.mask.shape[1:], np.float32)

    @torch.no_grad()
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Vector, dict]:
        super().reset(seed=seed)
        self.generator.manual_seed(int(self.np_random.integers(2**63)))
        self._state, self._steps = self.world.start(1, self.generator), 0
        return self._observe(), {}

    @torch.no_grad()
    def step(self, action: Vector) -> tuple[Vector, float, bool, bool, dict]:
        slates = top_slates(torch.tensor(action)[None], self.observation.mask, self.world.slate_size)
        self._state, response = self.world.step(self._state, slates.choices, self.generator)
        self._steps += 1
        left = bool(response.left)
        cut_off = not left and self._steps >= self.world.horizon
        return self._observe(), float(response.reward), left, cut_off, {}

    def _observe(self) -> Vector:
        self.observation = self.world.observe(self._state)
        return flat_observations(self.observation, self.world.item_features)[0].numpy()
