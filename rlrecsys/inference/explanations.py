"""Why each item was recommended, in the user's own ids."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa
import torch
from torch import Tensor

from rlrecsys.agents.shipped import ShippedPolicy
from rlrecsys.core.errors import InputError
from rlrecsys.core.observation import NO_ITEM, Observation
from rlrecsys.inference.occlusion import drivers
from rlrecsys.recommenders.histories import distinct

REASONS = 3
MAX_EXPLAINED = 100


def check_size(k: int) -> None:
    if k > MAX_EXPLAINED:
        raise InputError(f"at most {MAX_EXPLAINED} items a list are explained, not {k}. Lower k.")


def no_explanations(ids: pl.Series) -> pl.DataFrame:
    """The columns, which are the same for every method."""
    items, number = pl.List(ids.dtype), pl.Float32()
    schema = {"because": items, "shares": pl.List(number), "now": number, "later": number, "masked": items}
    return pl.DataFrame(schema=schema | {"path": pl.List(pl.String)})


@torch.inference_mode()
def explanations(
    policy: ShippedPolicy, observation: Observation, items: Tensor, ids: pl.Series
) -> pl.DataFrame:
    """A row for each filled slot of `items` [B, K]. What the method does not have is null."""
    assert observation.history is not None
    filled = items != NO_ITEM
    if not filled.any():
        return no_explanations(ids)
    found = drivers(policy, observation, items, REASONS)[filled]
    named = found.items != NO_ITEM
    columns = {
        "because": _named(found.items, ids),
        "shares": _lists(pl.Series(found.shares[named].numpy()), named),
    }
    if (values := policy.now_and_later(observation, items)) is not None:
        now, later = (pl.Series(column, nan_to_null=True) for column in values[filled].numpy().T)
        columns |= {"now": now, "later": later}
    if (noise := policy.set_aside(observation, items)) is not None:
        past = observation.history.items[:, None].where(noise, NO_ITEM)
        columns["masked"] = _named(distinct(past[filled].flatten(1)), ids)
    if (paths := policy.paths(observation, items)) is not None:
        columns["path"] = _named(paths[0][filled], paths[1])
    return pl.concat([no_explanations(ids), pl.DataFrame(columns)], how="diagonal")


def _named(numbers: Tensor, names: pl.Series | Sequence[str]) -> pl.Series:
    """A list for each row of `numbers`, which is padded with NO_ITEM."""
    kept = numbers != NO_ITEM
    if isinstance(names, pl.Series):
        return _lists(names.gather(numbers[kept].numpy()), kept)
    return _lists(pl.Series(list(map(names.__getitem__, numbers[kept].tolist())), dtype=pl.String), kept)


def _lists(values: pl.Series, kept: Tensor) -> pl.Series:
    offsets = np.append(0, kept.sum(1).cumsum(0).numpy())
    return pl.Series(pa.LargeListArray.from_arrays(offsets, values.to_arrow()))
