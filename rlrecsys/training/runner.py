"""The EnvRunner: it steps a batched world and returns arrays, with no episodes or connectors between."""

from typing import Any

import gymnasium as gym
import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES, INPUT_ENV_SPACES
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.utils.checkpoints import Checkpointable
from torch import Tensor

from rlrecsys.agents.agent import Agent, Transitions
from rlrecsys.core.batch import Batch
from rlrecsys.envs.world import World


class Sampler:
    """A fixed number of users. One who leaves, or reaches the time limit, is replaced at once."""

    def __init__(self, world: World, users: int, generator: torch.Generator) -> None:
        self.world, self.generator = world, generator
        self.state: Batch = world.start(users, generator)
        self.observation = world.observe(self.state)
        self.ages = torch.zeros(users, dtype=torch.long, device=world.device)

    def step(self, agent: Agent, progress: float) -> Transitions:
        world = self.world
        slates = agent.explore(self.observation, progress, self.generator)
        self.state, response = world.step(self.state, slates.choices, self.generator)
        response.reward = response.reward / world.reward_scale
        response.rewards = response.rewards / world.reward_scale
        done = response.left | (self.ages + 1 >= world.horizon)
        step = Transitions(self.observation, slates, response, world.observe(self.state), done)

        self.observation, self.ages = step.next_observation, (self.ages + 1) * ~done
        if len(rows := done.nonzero()[:, 0]):
            newcomers = world.start(len(rows), self.generator)
            self.state = self.state.with_rows(rows, newcomers)
            self.observation = self.observation.with_rows(rows, world.observe(newcomers))
        return step

    @torch.no_grad()
    def fragment(self, agent: Agent, progress: float) -> dict[str, Tensor]:
        """Some steps of each user, as the columns of `Transitions` [T × B]."""
        steps = Transitions.stack([self.step(agent, progress) for _ in range(agent.config.fragment)])
        return {name: column.flatten(0, 1) for name, column in agent.prepare(steps).columns().items()}


class BatchedEnvRunner(EnvRunner, Checkpointable):
    """Each request brings the weights with it, so a restarted runner needs no state and is never stale."""

    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        self.module = config.get_rl_module_spec(spaces=self.get_spaces(), inference_only=True).build()
        self._sampler: Sampler | None = None

    def sample(self, *, weights: dict[str, Any], steps_done: int, **kwargs: Any) -> dict[str, Tensor]:
        config = self.config
        if self._sampler is None:
            self.module.to(config.simulation_device)
            self._sampler = config.sampler(
                config.simulation_device, "runner", self.worker_index or 0, steps_done
            )
        self.module.set_state(weights)
        return self._sampler.fragment(self.module.agent, config.progress(steps_done))

    def get_spaces(self) -> dict[str, tuple[gym.Space, gym.Space]]:
        """RLlib insists on spaces. Agents are built from a `Layout` instead."""
        unused = (gym.spaces.Box(0, 1, (1,)), gym.spaces.Box(0, 1, (1,)))
        return dict.fromkeys((DEFAULT_MODULE_ID, INPUT_ENV_SPACES, INPUT_ENV_SINGLE_SPACES), unused)

    def assert_healthy(self) -> None:
        assert self.module is not None

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {}

    def set_state(self, state: Any) -> None:
        """There is nothing to restore."""

    def get_ctor_args_and_kwargs(self) -> tuple[tuple[()], dict[str, Any]]:
        return (), {"config": self.config}
