"""Can the cluster do what is asked? Ray itself would wait for ever."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rlrecsys.core.errors import InputError
from rlrecsys.core.location import Location
from rlrecsys.training.job import Resources


class Share(NamedTuple):
    """What a process reserves, or what a node has."""

    GPU: float = 0
    CPU: float = 0

    def __str__(self) -> str:
        return f"{self.CPU:g} CPU" + f" and {self.GPU:g} GPU" * bool(self.GPU)


def remote_shares(resources: Resources) -> list[Share]:
    """As RLlib reserves them for runners and learners."""
    learner = Share(GPU=resources.gpus_per_learner, CPU=0 if resources.gpus_per_learner else 1)
    return [Share(CPU=1)] * resources.runners + [learner] * resources.learners


def trial_shares(resources: Resources) -> list[Share]:
    """A trial's own process comes first. It is the learner if there is no other."""
    return [
        Share(GPU=0 if resources.learners else resources.gpus_per_learner, CPU=1),
        *remote_shares(resources),
    ]


def require_for_run(resources: Resources) -> None:
    if resources.gpus_per_learner and not resources.learners and not torch.cuda.is_available():
        raise InputError(
            "resources: torch finds no GPU on this machine. "
            "Set gpus_per_learner to 0, or learners to 1 to learn on another node."
        )
    require(remote_shares(resources), "the run")


def require(shares: Sequence[Share], who: str) -> None:
    """Counts every node that is alive or that the autoscaler may add."""
    nodes = _possible_nodes(len(shares))
    if not fits(shares, nodes):
        total = Share(*map(sum, zip(*shares, strict=True)))
        offer = "; ".join(f"{count} node(s) with {node}" for node, count in Counter(nodes).items())
        raise InputError(
            f"resources: {who} needs {total} at once, and the cluster can give at most {offer}. "
            "Ask for fewer runners, learners or GPUs."
        )


def fits(shares: Sequence[Share], nodes: Sequence[Share]) -> bool:
    """First fit, GPUs first: a process cannot span nodes."""
    free = list(nodes)
    for share in sorted(shares, reverse=True):
        left = (Share(round(node.GPU - share.GPU, 4), node.CPU - share.CPU) for node in free)
        place = next(((index, node) for index, node in enumerate(left) if min(node) >= 0), None)
        if place is None:
            return False
        free[place[0]] = place[1]
    return True


def require_shared(file: Location) -> None:
    """A trial on a node that cannot see the run's folder would keep its checkpoints to itself."""
    here = ray.get_runtime_context().get_node_id()
    look = ray.remote(num_cpus=0)(lambda: file.is_file())
    for node in ray.nodes():
        if file.on_disk and node["Alive"] and node["NodeID"] != here and node["Resources"].get("CPU"):
            there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
            if not ray.get(look.options(scheduling_strategy=there).remote()):
                raise InputError(
                    f"the node at {node['NodeManagerAddress']} cannot see {file}. "
                    "Put --out in a folder that all nodes share, or in object storage."
                )


def _possible_nodes(enough: int) -> list[Share]:
    alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    scaling = ray._private.state.state.get_cluster_config()
    planned = [
        group.resources
        for group in (scaling.node_group_configs if scaling else ())
        for _ in range(enough if group.max_count < 0 else group.max_count)
    ]
    present, future = (
        Counter(Share(node.get("GPU", 0), node.get("CPU", 0)) for node in nodes) for nodes in (alive, planned)
    )
    return list((present | future).elements())  # the autoscaler's limits include the nodes that are up
