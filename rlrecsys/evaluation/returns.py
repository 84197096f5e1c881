"""How well the user model predicts whether and when held-out users come back."""

import torch
from torch import Tensor

from rlrecsys.data.dataset import Dataset, Part
from rlrecsys.evaluation.intervals import estimate
from rlrecsys.evaluation.predictions import explained
from rlrecsys.evaluation.results import Calibration, Comparison
from rlrecsys.models.effects.model import EffectsModel

DAYS = (0.25, 0.5, 1, 2, 4, 7, 14, 28, 56, 112)
FEWEST = 20


@torch.no_grad()
def return_forecasts(model: EffectsModel, dataset: Dataset, held_out: Tensor) -> tuple[Tensor, ...]:
    """For the ends of visits among the steps marked [S]: the users, the days watched, the gaps, and the
    predicted chance of a return within each of `DAYS` [n, D]."""
    users = dataset.sequences.step_users[held_out].bincount(minlength=len(dataset.users)) > 0
    parts = []
    for run in explained(model, dataset, Part.TEST, users):
        ends = run.histories[run.ends]
        chances = torch.stack([run.back_within(torch.full_like(ends.gaps, days)) for days in DAYS], 1)
        parts.append(
            [each[held_out[ends.numbers]] for each in (ends.users, ends.watched, ends.gaps, chances)]
        )
    return tuple(map(torch.cat, zip(*parts, strict=True)))


def return_curve(users: Tensor, watched: Tensor, gaps: Tensor, chances: Tensor) -> list[Calibration.Return]:
    """Each point rests on the visits that the log watched for that long, so the log's end biases none."""
    return [
        Calibration.Return(
            days=days,
            predicted=float(predicted[known].mean()),
            observed=estimate(gaps[known] <= days, users[known]),
        )
        for days, predicted in zip(DAYS, chances.T, strict=True)
        if (known := watched >= days).sum() >= FEWEST
    ]


def return_fidelity(users: Tensor, watched: Tensor, gaps: Tensor, chances: Tensor) -> dict[str, Comparison]:
    """At the first of `DAYS` by which half of those who return have done so."""
    if not gaps.isfinite().any():
        return {}
    column = min(int((torch.tensor(DAYS) < gaps[gaps.isfinite()].median()).sum()), len(DAYS) - 1)
    if (known := watched >= DAYS[column]).sum() < FEWEST:
        return {}
    back, predicted = (gaps[known] <= DAYS[column]).float(), chances[known, column]
    scores = {
        name: {
            "log-loss": torch.nn.functional.binary_cross_entropy(chance, back, reduction="none"),
            "predicted − observed rate": chance - back,
        }
        for name, chance in {"user model": predicted, "constant rate": back.mean().expand_as(back)}.items()
    }
    title = f"User model: whether the user is back within {DAYS[column]:g} days"
    method = f"{len(back):,} visits. Those that the log did not watch for so long are left out."
    return {"returns": Comparison.of(title, "held-out", method, scores, "constant rate", users[known])}
