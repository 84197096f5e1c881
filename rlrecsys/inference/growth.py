"""New items for a trained policy. Known items keep their numbers and their weights."""

from dataclasses import replace

import numpy as np
import polars as pl
import torch
from torch import Tensor
from torch.nn.functional import pad

from rlrecsys.agents.newcomers import Newcomers
from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.core.errors import InputError
from rlrecsys.core.seeding import seeded
from rlrecsys.data.encoder import LogEncoder
from rlrecsys.data.features.catalogue import with_whole_last_days
from rlrecsys.data.io.tables import Source, read_table
from rlrecsys.data.schema.columns import CATALOGUE
from rlrecsys.data.schema.vocabulary import extended
from rlrecsys.inference.recommender import Recommender
from rlrecsys.recommenders.registry import build_policy

EXAMPLES = 20_000
"""This many known items, the commonest, teach what features mean."""

VECTORS, FEATURE_MAP = "model.vectors", "model.feature_map"
PLACED = (VECTORS, "placed_vectors")
"""A weight whose name ends so has a row for each item, and a new item's row is predicted from metadata."""


def with_items(recommender: Recommender, catalogue: Source) -> Recommender:
    """A recommender that also offers the items of `catalogue`, each placed by its metadata."""
    known = len(recommender.encoder.items)
    encoder = grown_encoder(recommender.encoder, catalogue)
    if len(encoder.items) == known:
        return recommender
    features = encoder.item_features(np.r_[: min(known, EXAMPLES), known : len(encoder.items)])
    policy = grown_policy(recommender.policy, len(encoder.items), features)
    grown = Recommender(policy, encoder, model=recommender.model)
    grown.known = recommender.known  # no history holds a new item, so none is encoded again
    return grown


def grown_encoder(encoder: LogEncoder, catalogue: Source) -> LogEncoder:
    """With the new items of `catalogue`. For the known among them, its columns replace what was there."""
    rows = with_whole_last_days(read_table(catalogue, CATALOGUE, encoder.conventions.options, False).rows)
    numbers = encoder.item_numbers(rows["item"]).numpy()
    if (numbers >= 0).all() and (rows.is_empty() or rows.width == 1):
        return encoder
    items = extended(encoder.items, rows["item"].filter(numbers < 0))
    known = encoder.items.to_frame() if encoder.catalogue is None else encoder.catalogue
    try:
        whole = pl.concat([known, rows], how="diagonal_relaxed")
    except pl.exceptions.PolarsError as error:
        raise InputError(f"the new items do not fit the catalogue ({str(error).splitlines()[0]}).") from None
    given = len(known) + np.arange(len(rows))
    places = np.r_[: len(known), given[numbers < 0]]
    updated = places.copy()
    updated[numbers[numbers >= 0]] = given[numbers >= 0]
    whole = whole[places].with_columns(whole.select(rows.columns)[updated]).with_columns(item=items)
    return replace(encoder, items=items, catalogue=whole)


def grown_policy(policy: ShippedPolicy, items: int, features: Tensor) -> ShippedPolicy:
    """`features` has rows for the first known items, then for every new one."""
    spec, weights, added = policy.spec.model_dump(), policy.state_dict(), items - policy.spec.items
    spec["items"] = items
    newcomers = Newcomers(*features.split([len(features) - added, added]))
    for name in [name for name in weights if name.endswith(PLACED)]:
        slopes, average = newcomers.regression(weights[name])
        weights[name] = torch.cat([weights[name], average + newcomers.added @ slopes])
        if name.startswith("model."):
            spec["log_shape"] |= {"items": items, "item_feature_size": features.shape[1]}
        if name == VECTORS:
            weights[FEATURE_MAP] = slopes
    with seeded(0):
        grown = build_policy(spec)
    for name, wanted in grown.state_dict().items():
        # Anything else that is kept by item starts at zero. An empty buffer takes whatever size was saved.
        if wanted.numel() and weights[name].shape != wanted.shape:
            sizes = zip(reversed(weights[name].shape), reversed(wanted.shape), strict=True)
            weights[name] = pad(weights[name], [end for had, has in sizes for end in (0, has - had)])
    grown.load_state_dict(weights)
    with seeded(0):
        return grown.eval().placing(newcomers)
