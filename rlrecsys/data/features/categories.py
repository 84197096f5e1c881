"""The columns of a catalogue that sort its items into kinds, as codes."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl
import torch
from torch import Tensor

from rlrecsys.data.dataset import Dataset
from rlrecsys.data.schema.vocabulary import factorize

MOST_COLUMNS = 3
USUAL_NAME = re.compile("categor|class|type|aisle|depart|group|genre|topic|brand|manufact", re.IGNORECASE)


def category_columns(dataset: Dataset) -> list[str]:
    """The finest ones, and first those whose name says so. A column of numbers needs such a name."""
    if dataset.encoder.catalogue is None:
        return []
    columns = dataset.encoder.catalogue.drop("item").head(dataset.trained_items)
    ranks = {
        cells.name: (not USUAL_NAME.search(cells.name), -kinds)
        for cells in columns
        if cells.dtype in (pl.String, pl.Categorical, pl.Enum) or cells.dtype.is_integer()
        if 1 < (kinds := cells.drop_nulls().n_unique()) <= len(cells) / 2
        if USUAL_NAME.search(cells.name)
        or cells.cast(pl.String).cast(pl.Float64, strict=False).is_null().all()
    }
    return sorted(ranks, key=ranks.__getitem__)[:MOST_COLUMNS]


def category_codes(dataset: Dataset, names: Sequence[str]) -> Tensor:
    """[N, len(names)], from 1, and 0 where the catalogue is blank."""
    catalogue, codes = dataset.encoder.catalogue, np.zeros((len(dataset.encoder.items), len(names)), np.int64)
    for column, name in enumerate(names):
        assert catalogue is not None
        codes[:, column] = factorize(catalogue[name].cast(pl.String).replace("", None))[0] + 1
    return torch.from_numpy(codes)
