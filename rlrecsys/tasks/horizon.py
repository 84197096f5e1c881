"""Over how many days a user's reward is optimised."""

import torch

from rlrecsys.core.errors import InputError
from rlrecsys.data.dataset import Dataset, Part
from rlrecsys.models.effects.log import FEWEST_RETURNS, VisitLog
from rlrecsys.models.effects.nuisance import DAY

USUAL_DAYS = 28


def supported_days(dataset: Dataset, users: torch.Tensor) -> float:
    """At most half of training's span, so that half of its `users` [U] were watched for the whole horizon."""
    return (
        min(USUAL_DAYS, int(_span(dataset) / 2)) if VisitLog(dataset, Part.TRAIN, users, 1).has_returns else 0
    )


def settled_days(dataset: Dataset, asked: float | None, supported: float) -> float:
    if asked and not supported:
        raise InputError(
            f"--horizon-days needs lists with their times over several days, at least {FEWEST_RETURNS} "
            "return visits, and the default split and user model."
        )
    if asked and asked > _span(dataset):
        raise InputError(f"--horizon-days can be {int(_span(dataset))} at most, the days that training sees.")
    return supported if asked is None else asked


def _span(dataset: Dataset) -> float:
    times = dataset.sequences.times[dataset.parts == Part.TRAIN]
    return float(times.max() - times.min()) / DAY
