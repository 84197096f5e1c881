"""Trials that share no world: each fits a whole method, and reports once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ray import tune

from rlrecsys.core.errors import InputError, TrainingError
from rlrecsys.core.location import Location
from rlrecsys.training.cluster import cannot_see, node_name
from rlrecsys.training.job import Resources
from rlrecsys.training.sweeps.search import Axis, Point, Search


@dataclass(frozen=True)
class FitStudy:
    attempt: Callable[[Point, Location], tuple[float, int]]
    """Fits at a point, with a folder of its own, and gives the validation score and an agent's steps."""
    space: dict[str, Axis]
    first_points: list[Point]
    seed: int
    resources: Resources
    folder: Location

    def axes(self, search: Search) -> dict[str, Axis]:
        return self.space

    def starts(self, search: Search) -> list[Point]:
        return self.first_points


class Fit(tune.Trainable):
    def setup(self, config: Point, study: FitStudy) -> None:
        self.study = study

    def reset_config(self, new_config: Point) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        if reason := cannot_see(self.study.folder):  # a node that joined after the sweep began
            raise InputError(reason)
        ended = {"done": True, "validations": 1, "node": node_name()}
        try:
            score, steps = self.study.attempt(self.config, self.study.folder / self.trial_name)
        except (InputError, TrainingError) as error:  # another try would end the same way
            ending = "refused" if isinstance(error, InputError) else "diverged"
            failed = {"ending": ending, "error": str(error), "best_validation": float("nan")}
            return ended | failed | {"scores": (), "timesteps_total": 0}
        scores = {"validation": score, "best_validation": score, "scores": (score,)}
        return ended | scores | {"ending": "finished", "timesteps_total": steps}
