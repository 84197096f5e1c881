"""Whether the user model's chances come true on steps that it was not fitted to."""

from itertools import islice

import torch
from torch import Tensor
from torch.nn.functional import pad

from rlrecsys.core.observation import History
from rlrecsys.core.seeding import generator_for
from rlrecsys.data.dataset import Dataset, Part
from rlrecsys.evaluation.intervals import estimate
from rlrecsys.evaluation.results import Calibration
from rlrecsys.models.user.fitting import examples
from rlrecsys.models.user.model import UserModel
from rlrecsys.models.user.replayed import replay

BATCHES, BATCH_SIZE = 8, 4096
BINS, LONGEST_VISIT = 10, 20
FEWEST = 20
"""A point rests on at least this many slots or steps."""


@torch.no_grad()
def calibration(model: UserModel, dataset: Dataset) -> Calibration:
    generator = generator_for(0, "calibration")
    batches = examples(dataset, model.config.memory, [Part.TEST]).batches(BATCH_SIZE, generator)
    slots, steps = [], []
    for batch in islice(batches, BATCHES):
        replayed = replay(model, batch, generator=generator)
        if dataset.has_impressions:
            listed = replayed.listed
            chances, users = replayed.click_log_chances()[0].exp(), batch.users[:, None].expand_as(listed)
            slots.append([each[listed] for each in (chances, replayed.steps.clicks, users)])
        leaving = model.leave_logits(replayed.after, replayed.context).sigmoid()
        depths = _depths(batch.history)[batch.targets]
        steps.append([each[replayed.leave_known] for each in (leaving, replayed.steps.ends, depths)])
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


def _depths(history: History) -> Tensor:
    """How many steps of its visit came before each step [B, T]."""
    places = torch.arange(history.ends.shape[1])
    opens = pad((history.ends | ~history.shown.any(2))[:, :-1], (1, 0), value=True)
    return places - (places * opens).cummax(1).values
