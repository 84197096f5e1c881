"""What a policy's lists look like: how much of the catalogue, how popular, how alike, and some examples."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import normalize

from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.core.observation import NO_ITEM
from rlrecsys.data.dataset import Dataset, Part
from rlrecsys.data.decision_points import DecisionPoints
from rlrecsys.evaluation.intervals import estimate
from rlrecsys.evaluation.ranking import HeldOut
from rlrecsys.evaluation.results import Lists
from rlrecsys.inference.titles import titles

LISTS, EXAMPLES, RECENT = 2000, 3, 5
HEAD = 0.1
"""The share of the catalogue that counts as popular."""


def describe_lists(
    dataset: Dataset, policies: Mapping[str, ShippedPolicy], shipped: str, vectors: Tensor, k: int
) -> Lists:
    """At test steps with a click. Items are alike by the catalogue's features, or failing those `vectors`."""
    log, features = dataset.sequences, dataset.item_features
    steps = HeldOut.among(log, dataset.encoder, dataset.parts == Part.TEST, LISTS).steps
    points, parts = DecisionPoints.before(steps, log, dataset.encoder), dataset.parts[log.row_steps]
    clicks = log.items[log.clicks & (parts == Part.TRAIN)].bincount(minlength=len(features))
    head = clicks.topk(max(1, round(HEAD * len(clicks)))).indices
    directions = features if features.shape[1] else vectors
    directions = normalize(directions - directions.mean(0))
    slates = {name: points.slates(policy, k) for name, policy in policies.items()}
    return Lists(
        count=len(steps),
        size=k,
        rows={name: variety(items, points.users, head, directions) for name, items in slates.items()},
        popular_among_clicks=float(
            torch.isin(log.items[log.clicks & (parts == Part.TEST)], head).float().mean()
        ),
        examples=_examples(points, {name: slates[name] for name in (shipped, *list(slates)[:2])}),
    )


def variety(slates: Tensor, users: Tensor, head: Tensor, directions: Tensor) -> Lists.Variety:
    """Of lists [B, k], given the popular items and a unit vector for each item."""
    filled = slates != NO_ITEM
    sizes, counts = filled.sum(1), slates[filled].bincount().double()
    vectors = directions[slates] * filled[..., None]
    cosines = vectors.sum(1).square().sum(1) - vectors.square().sum((1, 2))
    several = sizes > 1
    distances = (1 - cosines / (sizes * (sizes - 1)))[several]
    return Lists.Variety(
        coverage=float((counts > 0).sum() / len(directions)),
        overlap=float((counts * (counts - 1)).sum() / ((len(slates) - 1) * counts.sum()).clamp(min=1)),
        popular=estimate(torch.isin(slates, head).sum(1) / sizes.clamp(min=1), users),
        diversity=estimate(distances, users[several]) if several.any() else None,
    )


def _examples(points: DecisionPoints, slates: Mapping[str, Tensor]) -> list[Lists.Example]:
    """Evenly spread over the users, who stay unnamed because reports get passed around."""
    log = points.sequences

    def named(items: Tensor) -> list[str]:
        return titles(points.encoder, items[items != NO_ITEM].numpy()).to_list()

    def example(place: int) -> Lists.Example:
        rows = slice(
            log.row_offsets[log.step_offsets[points.users[place]]], log.row_offsets[points.stops[place]]
        )
        recent = log.items[rows][log.clicks[rows]][-RECENT:]
        return Lists.Example(
            recent=named(recent), lists={name: named(items[place]) for name, items in slates.items()}
        )

    count = len(points.users)
    return [
        example(place)
        for place in sorted({count * (2 * nth + 1) // (2 * EXAMPLES) for nth in range(EXAMPLES)})
    ]
