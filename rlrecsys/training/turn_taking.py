"""HRL4Ba's world as a MultiAgentEnv, for stock RLlib."""

from collections.abc import Generator
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from torch import Tensor

from rlrecsys.core.observation import NO_ITEM
from rlrecsys.envs.gym_view import BOUND
from rlrecsys.envs.learned.denoising import DenoisingWorld
from rlrecsys.models.basket.reading import LINKS, TRAITS, BasketEncoding

HIGH, LOW = "high", "low"


class DenoisingView(MultiAgentEnv):
    """One history and one target, a decision at a time, from the oldest basket on.

    `high` sees a basket, and flags it with action 1. Then `low` sees each of its items, and masks it with
    action 1. At the end, each agent that has acted is paid the episode's reward, in units of `reward_scale`.

    For RLlib: `config.environment(DenoisingView, env_config={"world": world})`.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.world: DenoisingWorld = config["world"]
        self.generator = torch.Generator()
        self.possible_agents, self.agents = [HIGH, LOW], [HIGH, LOW]
        size = 2 * self.world.item_features.shape[1] + TRAITS + LINKS
        self.observation_spaces = dict.fromkeys(
            self.agents, gym.spaces.Box(-BOUND, BOUND, (size,), np.float32)
        )
        self.action_spaces: dict[str, gym.Space] = dict.fromkeys(self.agents, gym.spaces.Discrete(2))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.generator.manual_seed(int(self.np_random.integers(2**63)))
        self._episode, self._last_seen = self._play(), dict[str, np.ndarray]()
        return self._turn(*next(self._episode)), {}

    def step(self, action_dict: dict) -> tuple[dict, dict, dict, dict, dict]:
        try:
            seen = self._turn(*self._episode.send(bool(action_dict[self._acting])))
        except StopIteration as end:
            rewards = dict.fromkeys(self._last_seen, end.value)
            return self._last_seen, rewards, {"__all__": True}, {"__all__": False}, {}
        return seen, dict.fromkeys(seen, 0.0), {"__all__": False}, {"__all__": False}, {}

    def _turn(self, agent: str, seen: Tensor) -> dict[str, np.ndarray]:
        self._acting, self._last_seen[agent] = agent, seen.numpy()
        return {agent: seen.numpy()}

    def _play(self) -> Generator[tuple[str, Tensor], bool, float]:
        """Yields whose turn it is and what they see, is sent their action, and returns the reward."""
        world, state = self.world, self.world.start(1, self.generator)
        target, purchases = int(self.np_random.integers(state.targets.shape[1])), state.purchases
        seen = BasketEncoding.of(
            world.item_features, purchases.items, purchases.ages, state.targets[:, [target]]
        )[0]
        choices = torch.full((*state.targets.shape, purchases.items.shape[1]), NO_ITEM)
        aim = seen.targets[0]
        for basket, members in enumerate(seen.members):
            flagged = yield HIGH, torch.cat([seen.baskets[basket], aim, seen.basket_links[0, basket]])
            for place in members.nonzero()[:, 0] if flagged else ():
                if (yield LOW, torch.cat([seen.purchases[place], aim, seen.purchase_links[0, place]])):
                    choices[0, target, place] = place
        response = world.step(state, choices.flatten(1), self.generator)[1]
        return float(response.rewards[0, target]) / world.reward_scale
