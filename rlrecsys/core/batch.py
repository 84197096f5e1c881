"""Records of tensors that share their first dimension."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor


class Batch:
    """Base of dataclasses whose fields are tensors, other batches or None, with one row per user."""

    def map(self, function: Callable[..., Any], *others: Self) -> Self:
        """Apply `function` to each tensor, together with the matching tensors of `others`."""

        fields = vars(self).copy()
        for name, value in fields.items():
            if value is not None:
                matching = [getattr(other, name) for other in others] if others else ()
                fields[name] = (
                    value.map(function, *matching) if isinstance(value, Batch) else function(value, *matching)
                )
        return type(self)(**fields)

    def __getitem__(self, rows: Any) -> Self:
        return self.map(lambda tensor: tensor[rows])

    def __len__(self) -> int:
        return len(next(value for value in vars(self).values() if value is not None))

    def to(self, device: torch.device | str) -> Self:
        return self.map(lambda tensor: tensor.to(device))

    def with_rows(self, rows: Tensor, other: Self) -> Self:
        """A copy in which the rows numbered `rows` are those of `other`."""
        return self.map(lambda mine, theirs: mine.index_copy(0, rows, theirs), other)

    def columns(self, prefix: str = "") -> dict[str, Tensor]:
        """The tensors by dotted name, which is how RLlib and replay hold them."""
        columns: dict[str, Tensor] = {}
        for name, value in vars(self).items():
            if isinstance(value, Batch):
                columns |= value.columns(f"{prefix}{name}.")
            elif value is not None:
                columns[prefix + name] = value
        return columns

    @classmethod
    def from_columns(cls, columns: Mapping[str, Tensor], prefix: str = "") -> Self:
        def read(name: str, kind: Any) -> Any:
            if isinstance(kind, type) and issubclass(kind, Batch):
                return kind.from_columns(columns, f"{prefix}{name}.")
            return columns.get(prefix + name)

        return cls(**{name: read(name, kind) for name, kind in cls.__annotations__.items()})

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        return batches[0].map(lambda *tensors: torch.cat(tensors), *batches[1:])

    @classmethod
    def stack(cls, batches: Sequence[Self]) -> Self:
        return batches[0].map(lambda *tensors: torch.stack(tensors), *batches[1:])


def rows_of(rows: Tensor, *tensors: Tensor) -> list[Tensor]:
    """`tensor[rows]` for each, in a third of the time."""
    return [tensor.index_select(0, rows) for tensor in tensors]
