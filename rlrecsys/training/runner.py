"""The EnvRunner: it steps a batched world and returns arrays, with no episodes or connectors between."""

from typing import Any

import gymnasium as gym
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES, INPUT_ENV_SPACES
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.utils.checkpoints import Checkpointable
from torch import Tensor

from rlrecsys.training.sampler import Sampler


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
