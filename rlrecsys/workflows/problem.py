"""What `train` and `sweep` need from a log or a world."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from torch import Tensor

from rlrecsys.data.dataset import Dataset
from rlrecsys.evaluation.results import Results
from rlrecsys.training.task import Task


@dataclass(frozen=True)
class TrainedAgent:
    algo: str
    settings: dict[str, Any]
    weights: dict[str, Tensor]
    curve: list[tuple[int, float]]


class Problem(Protocol):
    def task(self) -> Task:
        """The world to train in, and how to validate."""

    def finish(self, trained: TrainedAgent | None, folder: Path) -> Results:
        """Score on test, and write the bundle into `folder`."""


class LoggedProblem(Problem, Protocol):
    dataset: Dataset
