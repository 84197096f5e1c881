"""What an agent is trained on, and where."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from rlrecsys.core.settings import Settings
from rlrecsys.envs.world import World


@dataclass(frozen=True)
class Task:
    world: World
    validate: Callable[[Any], float]
    """Scores an agent; higher is better. For a world fitted to a log, this must not use that world."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # RLlib copies its config at every turn, and a task is large and never changes


class Resources(Settings):
    """By default everything happens in the calling process."""

    runners: NonNegativeInt = Field(0, description="remote processes that simulate, one CPU each")
    learners: NonNegativeInt = Field(0, description="remote processes that learn; several use DDP")
    gpus_per_learner: NonNegativeFloat = Field(0, description="with no runners or learners, it simulates too")
