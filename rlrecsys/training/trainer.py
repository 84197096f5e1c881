"""Training one agent to the end, with checkpoints."""

from contextlib import suppress
from io import BytesIO
from typing import Any

import ray
import torch

from rlrecsys.agents.agent import Agent, AgentConfig
from rlrecsys.core.errors import TrainingError
from rlrecsys.core.local_ray import environment, local_ray
from rlrecsys.core.location import Location
from rlrecsys.core.progress import Progress, silent
from rlrecsys.training.algorithm import Record, SlateAlgorithm, SlateAlgorithmConfig
from rlrecsys.training.cluster import with_free_gpus
from rlrecsys.training.job import RESTARTS, Resources, SharedJob, TrainingJob

NODE_START_SECONDS = 1800
"""RLlib waits 100 seconds for its learners, in which no cloud starts a node."""


def train_agent(
    job: TrainingJob,
    agent_class: type[Agent],
    settings: AgentConfig,
    seed: int = 0,
    resources: Resources = Resources(),
    checkpoint: Location | None = None,
    progress: Progress = silent,
) -> Record:
    """Go on from `checkpoint` if it exists, and write it after each validation."""
    with local_ray():
        if _runs_on_any_device(job, agent_class):
            resources = with_free_gpus(resources)
        if resources.runners or resources.learners:
            job = SharedJob(ray.put(job))
        config = SlateAlgorithmConfig().for_job(job, agent_class, settings, seed, resources)
        for _ in range(RESTARTS):
            with suppress(ray.exceptions.RayError):  # RLlib replaces a lost runner, but no learner
                return _trained(config, checkpoint, progress)
        return _trained(config, checkpoint, progress)


def _runs_on_any_device(job: TrainingJob, agent_class: type[Agent]) -> bool:
    """A plug-in may have been written for the CPU alone, so it gets a GPU only when that is asked for."""
    kinds = (agent_class, *map(type, job.world.modules()))
    return all(kind.__module__.partition(".")[0] in ("rlrecsys", "torch") for kind in kinds)


def _trained(config: SlateAlgorithmConfig, checkpoint: Location | None, progress: Progress) -> Record:
    with environment(TRAIN_PLACEMENT_GROUP_TIMEOUT_S=str(NODE_START_SECONDS)):
        algorithm = config.build_algo()
    try:
        restore(algorithm, checkpoint)
        while not algorithm.done:
            result = advance(algorithm, checkpoint)
            done = 1.0 if algorithm.done else result["steps"] / config.settings.steps
            note = f"validation {result['validation']:.3f}, best {result['best_validation']:.3f}"
            progress("agent", done, note)
        return algorithm.record
    finally:
        algorithm.stop()


def advance(algorithm: SlateAlgorithm, checkpoint: Location | None) -> dict[str, Any]:
    """Train up to the next validation, and save."""
    try:
        result = algorithm.train()
    except ray.exceptions.RayTaskError as error:  # a remote learner's, wrapped in its traceback
        raise error.cause if isinstance(error.cause, TrainingError) else error from None
    if checkpoint:
        checkpoint.write(snapshot(algorithm))
    return result


def snapshot(algorithm: SlateAlgorithm) -> bytes:
    """Weights, target network, optimiser, replay and the step count that drives every schedule."""
    torch.save(algorithm.get_state() | {"settings": algorithm.config.settings}, buffer := BytesIO())
    return buffer.getvalue()


def read_snapshot(content: bytes) -> dict[str, Any]:
    """On the CPU. The learner and replay move their own parts to wherever they now run."""
    return torch.load(BytesIO(content), "cpu", weights_only=False)


def restore(algorithm: SlateAlgorithm, checkpoint: Location | None) -> None:
    """Take up the checkpoint, if there is one that was written under the same settings."""
    if checkpoint and checkpoint.is_file():
        state = read_snapshot(checkpoint.read())
        if state["settings"] == algorithm.config.settings:
            algorithm.set_state(state)
