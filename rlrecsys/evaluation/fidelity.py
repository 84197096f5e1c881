"""How well the user model predicts steps that it was not fitted to."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy, cross_entropy

from rlrecsys.core.policy import MASKED
from rlrecsys.data.dataset import Dataset, Part
from rlrecsys.evaluation.predictions import StepPredictions, predictions, replayed
from rlrecsys.evaluation.results import Comparison
from rlrecsys.models.effects.model import EffectsModel
from rlrecsys.models.user.choice import POSITIONS, TINY
from rlrecsys.models.user.model import UserModel
from rlrecsys.models.user.replayed import Replayed

Scores = dict[str, dict[str, Tensor]]
Measure = Callable[[Any], tuple[Tensor, Scores]]
"""Which of a batch's steps count, and each predictor's metrics for every step."""


@torch.no_grad()
def fidelity(
    model: UserModel | EffectsModel, dataset: Dataset, part: Part = Part.TEST, users: Tensor | None = None
) -> dict[str, Comparison]:
    """Choices, clicks and leaving on held-out steps, each beside a predictor blind to the user."""
    measures = {
        "choices": _listed_choices(dataset) if dataset.has_impressions else _constructed_choices(dataset)
    }
    if dataset.cut_in_time:  # or every test step is some user's last
        measures["leaving"] = _leaving(dataset)
    batches: Iterable[tuple[StepPredictions, Any]]
    if isinstance(model, UserModel) and not dataset.has_impressions:
        batches = replayed(model, dataset, part, users)
    else:
        batches = ((each, each) for each in predictions(model, dataset, part, users))
        measures["clicks"] = ("User model: clicks per list", "Observed against predicted.", _clicks)
    measured: dict[str, list[tuple[Tensor, Tensor, Scores]]] = {key: [] for key in measures}
    for predicted, choices in batches:
        for key, (_, _, measure) in measures.items():
            measured[key].append((predicted.users, *measure(choices if key == "choices" else predicted)))
    return {
        key: _comparison(*measures[key][:2], parts)
        for key, parts in measured.items()
        if any(counts.any() for _, counts, _ in parts)
    }


def _comparison(title: str, method: str, parts: list[tuple[Tensor, Tensor, Scores]]) -> Comparison:
    users = torch.cat([users[counts] for users, counts, _ in parts])
    scores = {
        name: {
            metric: torch.cat([each[name][metric][counts] for _, counts, each in parts]) for metric in metrics
        }
        for name, metrics in parts[0][2].items()
    }
    return Comparison.of(
        title, "held-out", f"{len(users):,} steps. {method}", scores, list(scores)[-1], users
    )


def _choice_metrics(logits: Tensor, taken: Tensor) -> dict[str, Tensor]:
    shares = taken / taken.sum(1, keepdim=True).clamp(min=1)
    return {
        "log-loss": cross_entropy(logits, shares, reduction="none"),
        "precision@1": taken.gather(1, logits.argmax(1, keepdim=True))[:, 0].float(),
    }


def _training_rows(dataset: Dataset) -> Tensor:
    return (dataset.parts == Part.TRAIN)[dataset.sequences.row_steps]


def _listed_choices(dataset: Dataset) -> tuple[str, str, Measure]:
    rows = _training_rows(dataset) & (dataset.sequences.positions >= 0)
    slots, clicks = dataset.sequences.positions[rows].clamp(max=POSITIONS - 1), dataset.sequences.clicks[rows]
    rates = (slots[clicks].bincount(minlength=POSITIONS) + 0.5) / (slots.bincount(minlength=POSITIONS) + 1)

    def measure(predicted: StepPredictions) -> tuple[Tensor, Scores]:
        assert predicted.clicks is not None
        steps = predicted.steps
        taken, by_slot = steps.clicks & steps.listed, rates[steps.positions.clamp(0, POSITIONS - 1)]
        logits = {
            name: chances.clamp(min=TINY).log().masked_fill(~steps.listed, MASKED)
            for name, chances in {"user model": predicted.clicks, "position only": by_slot}.items()
        }
        return taken.any(1), {name: _choice_metrics(values, taken) for name, values in logits.items()}

    return "User model: which item of a list is clicked", "Lists with a click, as they were shown.", measure


def _constructed_choices(dataset: Dataset) -> tuple[str, str, Measure]:
    counts = dataset.clicks(Part.TRAIN)

    def measure(replayed: Replayed) -> tuple[Tensor, Scores]:
        scores = replayed.constructed_scores(replayed.model.choice)
        taken = torch.zeros_like(scores, dtype=torch.bool).scatter_(1, replayed.steps.items[:, :1], True)
        logits = {"user model": scores, "popularity": (counts[replayed.items] + 0.5).log().expand_as(scores)}
        metrics = {
            name: _choice_metrics(values + replayed.log_weights, taken) for name, values in logits.items()
        }
        return replayed.steps.clicks[:, 0], metrics

    method = "The log has no impressions, so the display sets are constructed from the catalogue."
    return "User model: which item is consumed", method, measure


def _clicks(predicted: StepPredictions) -> tuple[Tensor, Scores]:
    assert predicted.clicks is not None
    listed = predicted.steps.listed
    clicks = {"user model": predicted.clicks, "observed": predicted.steps.clicks.float()}
    return listed.any(1), {name: {"clicks": (each * listed).sum(1)} for name, each in clicks.items()}


def _leaving(dataset: Dataset) -> tuple[str, str, Measure]:
    ends = dataset.sequences.ends[dataset.leave_known(Part.TRAIN) & (dataset.parts == Part.TRAIN)]
    rate = (ends.sum() + 0.5) / (len(ends) + 1)

    def measure(predicted: StepPredictions) -> tuple[Tensor, Scores]:
        left = predicted.steps.ends.float()
        scores = {
            name: {
                "log-loss": binary_cross_entropy(chance, left, reduction="none"),
                "predicted − observed rate": chance - left,
            }
            for name, chance in {
                "user model": predicted.leaving,
                "constant rate": rate.expand_as(left),
            }.items()
        }
        return predicted.leave_known, scores

    return "User model: whether the visit ends", "Visits that the log cuts off are left out.", measure
