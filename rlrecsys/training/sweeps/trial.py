"""One trial as Tune sees it. Its process is reused, since importing RLlib takes longer than a small trial."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from ray import tune

from rlrecsys.agents.agent import Agent, AgentConfig
from rlrecsys.core.errors import InputError, TrainingError
from rlrecsys.core.local_ray import local_ray
from rlrecsys.core.location import Location
from rlrecsys.training.algorithm import SlateAlgorithm, SlateAlgorithmConfig
from rlrecsys.training.cluster import cannot_see, node_name
from rlrecsys.training.job import Resources, TrainingJob
from rlrecsys.training.sweeps.search import Axis, Point, Search, with_point, within
from rlrecsys.training.trainer import advance, read_snapshot, restore, snapshot


@dataclass(frozen=True)
class Study:
    """What all trials share."""

    job: TrainingJob
    agent_class: type[Agent]
    base: AgentConfig
    seed: int
    resources: Resources
    folder: Location

    def axes(self, search: Search) -> dict[str, Axis]:
        return search.axes(self.base)

    def starts(self, search: Search) -> list[Point]:
        """The points of the first trials."""
        return [within(self.axes(search), self.base.model_dump())]

    def config_at(self, point: Point) -> SlateAlgorithmConfig:
        settings = with_point(self.base, point)
        return SlateAlgorithmConfig().for_job(self.job, self.agent_class, settings, self.seed, self.resources)

    def checkpoint(self, trial: str) -> Location:
        return self.folder / f"{trial}.pt"


class Trial(tune.Trainable):
    """It keeps its own checkpoint, under its name. Tune's serve only to hand weights from trial to trial."""

    def setup(self, config: Point, study: Study) -> None:
        self.study, self.stack = study, ExitStack()
        self.algorithm: SlateAlgorithm | None = None

    def reset_config(self, new_config: Point) -> bool:
        self.cleanup()
        return True

    def cleanup(self) -> None:
        self.stack.close()
        self.algorithm = None

    def step(self) -> dict[str, Any]:
        if reason := cannot_see(self.study.folder):  # a node that joined after the sweep began
            raise InputError(reason)
        checkpoint = self.study.checkpoint(self.trial_name)
        if (algorithm := self.algorithm) is None:
            restore(algorithm := self._build(), checkpoint)
        try:
            if not algorithm.done:
                advance(algorithm, checkpoint)
        except TrainingError as error:  # another try would end the same way
            return self._result(algorithm) | {"done": True, "ending": "diverged", "error": str(error)}
        return self._result(algorithm) | ({"done": True, "ending": "finished"} if algorithm.done else {})

    def save_checkpoint(self, checkpoint_dir: str) -> dict[str, bytes]:
        assert self.algorithm is not None
        return {"snapshot": snapshot(self.algorithm)}

    def load_checkpoint(self, checkpoint: dict[str, bytes]) -> None:
        algorithm = self.algorithm or self._build()
        algorithm.set_state(read_snapshot(checkpoint["snapshot"]))

    def _build(self) -> SlateAlgorithm:
        self.stack.enter_context(local_ray())
        self.algorithm = algorithm = self.study.config_at(self.config).build_algo()
        self.stack.callback(algorithm.stop)
        return algorithm

    def _result(self, algorithm: SlateAlgorithm) -> dict[str, Any]:
        scores = [score for _, score in algorithm.record.curve]
        return {
            "validation": scores[-1],
            "best_validation": max(scores),
            "validations": len(scores) - 1,
            "timesteps_total": algorithm.record.steps,  # TensorBoard's horizontal axis
            "scores": tuple(scores),
            "node": node_name(),
        }
