"""`rlrecsys inspect`: what training would make of a log."""

from typing import Any

from rlrecsys.data.dataset import load_dataset
from rlrecsys.data.options import DataOptions
from rlrecsys.data.tables import Source


def inspect(log: Source, **data_options: Any) -> dict[str, Any]:
    """Read `log` as training does and report its size, columns, objective and split."""
    return load_dataset(log, DataOptions.parse(data_options, "data")).summary()
