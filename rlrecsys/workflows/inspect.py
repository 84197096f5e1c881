"""`rlrecsys inspect`: what training would make of a log."""

from typing import Any

from rlrecsys.data.dataset import load_dataset
from rlrecsys.data.io.tables import Source
from rlrecsys.data.options import DataOptions
from rlrecsys.tasks.task import task_class


def inspect(log: Source, task: str | None = None, **data_options: Any) -> dict[str, Any]:
    """Summarise `log` as training would read it. `data_options` are the `data.*` settings."""
    options = DataOptions.parse(data_options, "data")
    return load_dataset(log, task_class(task).data_options(options) if task else options).summary()
