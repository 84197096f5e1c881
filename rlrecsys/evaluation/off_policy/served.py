"""What a policy would have shown on a site, under the rules that each logged list was made under."""

from contextlib import suppress

import polars as pl
import torch
from pydantic import TypeAdapter, ValidationError
from torch import Tensor

from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.core.errors import InputError
from rlrecsys.core.seeding import generator_for
from rlrecsys.data.decision_points import DecisionPoints
from rlrecsys.data.schema.columns import LIST_RULES
from rlrecsys.data.schema.vocabulary import factorize
from rlrecsys.inference.catalogue import Catalogue, ItemRules, RuleError
from rlrecsys.inference.rules import Rules
from rlrecsys.inference.steering import Steering

LAYERS = TypeAdapter(list[Rules])
MASK_BYTES = 2**28


def as_served(policy: ShippedPolicy, points: DecisionPoints, k: int, rules: pl.Series | None) -> Tensor:
    """Item numbers [B, k], without exploration. `rules` has a cell for each point."""
    generator, catalogue, slates = generator_for(0, "ranking"), Catalogue(points.encoder), []
    if rules is None:
        return Steering.of(points).slates(policy, k, generator).choices
    for places in torch.arange(len(rules)).split(max(1, MASK_BYTES // len(points.encoder.items))):
        which, distinct = factorize(rules.gather(places.numpy()).cast(pl.String).fill_null(""))
        steering = Steering(points[places], [_resolved(catalogue, text) for text in distinct], which)
        slates.append(steering.slates(policy, k, generator).choices)
    return torch.cat(slates)


def _resolved(catalogue: Catalogue, logged: str) -> ItemRules:
    """Rules on a column that the site has added since training cannot be known, and are left out."""
    try:
        layers, known = [rules.as_text() for rules in LAYERS.validate_json(logged or "[]")], []
    except ValidationError:
        remedy = f"Leave the column out with --column {LIST_RULES}=."
        raise InputError(
            f"column '{LIST_RULES}': '{logged[:60]}' is not what a server writes. {remedy}"
        ) from None
    for layer in layers:
        with suppress(RuleError):
            catalogue.resolve(layer)
            known.append(layer)
    return catalogue.resolve(*known)
