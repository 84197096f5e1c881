"""Training one agent to the end, with checkpoints."""

from pathlib import Path

import torch

from rlrecsys.agents.agent import Agent, AgentConfig
from rlrecsys.core.files import written_whole
from rlrecsys.core.local_ray import local_ray
from rlrecsys.core.progress import Progress, silent
from rlrecsys.training.algorithm import Record, SlateAlgorithmConfig
from rlrecsys.training.task import Resources, Task


def train_agent(
    task: Task,
    agent_class: type[Agent],
    settings: AgentConfig,
    seed: int = 0,
    resources: Resources = Resources(),
    checkpoint: Path | None = None,
    progress: Progress = silent,
) -> Record:
    """Go on from `checkpoint` if it exists, and write it after each validation."""
    with local_ray():
        algorithm = SlateAlgorithmConfig().for_task(task, agent_class, settings, seed, resources).build_algo()
        try:
            if checkpoint and checkpoint.exists():
                algorithm.set_state(torch.load(checkpoint, weights_only=False))
            while not algorithm.done:
                result = algorithm.train()
                if checkpoint:
                    with written_whole(checkpoint) as scratch:
                        torch.save(algorithm.get_state(), scratch)
                done = 1.0 if algorithm.done else result["steps"] / settings.steps
                progress(
                    "agent",
                    done,
                    f"validation {result['validation']:.3f}, best {result['best_validation']:.3f}",
                )
            return algorithm.record
        finally:
            algorithm.stop()
