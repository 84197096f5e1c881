"""Handing a workflow's heavy stages to a cluster. Ray takes seconds to import, so only then is it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rlrecsys.data.dataset import Dataset
    from rlrecsys.training.job import Resources
    from rlrecsys.workflows.runs import Draft


def scoring_at(address: str | None) -> AbstractContextManager[None]:
    if not address:
        return nullcontext()
    from rlrecsys.training.scoring import scoring_on

    return scoring_on(address)


@contextmanager
def training_at(address: str | None, resources: "Resources") -> Iterator[None]:
    """In the block, Ray prepares shards, fits and scores: at `address`, or here if `workers` is set."""
    if not (address or resources.workers):
        yield
        return
    from rlrecsys.training.cluster import Share, require
    from rlrecsys.training.fitting import fit_side_by_side
    from rlrecsys.training.placement import FITTING
    from rlrecsys.training.scoring import scoring_on

    with scoring_on(address):
        require([Share(CPU=1)] * (resources.workers or 0), "fitting")
        token = FITTING.set(partial(fit_side_by_side, resources))
        try:
            yield
        finally:
            FITTING.reset(token)


def loader_for(draft: "Draft") -> Callable[..., "Dataset"]:
    """Shards lie beside the run, where a cluster's nodes reach them."""
    from rlrecsys.data.sharding import load_log
    from rlrecsys.training.placement import FITTING

    folder = draft.scratch / "shards"
    if FITTING.get() is None:
        return partial(load_log, folder=folder if folder.on_disk else None)
    from rlrecsys.training.preparing import prepare_on_cluster

    return partial(load_log, folder=folder, each=prepare_on_cluster)
