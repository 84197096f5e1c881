"""Computing many users' slates on a cluster."""

from collections.abc import Iterator
from contextlib import contextmanager

import ray
import torch
from ray import cloudpickle
from torch import Tensor

from rlrecsys.core.local_ray import local_ray
from rlrecsys.core.observation import Slates
from rlrecsys.core.policy import HistoryPolicy
from rlrecsys.data.decision_points import SPREAD, DecisionPoints

FEWEST_POINTS = 20_000
"""For each task. With fewer, starting it would take longer than its work."""


@contextmanager
def scoring_on(address: str | None) -> Iterator[None]:
    """In the block, slates are computed by Ray tasks, which Ray runs again if their worker is lost."""
    with local_ray(address):
        token = SPREAD.set(_spread)
        try:
            yield
        finally:
            SPREAD.reset(token)


def _spread(
    points: DecisionPoints, policy: HistoryPolicy, k: int, generator: torch.Generator, places: Tensor | None
) -> Slates | None:
    places = torch.arange(len(points.users)) if places is None else places
    if (tasks := min(len(places) // FEWEST_POINTS, int(ray.cluster_resources().get("CPU", 0)))) < 2:
        return None
    shared = ray.put(cloudpickle.dumps((points, policy)))  # as bytes, since shared arrays are read-only
    seeds = torch.randint(2**62, (tasks,), generator=generator).tolist()
    shares = zip(seeds, places.tensor_split(tasks), strict=True)
    return Slates.concatenate(ray.get([_slates.remote(shared, k, seed, own.clone()) for seed, own in shares]))


@ray.remote
def _slates(shared: bytes, k: int, seed: int, places: Tensor) -> Slates:
    points, policy = cloudpickle.loads(shared)
    return points.recommend(policy, k, torch.Generator().manual_seed(seed), places)
