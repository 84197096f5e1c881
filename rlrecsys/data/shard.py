"""Some users of a long log, prepared and kept on disk."""

import pickle
from collections import Counter
from dataclasses import dataclass, field, replace
from io import BytesIO
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from rlrecsys.core.location import Location, Scratch

if TYPE_CHECKING:
    from rlrecsys.data.dataset import Dataset

Kept = Literal["histories", "seen", "items"]


@dataclass
class Shard:
    """Its items have numbers of their own, since the log's are known only once every shard is prepared."""

    scratch: Scratch
    number: int
    totals: Counter[str] = field(default_factory=Counter)  # what a summary adds up
    events: Counter[str] = field(default_factory=Counter)
    time_range: tuple[float, ...] = ()
    fingerprint: int = 0
    blanks: dict[Kept, pl.DataFrame] = field(default_factory=dict)  # its tables without their rows

    def keep(self, fields: dict[str, Any], tables: dict[Kept, pl.DataFrame]) -> None:
        """`fields` are those of its `Dataset` that models read."""
        self._file("steps").write(pickle.dumps(fields, pickle.HIGHEST_PROTOCOL))
        for name, table in tables.items():
            table.write_parquet(content := BytesIO(), compression="lz4", statistics=False)
            self._file(name).write(content.getvalue())
            self.blanks[name] = pl.DataFrame(schema=table.schema)

    def table(self, name: Kept) -> pl.DataFrame:
        return pl.read_parquet(self._file(name).read())

    def dataset(self, sample: "Dataset") -> "Dataset":
        """In the numbering of the `sample` that it belongs to, and with no more of its table than is read."""
        fields = pickle.loads(self._file("steps").read())
        numbers = sample.encoder.item_numbers(self.table("items")["item"])
        log = fields["sequences"]
        # Without times, a row's number stands for its place in the file, whatever the size of its shard.
        scale = 1 if sample.encoder.conventions.timed else sample.sequences.times.max() / self.totals["rows"]
        fields["sequences"] = replace(log, items=numbers[log.items], times=log.times * scale)
        return replace(sample, **fields, late_rows=None, outliers=None, shards=(), all_clicks=None)

    def _file(self, name: str) -> Location:
        return self.scratch.folder / f"{self.number}.{name}"
