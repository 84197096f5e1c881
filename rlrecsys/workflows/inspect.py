"""`rlrecsys inspect`: what training would make of a log."""

from typing import Any

from rlrecsys.core.errors import InputError
from rlrecsys.core.settings import unknown
from rlrecsys.data.dataset import load_dataset
from rlrecsys.data.io.tables import Source
from rlrecsys.data.options import DataOptions
from rlrecsys.recommenders.registry import DEFAULTS


def inspect(log: Source, task: str | None = None, **data_options: Any) -> dict[str, Any]:
    """Read `log` as training does and report its size, columns, objective and split."""
    if task not in (None, *DEFAULTS):
        raise InputError(f"--task: {unknown('task', str(task), DEFAULTS)}")
    return load_dataset(
        log, DataOptions.parse({"baskets": task == "basket"} | data_options, "data")
    ).summary()
