"""What `train` and `sweep` need from a log or a world, and the steps that all such problems share."""

from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any, Protocol, Self

from torch import Tensor

from rlrecsys.agents.agent import Agent
from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.bundle.storage import save_bundle, save_histories
from rlrecsys.core.progress import Progress
from rlrecsys.data.dataset import Dataset, Part
from rlrecsys.evaluation.ranking import HeldOut
from rlrecsys.evaluation.results import Comparison, Results
from rlrecsys.evaluation.seen import save_seen
from rlrecsys.training.job import TrainingJob


@dataclass(frozen=True)
class TrainedAgent:
    algo: str
    settings: dict[str, Any]
    weights: dict[str, Tensor]
    curve: list[tuple[int, float]]

    @classmethod
    def of(cls, agent: Agent) -> Self:
        """One that is still in training."""
        return cls(agent.name, agent.config.model_dump(), agent.state_dict(), curve=[])


class Task(Protocol):
    def training_job(self) -> TrainingJob:
        """The world to train in, and how to validate."""

    def finish(self, trained: TrainedAgent | None, folder: Path) -> Results:
        """Score on test, and write the bundle into `folder`."""


class LoggedTask(Task, Protocol):
    dataset: Dataset


def ranking_score(held_out: HeldOut, policy: ShippedPolicy) -> float:
    """The mean of the metric that decides."""
    return float(next(iter(held_out.score(policy).values())).mean())


def save_run(folder: Path, policy: ShippedPolicy, algo: str, dataset: Dataset) -> None:
    """The bundle, with the users' histories and the record of what it learned from."""
    save_bundle(folder, policy, dataset.encoder, algo=algo)
    save_histories(folder, dataset, policy.memory)
    save_seen(folder, dataset.table, dataset.late_rows)


def ship(
    policy: ShippedPolicy, algo: str, dataset: Dataset, seed: int, folder: Path, progress: Progress
) -> None:
    progress("update on all rows", 0, "")
    save_run(folder, policy.refit(dataset, Part.ALL, seed, progress).eval(), algo, dataset)
    progress("update on all rows", 1, "")


def results_of(
    algo: str, verdict: str, tables: dict[str, Comparison], trained: TrainedAgent | None, **fields: Any
) -> Results:
    """Of a run that ships `algo`. If that is an agent as it was before any training, the verdict says so."""
    curve = trained.curve if trained else []
    if trained and algo == trained.algo and max(curve, key=itemgetter(1)) == curve[0]:
        verdict += " Its training did not improve on the ranking that it started from, which is kept."
    return Results(algo=algo, verdict=verdict, comparisons=tables, curve=curve, **fields)
