"""Whether the user model's chances come true on steps that it was not fitted to."""

import torch
from torch import Tensor

from rlrecsys.data.dataset import Dataset, Part
from rlrecsys.evaluation.intervals import estimate
from rlrecsys.evaluation.predictions import predictions
from rlrecsys.evaluation.results import Calibration
from rlrecsys.models.effects.model import EffectsModel
from rlrecsys.models.user.model import UserModel

BINS, LONGEST_VISIT = 10, 20
FEWEST = 20
"""A point rests on at least this many slots or steps."""


def calibration(model: UserModel | EffectsModel, dataset: Dataset) -> Calibration:
    slots, steps = [], []
    for part in predictions(model, dataset, Part.TEST):
        if part.clicks is not None:
            users = part.users[:, None].expand_as(part.clicks)
            slots.append([each[part.steps.listed] for each in (part.clicks, part.steps.clicks, users)])
        steps.append([each[part.leave_known] for each in (part.leaving, part.steps.ends, part.depths)])
    return Calibration(
        clicks=click_bins(*map(torch.cat, zip(*slots, strict=True))) if slots else [],
        visit_length=survival(*map(torch.cat, zip(*steps, strict=True)))
        if steps and dataset.cut_in_time
        else [],
    )


def click_bins(chances: Tensor, clicks: Tensor, users: Tensor) -> list[Calibration.Bin]:
    """Equally many slots in each bin, from the least likely to be clicked."""
    count = min(BINS, len(chances) // FEWEST)
    return [
        Calibration.Bin(
            predicted=float(chances[slots].mean()), observed=estimate(clicks[slots], users[slots])
        )
        for slots in (chances.argsort().tensor_split(count) if count else [])
    ]


def survival(chances: Tensor, left: Tensor, depths: Tensor) -> list[Calibration.Survival]:
    """Kaplan and Meier's share of visits that outlast each step, from the leaves and from their chances."""
    present = depths.bincount()[:LONGEST_VISIT]
    known = int((present >= FEWEST).cumprod(0).sum())
    predicted, observed = (
        (1 - depths.bincount(leaves.float())[:known] / present[:known]).cumprod(0).tolist()
        for leaves in (chances, left)
    )
    return [
        Calibration.Survival(steps=step + 1, predicted=predicted[step], observed=observed[step])
        for step in range(known)
    ]
