"""Sparse matrices: SciPy's to compute with, and as weights of a policy."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

Matrix: TypeAlias = Any
"""A `scipy.sparse.csr_array` of float32. A stored zero is a rating of zero, not a missing one."""

BLOCK = 2**23
"""Entries that are worked on at once, which bounds memory."""


def sparse(*arguments: Any, shape: tuple[int, ...] | None = None) -> Matrix:
    from scipy.sparse import csr_array  # slow to import, and most policies never need it

    return csr_array(*arguments, shape=shape, dtype=np.float32)


def stacked(blocks: Iterable[Matrix]) -> Matrix:
    from scipy.sparse import vstack

    return sparse(vstack(list(blocks), format="csr"))


def dense(matrix: Matrix) -> Tensor:
    return torch.from_numpy(matrix.toarray())


def with_values(matrix: Matrix, values: Any) -> Matrix:
    """The same entries, holding `values`."""
    values = np.broadcast_to(values, matrix.data.shape).copy()
    return sparse((values, matrix.indices.copy(), matrix.indptr.copy()), shape=matrix.shape)


def row_sizes(matrix: Matrix) -> np.ndarray:
    return np.diff(matrix.indptr)


def row_numbers(matrix: Matrix) -> np.ndarray:
    """The row of each entry."""
    return np.arange(matrix.shape[0]).repeat(row_sizes(matrix))


def row_means(matrix: Matrix) -> np.ndarray:
    """Over the entries that are there."""
    return (matrix.sum(1) / row_sizes(matrix).clip(min=1)).astype(np.float32)


def strongest(matrix: Matrix, count: int) -> Matrix:
    """The `count` largest positive entries of each row."""
    rows = row_numbers(matrix)
    # Positive floats order as their bits do, so that one sort of integers ranks every row.
    order = np.argsort((rows << 32) - matrix.data.clip(min=0).view(np.int32), kind="stable")
    kept = order[(np.arange(len(rows)) - matrix.indptr[rows] < count) & (matrix.data[order] > 0)]
    return sparse((matrix.data[kept], (rows[kept], matrix.indices[kept])), shape=matrix.shape)


def top_entries(scores: Tensor, count: int) -> Matrix:
    """The `count` largest entries of each row of a dense matrix."""
    values, columns = scores.topk(min(count, scores.shape[1]))
    offsets = np.arange(len(scores) + 1) * columns.shape[1]
    return sparse((values.flatten().numpy(), columns.flatten().numpy(), offsets), shape=tuple(scores.shape))


def row_blocks(matrix: Matrix, width: int) -> Iterator[Matrix]:
    """Runs of rows that fit in memory with `width` numbers for each."""
    size = max(1, BLOCK // width)
    return (matrix[first : first + size] for first in range(0, matrix.shape[0], size))


class Stored(nn.Module):
    """A sparse matrix that is saved and loaded with its policy."""

    values: Tensor
    columns: Tensor
    offsets: Tensor
    shape: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("values", torch.zeros(0))
        for name in ("columns", "offsets", "shape"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.int32))

    def hold(self, matrix: Matrix) -> None:
        self.values = torch.tensor(matrix.data)
        self.columns, self.offsets, self.shape = (
            torch.tensor(part, dtype=torch.int32) for part in (matrix.indices, matrix.indptr, matrix.shape)
        )

    @property
    def matrix(self) -> Matrix:
        parts = self.values.numpy(), self.columns.numpy(), self.offsets.numpy()
        return sparse(parts, shape=tuple(self.shape.tolist()))
