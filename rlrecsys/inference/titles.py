"""What to call items in front of people."""

import numpy as np
import polars as pl

from rlrecsys.data.encoder import LogEncoder
from rlrecsys.data.schema.columns import plain


def titles(encoder: LogEncoder, numbers: np.ndarray) -> pl.Series:
    """From the catalogue's first text column with title, or else name, in its name. Failing that, the ids."""
    ids, catalogue = encoder.items.gather(numbers).cast(pl.String), encoder.catalogue
    columns = [] if catalogue is None else [each for each in catalogue if each.dtype == pl.String]
    named = (
        each.gather(numbers) for word in ("title", "name") for each in columns if word in plain(each.name)
    )
    return next(named, ids).replace("", None).fill_null(ids)
