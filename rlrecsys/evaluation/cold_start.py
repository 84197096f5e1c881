"""Whether new visitors get what is popular lately, or the policy's own list."""

from dataclasses import replace

import torch
from torch import Tensor

from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.data.dataset import Dataset, Part
from rlrecsys.evaluation.intervals import estimate
from rlrecsys.evaluation.ranking import HeldOut


def choose_cold_start(policy: ShippedPolicy, dataset: Dataset, validation: HeldOut) -> None:
    """Popularity must prove better on users' first steps.

    A log of lists cannot show that, as its clicks go to whatever the logging policy showed most.
    """
    log = validation.sequences
    firsts = validation.steps[validation.steps == log.step_offsets[log.step_users[validation.steps]]]
    if len(firsts) < 2 or dataset.has_impressions or policy.spec.algo in ("random", "popular"):
        return
    newcomers, scores = replace(validation, steps=firsts), []
    for clicks in (None, latest_clicks(dataset, Part.TRAIN)):
        policy.set_cold_start(clicks)
        scores.append(next(iter(newcomers.score(policy).values())))
    if not estimate(scores[1] - scores[0]).above_zero:
        policy.set_cold_start(None)


def with_cold_start_of(
    earlier: ShippedPolicy, policy: ShippedPolicy, dataset: Dataset, upto: Part = Part.ALL
) -> ShippedPolicy:
    """`policy`, which has gone on from `earlier` through the parts of `dataset` up to `upto`."""
    policy.set_cold_start(latest_clicks(dataset, upto) if earlier.spec.cold_start else None)
    return policy


def latest_clicks(dataset: Dataset, upto: Part) -> Tensor:
    """Their items, newest first. A user counts once for an item, so that nobody can make it popular alone."""
    log, items = dataset.sequences, len(dataset.item_features)
    rows = (log.clicks & (dataset.parts <= upto)[log.row_steps]).nonzero()[:, 0]
    steps = log.row_steps[rows]
    pairs, places = (log.step_users[steps] * items + log.items[rows]).unique(return_inverse=True)
    times = log.times.new_zeros(len(pairs)).scatter_reduce(0, places, log.times[steps].nan_to_num(), "amax")
    shuffled = torch.randperm(len(pairs), generator=torch.Generator().manual_seed(0))
    order = shuffled[times[shuffled].argsort(descending=True, stable=True)]
    return (pairs % items)[order if dataset.encoder.conventions.timed else shuffled]
