"""Fitting independent models side by side on a cluster, each in a Ray Train worker of its own."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import Any

from ray import cloudpickle, train
from ray.train.torch import TorchTrainer
from torch import nn

from rlrecsys.core.errors import RlrecsysError, TrainingError
from rlrecsys.core.local_ray import scratch_folder
from rlrecsys.training.cluster import Share, live_nodes, possible_nodes
from rlrecsys.training.job import Resources

RESTARTS = 3
MOST_CPUS = 4


def fit_side_by_side(
    fits: Mapping[str, Callable[[], nn.Module]], resources: Resources
) -> Iterator[tuple[str, nn.Module]]:
    """Each stage's model, as soon as it is fitted. A worker that is lost starts its model again."""
    # A GPU node is costly to start, so only one that is up is taken unasked.
    node = max(possible_nodes() if resources.gpus_per_learner else live_nodes())
    share = Share(GPU=min(node.GPU, 1), CPU=min(node.CPU, MOST_CPUS))
    with ThreadPool(len(fits)) as pool:  # unlike an executor's, its threads do not hold up Ctrl-C
        yield from pool.imap_unordered(lambda stage: (stage, _fitted(stage, fits[stage], share)), fits)


def _fitted(stage: str, fit: Callable[[], nn.Module], share: Share) -> nn.Module:
    reserved = {name: amount for name, amount in share._asdict().items() if amount}
    with scratch_folder() as folder:
        trainer = TorchTrainer(
            partial(_attempt, fit),
            train_loop_config={},
            scaling_config=train.ScalingConfig(use_gpu=bool(share.GPU), resources_per_worker=reserved),
            run_config=train.RunConfig(
                storage_path=str(folder), failure_config=train.FailureConfig(RESTARTS)
            ),
        )
        try:
            outcome = cloudpickle.loads(trainer.fit().return_value)
        except train.TrainingFailedError as error:
            reason = str(error).strip().splitlines()[-1]
            raise TrainingError(f"fitting the {stage} failed {1 + RESTARTS} times: {reason}") from error
    if isinstance(outcome, RlrecsysError):
        raise outcome
    return outcome


def _attempt(fit: Callable[[], nn.Module], config: Any) -> bytes:
    """Pickled, since Ray Train returns no tensors, and its checkpoints would need a shared folder."""
    try:
        return cloudpickle.dumps(fit())
    except RlrecsysError as error:  # another try would end the same way
        return cloudpickle.dumps(error)
